//! Attempts whose node has died. Nobody knows how they ended, and their items go on by that policy.

use futures::future::join_all;

use crate::activity::Engine;
use crate::model::{Ending, Outcome};
use crate::queue::{Start, Unpacked, Work};
use crate::store::{self, Phase};

const TURN: i64 = 512;

/// Gives how many there were.
pub async fn recover(engine: &Engine) -> store::Result<usize> {
    let (queue, runtime) = (&engine.queue, engine.runtime.load_full());
    let mut total = 0;
    loop {
        let orphans = queue.store.orphans(TURN).await?;
        let mut writes = Vec::with_capacity(orphans.len());
        for (seq, fence, node) in &orphans {
            let Some(stored) = queue.store.peek(*seq).await? else { continue };
            let (item, plan) = (&stored.item, runtime.config.plans.get(&stored.item.state.lane.target));
            if (item.state.phase, item.state.fence) != (Phase::Running, *fence) {
                continue;
            }
            writes.push(match Unpacked::of(item) {
                Ok(content) => {
                    let checkpoint = content.progress.checkpoint.clone().unwrap_or_default();
                    let outcome = Outcome::failed(
                        Ending::Unknown { timed_out: false },
                        "the node stopped during the attempt",
                        checkpoint,
                    );
                    let mut work = Work { header: item.header.clone(), state: item.state.clone(), content };
                    queue.settle_orphan(&runtime.config, plan.map(|plan| &**plan), &mut work, outcome, node.as_deref())
                }
                Err(error) => queue.broken(item.state.clone(), &error.to_string()),
            });
        }
        for written in join_all(writes.into_iter().map(|write| queue.write(write, Start::Never))).await {
            match written {
                Ok(_) => total += 1,
                Err(store::Error::Fenced) => {}
                Err(error) => return Err(error),
            }
        }
        if orphans.len() < TURN as usize {
            return Ok(total);
        }
    }
}
