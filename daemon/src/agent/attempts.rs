//! Running the items that the writer has claimed.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use raincheck_common::overview::PoolKind;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Steering;
use crate::activity::{Attempt, Engine, Runtime};
use crate::config::Plan;
use crate::limits::threads::Rota;
use crate::model::{Ending, Outcome, millis};
use crate::queue::{Unpacked, Work};
use crate::store::{self, ALTERED, Claimed, Item, Stored};

/// The bytes of long items that are in memory at once. One that is longer still runs, alone.
const MEMORY: u32 = 32 << 20;
/// How long a suspect waits, with no slot, when it cannot have its turn.
const SUSPECT_PAUSE: Duration = Duration::from_secs(1);
static ROOM: Semaphore = Semaphore::const_new(MEMORY as usize);

pub async fn run_claimed(
    steering: Arc<Steering>,
    mut claimed: mpsc::UnboundedReceiver<Claimed>,
    attempts: TaskTracker,
    rota: Rota,
) {
    while let Some(claimed) = claimed.recv().await {
        let (steering, tracked) = (steering.clone(), attempts.token());
        rota.spawn(|| attempt(steering, claimed, tracked));
    }
}

async fn attempt(steering: Arc<Steering>, mut claimed: Claimed, _tracked: TaskTrackerToken) {
    let engine = &*steering.engine;
    let (queue, lane) = (&engine.queue, claimed.item.state.lane.clone());
    steering.runs.note_start(&lane.queue, queue.now());
    let lost = queue.lease.lost(&claimed.item.state);
    let fetched = match claimed.left_behind {
        Some(size) => Box::pin(fetch(engine, &mut claimed, size)).await,
        None => Ok(None),
    };
    let Claimed { item, is_altered, .. } = claimed;
    let _room = match fetched {
        Ok(_) if is_altered => return queue.finish(lane, queue.broken(item.state, ALTERED), None),
        Ok(room) => room,
        Err(error) => return queue.finish(lane, queue.broken(item.state, &error.to_string()), None),
    };
    let runtime = engine.runtime.load_full();
    let plan = runtime.config.plans.get(&lane.target).map(|plan| &**plan);
    let content = Unpacked::of(&item);
    let Item { header, state, .. } = item;
    let mut work = match content {
        Ok(content) => Work { header, state, content },
        Err(error) => return queue.finish(lane, queue.broken(state, &error.to_string()), None),
    };
    let is_suspect = work.content.progress.is_suspect();
    let turn = if is_suspect { Box::pin(queue.turn_alone(&mut work)).await } else { None };
    let not_begun = |work: &Work| Outcome::not_begun(work.content.progress.checkpoint.clone().unwrap_or_default());
    let outcome = match plan.zip(lost).filter(|_| queue.lease.is_held()) {
        Some(_) if is_suspect && turn.is_none() => {
            Some(Outcome { ending: Ending::Held { wait: SUSPECT_PAUSE, whole_lane: false }, ..not_begun(&work) })
        }
        // A panic would otherwise leave the item running, and its slot taken, until a restart.
        Some((plan, lost)) => AssertUnwindSafe(run(engine, &runtime, plan, &mut work, lost)).catch_unwind().await.ok(),
        None => Some(not_begun(&work)),
    };
    let Some(outcome) = outcome else {
        return queue.finish(lane, queue.broken(work.state, "the daemon failed during the attempt; see its log"), None);
    };
    let rest = match outcome.ending {
        Ending::Held { wait, whole_lane: true } => Some(queue.now() + millis(wait).max(1)),
        _ => None,
    };
    let write = queue.settle(&runtime.config, plan, &mut work, outcome);
    steering.runs.note_end(&work.state);
    match turn {
        Some(turn) => Box::pin(queue.finish_turn(turn, lane, write, rest)).await,
        None => queue.finish(lane, write, rest),
    }
}

async fn run(
    engine: &Engine,
    runtime: &Runtime,
    plan: &Plan,
    work: &mut Work,
    lost: impl Future<Output = ()>,
) -> Outcome {
    if let Some(Err(cause)) = plan.service.as_ref().map(|service| service.read_soap(&mut work.content.request)) {
        let checkpoint = work.content.progress.checkpoint.clone().unwrap_or_default();
        return Outcome::failed(Ending::Rejected, format!("the stored request does not fit: {cause}"), checkpoint);
    }
    // The dispatcher claims no more than the pool holds, so this waits only just after a reload has shrunk it.
    let requestor = match runtime.package_of(plan) {
        Some(package) => package.requestor(PoolKind::Batch).await,
        None => None,
    };
    Attempt::new(engine, runtime, plan, work, requestor).run(lost).await
}

/// Fills in what the claim left behind, once there is room for it. Without it the attempt could not even be put
/// back whole, so a store that is down is waited for.
async fn fetch(engine: &Engine, claimed: &mut Claimed, size: usize) -> store::Result<Option<SemaphorePermit<'static>>> {
    let (store, Claimed { item, is_altered, .. }) = (&engine.queue.store, claimed);
    let room = ROOM.acquire_many(size.try_into().unwrap_or(MEMORY).min(MEMORY)).await.ok();
    loop {
        match store.load(item.state.seq).await {
            Ok(Some(Stored { item: whole, is_altered: fails, .. }))
                if (whole.state.fence, whole.state.runner) == (item.state.fence, item.state.runner) =>
            {
                break (*item, *is_altered) = (whole, fails);
            }
            // Another node has taken it over. With no head it is not run, and its end is fenced out.
            Ok(_) => break item.head.clear(),
            Err(error @ store::Error::Damaged(_)) => {
                engine.queue.announce(store.set_aside_if_unreadable(item.state.seq).await?.unwrap_or_default());
                return Err(error);
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(250)).await,
        }
    }
    Ok(room)
}
