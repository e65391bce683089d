//! The control API: who may call it, and what each call does.
//!
//! `server` accepts a connection, `access` works out its role, and `session` has one method for each call. Those hand
//! the work to the [`Controller`], whose methods are in the other files, by subject.

mod access;
mod audit;
mod changes;
mod drain;
mod find;
mod hints;
mod items;
mod jobs;
mod names;
mod one_off;
mod reload;
mod requests;
mod server;
mod session;
mod socket;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;

use jobs::Jobs;
use raincheck_common::api::{Refusal, RefusalCode};
pub use server::{serve_socket, serve_tls};
pub use socket::Socket;

use crate::activity::Engine;
use crate::agent::DispatchRules;
use crate::config;
use crate::monitor::Monitor;
use crate::store;

pub struct Controller {
    engine: Arc<Engine>,
    rules: Arc<DispatchRules>,
    monitor: Arc<Monitor>,
    jobs: Jobs,
    config_path: PathBuf,
    /// The configuration's `[daemon]` and `[control]` as they were at start, some of which are read only then.
    started_with: (config::Daemon, config::Control),
    /// One reload at a time.
    reloading: tokio::sync::Mutex<()>,
}

impl Controller {
    pub fn new(monitor: Arc<Monitor>, config_path: PathBuf) -> Arc<Self> {
        let (engine, rules) = (monitor.engine.clone(), monitor.rules.clone());
        let config = &engine.runtime.load_full().config;
        let started_with = (config.daemon.clone(), config.control.clone());
        Arc::new(Self {
            engine,
            rules,
            monitor,
            jobs: Jobs::default(),
            config_path,
            started_with,
            reloading: Default::default(),
        })
    }
}

impl From<store::Error> for Refusal {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Refused(cause) => RefusalCode::Invalid.because(cause),
            other => RefusalCode::Unavailable.because(format!("the store cannot be used: {other}")),
        }
    }
}
