//! Attempts that nobody will end. Nobody knows how they went, and their items go on by that policy.

use futures::future::join_all;
use raincheck_common::numbers::several;

use crate::activity::Engine;
use crate::queue::{Loss, Start, Unpacked, Work};
use crate::store::{self, Error, Incident, Phase};

const TURN: i64 = 512;

/// Those whose node has died. Returns how many there were.
pub async fn recover(engine: &Engine) -> store::Result<usize> {
    let mut total = 0;
    loop {
        let orphans = engine.queue.store.orphans(TURN).await?;
        let is_last_turn = orphans.len() < TURN as usize;
        total +=
            settle(engine, orphans.into_iter().map(|(seq, fence, node)| (seq, fence, Loss::Crash { node })).collect())
                .await?;
        if is_last_turn {
            return Ok(total);
        }
    }
}

/// This node's own, whose ends a failover has lost. Returns how many there were.
pub async fn recover_strays(engine: &Engine) -> store::Result<usize> {
    let strays = engine.queue.strays().await?;
    settle(engine, strays.into_iter().map(|stray| (stray.seq, stray.fence, Loss::Failover)).collect()).await
}

/// Each attempt is an item's sequence number and fence.
async fn settle(engine: &Engine, attempts: Vec<(i64, i64, Loss)>) -> store::Result<usize> {
    let (queue, runtime) = (&engine.queue, engine.runtime.load_full());
    let (mut writes, mut suspects) = (Vec::with_capacity(attempts.len()), 0);
    let halted = if attempts.is_empty() { None } else { queue.store.halted_run().await? };
    for (seq, fence, loss) in attempts {
        let item = match queue.store.peek(seq).await {
            Ok(Some(stored)) if (stored.item.state.phase, stored.item.state.fence) == (Phase::Running, fence) => {
                stored.item
            }
            Ok(_) => continue,
            Err(Error::Damaged(_)) => {
                queue.announce(queue.store.set_aside_if_unreadable(seq).await?.unwrap_or_default());
                continue;
            }
            Err(error) => return Err(error),
        };
        let loss = if item.state.runner.is_some_and(|(run, _)| Some(run) == halted) { Loss::Halt } else { loss };
        writes.push(match Unpacked::of(&item) {
            Ok(content) => {
                let mut work = Work { header: item.header, state: item.state, content };
                let write = queue.settle_orphan(&runtime.config, &mut work, &loss);
                suspects += u64::from(work.content.progress.is_suspect() && work.state.phase.is_pending());
                write
            }
            Err(error) => queue.broken(item.state, &error.to_string()),
        });
    }
    let mut settled = 0;
    for written in join_all(writes.into_iter().map(|write| queue.write(write, Start::Never))).await {
        match written {
            Ok(_) => settled += 1,
            Err(Error::Fenced) => {}
            Err(error) => return Err(error),
        }
    }
    if suspects > 0 {
        let suspects = several(suspects, "item");
        let text = format!(
            "crashes have cut off {suspects} twice in a row; such items run one at a time, to find any that is the cause"
        );
        queue.store.report(Incident::Crashes, &text).await;
    }
    Ok(settled)
}
