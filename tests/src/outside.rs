//! Programs and servers that are not ours.

use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::wait::until;

/// A program from `tests/requirements.txt`, or `python` itself.
#[track_caller]
pub fn in_venv(name: &str) -> Command {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/venv/bin").join(name);
    assert!(path.exists(), "there is no {}; tests/requirements.txt says how to install it", path.display());
    Command::new(path)
}

/// A server that stays in the foreground. Dropping it kills it.
pub struct Server(Child);

impl Server {
    /// Waits until it listens on that port of loopback.
    #[track_caller]
    pub fn start(command: &mut Command, port: u16) -> Self {
        let started = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut server = Self(started.unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}")));
        until("a server to listen", || {
            assert_eq!(server.0.try_wait().unwrap(), None, "{command:?} ended");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
