//! Watching the daemon and its cluster. One overview serves every console, command and scrape, and the warnings are
//! pure functions of it.

mod cluster;
mod history;
mod overview;
mod report;
mod warnings;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use cluster::{hear_others, heartbeat, keep_lease, tell_others};
use history::History;
use parking_lot::Mutex;
use raincheck_common::overview::{Level, Overview, Warning, WarningCode};
use raincheck_common::text::visible;
pub use report::Report;

use crate::activity::Engine;
use crate::agent::Steering;
use crate::model::Millis;
use crate::store::NodeRow;

/// However many are asking, the store is asked no more often than this.
const FRESH: Duration = Duration::from_millis(250);

pub struct Monitor {
    pub engine: Arc<Engine>,
    pub steering: Arc<Steering>,
    started_at: Millis,
    /// The other nodes, as of the last heartbeat.
    others: Mutex<Vec<(NodeRow, Report)>>,
    history: Mutex<History>,
    /// Held while a new one is made, so that those who ask meanwhile share it.
    latest: tokio::sync::Mutex<overview::Latest>,
}

impl Monitor {
    pub fn new(steering: Arc<Steering>) -> Arc<Self> {
        let engine = steering.engine.clone();
        let (started_at, (others, history, latest)) = (engine.queue.now(), Default::default());
        Arc::new(Self { engine, steering, started_at, others, history, latest })
    }

    pub async fn overview(&self) -> Arc<Overview> {
        let mut latest = self.latest.lock().await;
        if latest.made_at.is_none_or(|made_at| made_at.elapsed() > FRESH) {
            self.renew(&mut latest).await;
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

/// The warnings that the log has told of, each with when it was last seen.
#[derive(Default)]
struct Logged(HashMap<(WarningCode, String), Instant>);

impl Logged {
    /// A warning must stay away this long to have cleared, so that one that flickers does not flood the log.
    const CLEAR: Duration = Duration::from_secs(30);

    fn update(&mut self, warnings: &[Warning]) {
        for Warning { level, code, target, text, .. } in warnings {
            let is_new = self.0.insert((*code, target.clone()), Instant::now()).is_none();
            match level {
                Level::Critical if is_new => tracing::error!(%code, "{}: {}", visible(target), visible(text)),
                Level::Warning if is_new => tracing::warn!(%code, "{}: {}", visible(target), visible(text)),
                _ => {}
            }
        }
        for ((code, target), _) in self.0.extract_if(|_, seen| seen.elapsed() > Self::CLEAR) {
            tracing::info!(%code, "{}: the warning has cleared", visible(&target));
        }
    }
}
