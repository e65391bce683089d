//! Keeping this node's lease, and learning of the other nodes with each heartbeat.

use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, sleep_until, timeout};

use super::recovery::{LOST_COMMITS, recover_orphans};
use super::{Cluster, POLL};
use crate::agent::Sharing;
use crate::model::{Millis, Name};
use crate::queue::Extension;
use crate::store::{self, Incident, NodeRow, Renewal};

#[derive(Clone)]
pub struct Member {
    pub node: NodeRow,
    /// What the node wants operators to see of it.
    pub report: serde_json::Value,
}

/// Nodes of two versions read each other's during an upgrade, so every field has a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Heartbeat {
    started_at: Millis,
    /// The queues that the node is taking items from, whose rates it shares.
    drains: Vec<Name>,
    report: serde_json::Value,
}

impl Cluster {
    pub(super) async fn heartbeat(&self, report: serde_json::Value) -> store::Result<Extension> {
        let (queue, sent_at) = (&self.engine.queue, Instant::now());
        let heartbeat = Heartbeat { started_at: self.started_at, drains: self.rules.drained_queues(), report };
        // This comes first, so that a step of the clock is known of before the lease is good again by the new time.
        queue.store.sync_clock().await?;
        let renewal =
            queue.store.renew(&queue.node, self.lease, &serde_json::to_vec(&heartbeat).unwrap_or_default()).await?;
        let extension = queue.lease.lock().extend(sent_at, self.lease, Instant::now());
        if extension == Extension::AfterLapse {
            queue.look_again();
        }
        if renewal == Renewal::AfterLoss {
            queue.store.report(Incident::Failover, LOST_COMMITS).await;
        }
        self.learn_of_others().await.map(|()| extension)
    }

    async fn learn_of_others(&self) -> store::Result<()> {
        let queue = &self.engine.queue;
        let read = |node: NodeRow| (serde_json::from_slice::<Heartbeat>(&node.report).unwrap_or_default(), node);
        let mut others: Vec<_> = queue.store.other_nodes().await?.into_iter().map(read).collect();
        // A node that has started again stands for the start that it replaces.
        let mut starts: Vec<_> =
            others.iter().map(|(beat, node)| (node.run, node.name.clone(), beat.started_at)).collect();
        starts.push((queue.store.run, queue.node.clone(), self.started_at));
        others.retain(|(_, node)| {
            !starts.iter().any(|(run, name, at)| *run != node.run && *name == node.name && *at > node.seen_at)
        });
        let mut sharing = Sharing::default();
        for (heartbeat, _) in others.iter().filter(|(_, node)| node.live) {
            sharing.nodes += 1;
            heartbeat.drains.iter().for_each(|queue| *sharing.drainers.entry(queue.clone()).or_default() += 1);
        }
        *self.others.lock() = others.into_iter().map(|(beat, node)| Member { node, report: beat.report }).collect();
        self.rules.share_with(sharing);
        Ok(())
    }

    /// Keeps this node's lease, gives up its attempts if it cannot, and recovers those of nodes that have lost theirs.
    pub(super) async fn keep_lease(self: Arc<Self>, report: impl Fn() -> serde_json::Value) {
        let (queue, lease, interval) = (&self.engine.queue, self.lease, POLL.min(self.lease / 4));
        let quiet_until = parking_lot::Mutex::new(Instant::now());
        let renew = async {
            loop {
                sleep(interval).await;
                // After an outage the others may be about to renew too, with finished attempts still to write.
                if timeout(lease / 2, self.heartbeat(report())).await != Ok(Ok(Extension::InTime)) {
                    *quiet_until.lock() = Instant::now() + lease;
                }
            }
        };
        let guard = async {
            loop {
                let until = queue.lease.lock().until().filter(|until| *until > Instant::now());
                if until.is_none() && !queue.lease.lock().is_given_up() {
                    queue.lease.lock().give_up();
                    tracing::error!("the lease could not be renewed in time, so this node has given up its attempts");
                }
                sleep_until(until.unwrap_or_else(|| Instant::now() + interval).into()).await;
            }
        };
        let rescue = async {
            loop {
                sleep(interval).await;
                // After a step of the clock, the others' leases only seem to have ended.
                let is_settled = Instant::now() >= *quiet_until.lock() && !queue.store.clock.has_stepped_within(lease);
                if is_settled
                    && queue.has_lease()
                    && let Ok(count @ 1..) = recover_orphans(&self.engine).await
                {
                    tracing::warn!("attempts taken back from a node that lost its lease: {count}");
                }
            }
        };
        tokio::join!(renew, guard, rescue);
    }
}
