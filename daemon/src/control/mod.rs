//! The control API: who may call it, and what each call does.

mod changes;
mod items;
mod jobs;
mod reload;
mod requests;
mod server;
mod session;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;

pub use changes::obey_orders;
use jobs::Jobs;
use raincheck_common::api::{Refusal, RefusalCode};
use raincheck_common::change::AuditEntry;
use raincheck_common::text::visible;
pub use server::{Socket, serve_socket, serve_tls};

use crate::activity::Engine;
use crate::agent::Steering;
use crate::config;
use crate::model::time;
use crate::monitor::Monitor;
use crate::store;

pub struct Controller {
    engine: Arc<Engine>,
    steering: Arc<Steering>,
    monitor: Arc<Monitor>,
    jobs: Jobs,
    config_path: PathBuf,
    /// The configuration's `[daemon]` and `[control]` as they were at start, some of which are read only then.
    started_with: (config::Daemon, config::Control),
    /// One reload at a time.
    reloading: tokio::sync::Mutex<()>,
    /// The orders to nodes that this one has already seen.
    obeyed: parking_lot::Mutex<std::collections::HashSet<String>>,
}

impl Controller {
    pub fn new(monitor: Arc<Monitor>, config_path: PathBuf) -> Arc<Self> {
        let (engine, steering) = (monitor.engine.clone(), monitor.steering.clone());
        let config = &engine.runtime.load_full().config;
        let started_with = (config.daemon.clone(), config.control.clone());
        // Orders from before this start were for requestors and runs that are gone.
        let obeyed = parking_lot::Mutex::new(steering.settings().orders().map(|(name, _)| name.clone()).collect());
        Arc::new(Self {
            engine,
            steering,
            monitor,
            jobs: Jobs::default(),
            config_path,
            started_with,
            reloading: Default::default(),
            obeyed,
        })
    }

    /// In the log whatever happens, and in the store if that can be written.
    pub async fn audit(&self, who: &str, action: &str, target: &str) -> store::Result<()> {
        let queue = &self.engine.queue;
        tracing::info!(who = %visible(who), "{action} {}", visible(target));
        let target = target.chars().take(500).collect();
        queue
            .store
            .record(&AuditEntry {
                at: time(queue.now()),
                who: who.into(),
                node: queue.node.clone(),
                action: action.into(),
                target,
            })
            .await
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

/// Refuses a name that is not among `known`, with the nearest that is.
fn require_known<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a str> + Clone) -> Result<(), Refusal> {
    if known.clone().any(|known| known == name) {
        return Ok(());
    }
    Err(RefusalCode::NotFound.because(format!("there is no {kind} `{name}`{}", crate::expr::suggest(name, known))))
}
