//! Watching the daemon and its cluster. It only reads, and no work depends on it. One overview serves every console,
//! command and scrape, and the warnings are pure functions of it.

mod history;
mod log;
mod overview;
mod readings;
mod report;
mod warnings;

use std::sync::Arc;
use std::time::{Duration, Instant};

use history::History;
use log::Logged;
use parking_lot::Mutex;
use raincheck_common::overview::Overview;
use readings::Readings;
pub use report::Report;

use crate::activity::Engine;
use crate::agent::DispatchRules;
use crate::cluster::Cluster;
use crate::model::Name;

/// However many are asking, the store is asked no more often than this.
const FRESH: Duration = Duration::from_millis(250);

pub struct Monitor {
    pub engine: Arc<Engine>,
    pub rules: Arc<DispatchRules>,
    pub cluster: Arc<Cluster>,
    /// Queues that hold items but are no longer configured, which are shown under the standard service agent.
    unconfigured_queues: Mutex<Vec<Name>>,
    history: Mutex<History>,
    /// Held while a new one is made, so that those who ask meanwhile share it.
    latest: tokio::sync::Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    made_at: Option<Instant>,
    overview: Arc<Overview>,
    readings: Readings,
}

impl Monitor {
    pub fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        let (engine, rules) = (cluster.engine.clone(), cluster.rules.clone());
        let (unconfigured_queues, history, latest) = Default::default();
        Arc::new(Self { engine, rules, cluster, unconfigured_queues, history, latest })
    }

    pub async fn overview(&self) -> Arc<Overview> {
        let mut latest = self.latest.lock().await;
        if latest.made_at.is_none_or(|made_at| made_at.elapsed() > FRESH) {
            latest.overview = Arc::new(self.make_overview(&mut latest.readings).await);
            latest.made_at = Some(Instant::now());
        }
        latest.overview.clone()
    }

    /// After a change, so that whoever made it sees it at once.
    pub async fn forget(&self) {
        self.latest.lock().await.made_at = None;
    }

    /// Keeps the history, and logs each warning as it comes and goes.
    pub async fn watch(self: Arc<Self>) {
        let mut logged = Logged::default();
        loop {
            logged.update(&self.overview().await.warnings);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
