//! Living with other nodes: the lease, the reports that go with it, and the hints between.

use std::sync::Arc;
use std::time::Duration;

use raincheck_common::overview::AgentState;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::{Monitor, Report};
use crate::agent::{Sharing, recover, recover_strays};
use crate::store::{self, Incident, NodeRow, Renewal, Wakeups};

/// Under the hints, every node looks at the store this often.
const POLL: Duration = Duration::from_secs(1);
/// Hints are sent, and acted on, no more often than this.
const COALESCE: Duration = Duration::from_millis(50);

const LOST_COMMITS: &str = "has lost commits, as in a failover to a standby that was behind; requests that were accepted \
    just before may be gone, and others may run again";

/// Renews the lease and learns of the others. Gives whether the lease had lapsed.
pub async fn heartbeat(monitor: &Monitor, lease: Duration) -> store::Result<bool> {
    let queue = &monitor.engine.queue;
    let (sent_at, report) = (Instant::now(), serde_json::to_vec(&monitor.report()).unwrap_or_default());
    // First, so that a step of the clock is known of before this node's lease is good again by the new time.
    queue.store.sync_clock().await?;
    let renewal = queue.store.renew(&queue.node, lease, &report).await?;
    // The store counts the lease from later than this node does, and the margin covers a late timer.
    let lapsed = queue.lease.extend(sent_at + lease.mul_f64(0.8), queue.now());
    if lapsed {
        queue.look_again();
    }
    if renewal == Renewal::AfterLoss {
        queue.store.report(Incident::Failover, LOST_COMMITS).await;
    }
    let others = other_nodes(monitor).await?;
    let sharing = sharing(&others);
    *monitor.others.lock() = others;
    monitor.steering.share_with(sharing).await;
    Ok(lapsed)
}

/// A node that has started again stands for the start that it replaces.
async fn other_nodes(monitor: &Monitor) -> store::Result<Vec<(NodeRow, Report)>> {
    let queue = &monitor.engine.queue;
    let read = |node: NodeRow| {
        let report: Report = serde_json::from_slice(&node.report).unwrap_or_default();
        (node, report)
    };
    let mut others: Vec<_> = queue.store.other_nodes().await?.into_iter().map(read).collect();
    let mut starts: Vec<_> =
        others.iter().map(|(node, report)| (node.run, node.name.clone(), report.started_at)).collect();
    starts.push((queue.store.run, queue.node.clone(), monitor.started_at));
    others.retain(|(node, _)| {
        !starts.iter().any(|(run, name, at)| *run != node.run && *name == node.name && *at > node.seen_at)
    });
    Ok(others)
}

fn sharing(others: &[(NodeRow, Report)]) -> Sharing {
    let mut sharing = Sharing::default();
    for (_, report) in others.iter().filter(|(node, _)| node.live) {
        sharing.nodes += 1;
        let at_work = report.agents.iter().filter(|agent| agent.state == AgentState::Running && !report.draining);
        for queue in at_work.flat_map(|agent| &agent.queues) {
            *sharing.drainers.entry(queue.clone()).or_default() += 1;
        }
    }
    sharing
}

/// Keeps this node's lease, gives up its attempts if it cannot, and recovers those of nodes that have lost theirs.
pub async fn keep_lease(monitor: Arc<Monitor>, lease: Duration) {
    let (queue, interval) = (&monitor.engine.queue, POLL.min(lease / 4));
    let quiet_until = parking_lot::Mutex::new(Instant::now());
    let renew = async {
        loop {
            sleep(interval).await;
            // After an outage the others may be about to renew too, with finished attempts still to write.
            if !matches!(timeout(lease / 2, heartbeat(&monitor, lease)).await, Ok(Ok(false))) {
                *quiet_until.lock() = Instant::now() + lease;
            }
        }
    };
    let guard = async {
        loop {
            match queue.lease.until().filter(|until| *until > Instant::now()) {
                Some(until) => tokio::time::sleep_until(until).await,
                None => {
                    if queue.lease.give_up() {
                        tracing::error!(
                            "the lease could not be renewed in time, so this node has given up its attempts"
                        );
                    }
                    sleep(interval).await;
                }
            }
        }
    };
    let rescue = async {
        loop {
            sleep(interval).await;
            // After a step of the clock, the others' leases only seem to have ended.
            let is_settled = Instant::now() >= *quiet_until.lock() && !queue.store.clock.has_stepped_within(lease);
            if is_settled
                && queue.lease.is_held()
                && let Ok(count @ 1..) = recover(&monitor.engine).await
            {
                tracing::warn!("attempts taken back from a node that lost its lease: {count}");
            }
        }
    };
    tokio::join!(renew, guard, rescue);
}

/// Looks for the two things that would otherwise hold work up while every lease is good.
pub async fn unblock(monitor: Arc<Monitor>) {
    let store = &monitor.engine.queue.store;
    let end_frozen = async {
        loop {
            sleep(POLL).await;
            for node in store.end_frozen_transactions().await.unwrap_or_default() {
                let text =
                    format!("the node {node} froze in a transaction, which was ended so that the others could go on");
                store.report(Incident::FrozenNode, &text).await;
            }
        }
    };
    let settle_strays = async {
        loop {
            sleep(POLL).await;
            if let Ok(1..) = recover_strays(&monitor.engine).await {
                store.report(Incident::Failover, LOST_COMMITS).await;
            }
        }
    };
    tokio::join!(end_frozen, settle_strays);
}

pub async fn tell_others(monitor: Arc<Monitor>, wakeups: Wakeups) {
    loop {
        monitor.engine.queue.news.notified().await;
        // A hint that is lost is made up for by the poll.
        _ = wakeups.send().await;
        sleep(COALESCE).await;
    }
}

/// Looks at the store whenever another node hints, and every [`POLL`] regardless.
pub async fn hear_others(monitor: Arc<Monitor>, wakeups: Wakeups) {
    let (queue, heard) = (&monitor.engine.queue, Notify::new());
    let listen = async {
        loop {
            if let Err(error) = wakeups.listen(|| heard.notify_one()).await {
                tracing::debug!("not hearing from other nodes: {error}");
            }
            sleep(POLL).await;
        }
    };
    let look = async {
        loop {
            _ = timeout(POLL, heard.notified()).await;
            // Settings first, so that a pause is known before what it should hold back is.
            _ = monitor.steering.refresh().await;
            queue.look_again();
            sleep(COALESCE).await;
        }
    };
    let check_watched = async {
        loop {
            sleep(POLL / 10).await;
            _ = queue.check_watched().await;
        }
    };
    tokio::join!(listen, look, check_watched);
}
