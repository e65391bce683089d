//! The examples' backend, as a process.

use std::ffi::OsStr;
use std::process::{Child, Command, Stdio};

use crate::client::Client;
use crate::port::Port;
use crate::wait::until;

/// Where the examples' configurations expect it.
const USUAL_ADDRESS: &str = "127.0.0.1:9000";

pub struct Bank {
    process: Child,
    client: Client,
    port: Port,
}

impl Bank {
    pub fn start(program: impl AsRef<OsStr>) -> Self {
        let port = Port::reserve();
        let process = Command::new(program).arg(port.address().to_string()).stdout(Stdio::null()).spawn().unwrap();
        let bank = Self { process, client: Client::new(format!("http://{}", port.address())), port };
        until("the bank to open", || bank.client.request("GET", "/events").try_send().is_ok());
        bank
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// An example's configuration, with this as its backend.
    pub fn behind(&self, config: &str) -> String {
        config.replace(USUAL_ADDRESS, &self.port.address().to_string())
    }
}

impl Drop for Bank {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}
