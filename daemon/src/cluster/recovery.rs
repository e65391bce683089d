//! Attempts that nobody will end. Nobody knows how they went, and their items go on by their `on_unknown`.

use std::sync::Arc;

use futures::future::try_join_all;
use raincheck_common::numbers::several;
use tokio::time::sleep;

use super::POLL;
use crate::activity::Engine;
use crate::model::Millis;
use crate::queue::transition::Loss;
use crate::queue::{Item, Start};
use crate::store::{self, Error, Incident, Orphan, Phase, Placed};

const TURN: i64 = 512;
/// Under load, an attempt that is younger than this is about to end in the usual way.
const YOUNG: Millis = 500;

pub const LOST_COMMITS: &str = "has lost commits, as in a failover to a standby that was behind; requests that were \
    accepted just before may be gone, and others may run again";

/// Settles the attempts of nodes that have died. Returns how many there were.
pub async fn recover_orphans(engine: &Engine) -> store::Result<usize> {
    let mut total = 0;
    loop {
        let orphans = engine.queue.store.orphans(TURN).await?;
        let is_last_turn = orphans.len() < TURN as usize;
        total += settle(engine, orphans, |orphan| Loss::Crash { node: orphan.node }).await?;
        if is_last_turn {
            return Ok(total);
        }
    }
}

/// Settles the attempts that the last start left running. If a full or failing disk does not allow that just now, the
/// duty that this returns keeps trying, while the daemon serves what it can.
pub async fn recover_at_start(engine: Arc<Engine>) -> impl Future<Output = ()> {
    let mut recovered = recover_orphans(&engine).await;
    async move {
        while recovered.is_err() {
            sleep(POLL).await;
            recovered = recover_orphans(&engine).await;
        }
        if let Ok(count @ 1..) = recovered {
            tracing::warn!("{count} attempts were cut off when the daemon last stopped; their outcomes are unknown");
        }
        std::future::pending().await
    }
}

/// Looks for the two things that would otherwise hold work up while every lease is good.
pub async fn watch_for_stuck_work(engine: Arc<Engine>) {
    let (queue, store) = (&engine.queue, &engine.queue.store);
    let end_frozen_transactions = async {
        loop {
            sleep(POLL).await;
            for node in store.end_frozen_transactions().await.unwrap_or_default() {
                let text =
                    format!("the node {node} froze in a transaction, which was ended so that the others could go on");
                store.report(Incident::FrozenNode, &text).await;
            }
        }
    };
    let settle_forgotten_ends = async {
        loop {
            sleep(POLL).await;
            let strays = queue.strays().await.unwrap_or_default().into_iter();
            let strays =
                strays.filter(|stray| stray.claimant.is_some_and(|it| (queue.now() - it.claimed_at).abs() > YOUNG));
            let strays = strays.map(|stray| Orphan { seq: stray.seq, fence: stray.fence, node: None }).collect();
            if let Ok(1..) = settle(&engine, strays, |_| Loss::Failover).await {
                store.report(Incident::Failover, LOST_COMMITS).await;
            }
        }
    };
    tokio::join!(end_frozen_transactions, settle_forgotten_ends);
}

async fn settle(engine: &Engine, attempts: Vec<Orphan>, loss_of: fn(Orphan) -> Loss) -> store::Result<usize> {
    let (queue, runtime) = (&engine.queue, engine.runtime.load_full());
    let (mut writes, mut suspects) = (Vec::with_capacity(attempts.len()), 0);
    let halted = if attempts.is_empty() { None } else { queue.store.halted_run().await? };
    for attempt in attempts {
        let stored = match queue.store.peek(attempt.seq).await {
            Ok(Some(stored)) if (stored.state.phase, stored.state.fence) == (Phase::Running, attempt.fence) => stored,
            Ok(_) => continue,
            Err(Error::Damaged(_)) => {
                queue.announce(queue.store.set_aside_if_unreadable(attempt.seq).await?.unwrap_or_default());
                continue;
            }
            Err(error) => return Err(error),
        };
        let state = stored.state.clone();
        let loss = if state.claimant.is_some_and(|it| Some(it.run) == halted) { Loss::Halt } else { loss_of(attempt) };
        writes.push(match Item::decode(stored) {
            Ok(mut item) => {
                let write = queue.settle_lost(&runtime.config, &mut item, &loss);
                let is_news = item.state.attempts == state.attempts && item.state.phase.is_pending();
                suspects += u64::from(item.progress.is_suspect() && is_news);
                write
            }
            Err(error) => queue.broken(state, &error.to_string()),
        });
    }
    let placed = try_join_all(writes.into_iter().map(|write| queue.write(write, Start::Never))).await?;
    if suspects > 0 {
        let suspects = several(suspects, "item");
        let text = format!(
            "crashes have cut off {suspects} twice in a row; such items run one at a time, to find any that is the cause"
        );
        queue.store.report(Incident::Crashes, &text).await;
    }
    Ok(placed.iter().filter(|placed| **placed != Placed::Stale).count())
}
