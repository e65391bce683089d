//! This node among others: its lease, the recovery of lost attempts, the store's clock, and commands between nodes.
//!
//! A SQLite store has one node, which needs only the clock and one recovery at its start.
//!
//! What each failure leads to:
//! - The lease is not renewed in time: this node abandons its attempts, and claims nothing until it is renewed.
//! - Another node's lease runs out: its attempts are settled as unknown, and their items go on by that policy.
//! - A node freezes in a transaction: another node ends that transaction.
//! - A hint between nodes is lost: every node also looks at the store each second.

mod clock;
mod commands;
mod hints;
mod membership;
mod recovery;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

pub use membership::Member;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::activity::Engine;
use crate::agent::DispatchRules;
use crate::model::Millis;
use crate::store;

/// How often a node renews its lease and looks at the store.
const POLL: Duration = Duration::from_secs(1);

pub struct Cluster {
    pub engine: Arc<Engine>,
    pub rules: Arc<DispatchRules>,
    pub started_at: Millis,
    lease: Duration,
    /// The other nodes, as of the last heartbeat.
    others: Mutex<Vec<Member>>,
    /// The commands between nodes that this one has already seen.
    seen_commands: Mutex<HashSet<String>>,
}

impl Cluster {
    pub fn new(rules: Arc<DispatchRules>, lease: Duration) -> Arc<Self> {
        let (engine, others, seen_commands) = (rules.engine.clone(), Mutex::default(), Mutex::default());
        Arc::new(Self { started_at: engine.queue.now(), engine, rules, lease, others, seen_commands })
    }

    pub fn others(&self) -> Vec<Member> {
        self.others.lock().clone()
    }

    /// Joins the cluster, and adds its duties. `report` returns what the other nodes are to show of this one.
    pub async fn join(
        self: &Arc<Self>,
        report: impl Fn() -> serde_json::Value + Send + Sync + 'static,
        duties: &mut JoinSet<()>,
    ) -> store::Result<()> {
        let store = &self.engine.queue.store;
        _ = store.undo_corrections(store.clock.now()).await;
        self.rules.refresh().await?;
        // Commands from before this start were for requestors and runs that are gone.
        self.seen_commands.lock().extend(self.rules.settings().node_commands().map(|(name, _)| name.clone()));
        if let (Some(outgoing), Some(incoming)) = (store.wakeups(), store.wakeups()) {
            self.heartbeat(report()).await?;
            duties.spawn(self.clone().keep_lease(report));
            duties.spawn(self.clone().obey_commands());
            duties.spawn(recovery::watch_for_stuck_work(self.engine.clone()));
            duties.spawn(hints::tell_others(self.engine.clone(), outgoing));
            duties.spawn(hints::hear_others(self.rules.clone(), incoming));
        } else {
            duties.spawn(recovery::recover_at_start(self.engine.clone()).await);
        }
        duties.spawn(clock::follow_clock(self.rules.clone()));
        Ok(())
    }
}
