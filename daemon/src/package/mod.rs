//! What a package holds while the daemon runs: two pools of requestors, their workers, and sessions.

mod badge;
mod pool;
mod protocol;
mod requestor;
mod session;
mod worker;

#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use http::HeaderMap;
use pool::Pool;
pub use pool::Requestor;
use raincheck_common::overview::{self, PoolKind};
use session::Sessions;
pub use session::{Session, SessionError};
use worker::Launch;

use crate::config;
use crate::model::{Digest, Name};

pub struct Package {
    pub config: Arc<config::Package>,
    /// The service pool, then the batch pool.
    pools: [Arc<Pool>; 2],
    sessions: Arc<Sessions>,
    refused: Arc<AtomicU64>,
}

impl Package {
    /// Takes over the pools, counters and sessions of `previous`, and gives them the new limits at once; so call it
    /// only when the new configuration is sure to be used.
    pub fn new(name: &Name, config: &Arc<config::Package>, folder: &Path, node: &str, previous: Option<&Self>) -> Self {
        let config = config.clone();
        let package = match previous {
            Some(old) => {
                Self { config, pools: old.pools.clone(), sessions: old.sessions.clone(), refused: old.refused.clone() }
            }
            None => Self {
                config,
                pools: [PoolKind::Service, PoolKind::Batch].map(|kind| Arc::new(Pool::new(name, node, kind))),
                sessions: Arc::new(Sessions::new(name)),
                refused: Arc::default(),
            },
        };
        let launch = Launch::of(name, &package.config, folder).map(Arc::new);
        for pool in &package.pools {
            pool.configure(package.config.max_active(), package.config.max_idle(), launch.clone());
        }
        package
    }

    /// First come, first served. A caller waits for up to `max_wait`, and queued work for as long as it takes.
    pub async fn requestor(&self, kind: PoolKind) -> Option<Requestor> {
        match kind {
            PoolKind::Service => self.pools[0].take(self.config.max_wait()).await,
            PoolKind::Batch => self.pools[1].take(None).await,
        }
    }

    /// The session that the cookie names, else a new one; `None` if the package is stateless. It waits for any other
    /// request of that session to end, and takes the cookie out of `headers`.
    pub async fn session(
        &self,
        headers: &mut HeaderMap,
        owner: Option<Digest>,
        tls: bool,
    ) -> Result<Option<Session>, SessionError> {
        if !self.config.stateful {
            return Ok(None);
        }
        self.sessions.open(&self.config, headers, owner, tls).await.map(Some)
    }

    pub fn pools(&self) -> [overview::Pool; 2] {
        let [service, batch] = self.pools.each_ref().map(|pool| pool.overview());
        let (sessions, refused) = (self.sessions.count() as u64, self.refused.load(Ordering::Relaxed));
        [overview::Pool { sessions, refused, ..service }, batch]
    }

    pub fn requestors(&self) -> Vec<overview::Requestor> {
        self.pools.iter().flat_map(|pool| pool.requestors()).collect()
    }

    /// Ends the idle requestors now, and the busy ones when they finish.
    pub fn clear(&self) {
        self.pools.iter().for_each(|pool| pool.clear());
    }

    /// Ends a requestor, whatever it is doing. False if it is not one of this package's.
    pub fn stop(&self, id: &str) -> bool {
        self.pools.iter().any(|pool| pool.stop(id))
    }

    pub fn count_refusal(&self) {
        self.refused.fetch_add(1, Ordering::Relaxed);
    }

    /// Forgets the sessions that have timed out.
    pub fn tidy(&self) {
        self.sessions.expire(&self.config);
    }
}
