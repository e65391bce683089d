//! Running the items that the scheduler has started.

use std::sync::Arc;
use std::time::Duration;

use raincheck_common::overview::PoolKind;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::TaskTracker;

use super::dispatch_rules::DispatchRules;
use super::suspects;
use crate::activity::Setting;
use crate::limits::threads::Balancer;
use crate::model::{Ending, Name, Outcome};
use crate::queue::transition::Retries;
use crate::queue::{Item, Queue, Started, require_intact};
use crate::store::{self, StoredItem, Write};
use crate::{offload, runner};

pub async fn run_started(
    rules: Arc<DispatchRules>,
    mut started: mpsc::UnboundedReceiver<Started>,
    attempts: TaskTracker,
    threads: Balancer,
) {
    while let Some(first) = started.recv().await {
        let (rules, tracked) = (rules.clone(), attempts.token());
        threads.spawn(async move || {
            let (_tracked, mut next) = (tracked, Some(first));
            while let Some(started) = next {
                next = run_one(&rules, started).await;
                tokio::task::coop::consume_budget().await;
            }
        });
    }
}

/// Returns the item that takes over its slot, if one does at once.
async fn run_one(rules: &DispatchRules, started: Started) -> Option<Started> {
    let (queue, Started { item: stored, leave }) = (&rules.engine.queue, started);
    rules.runs.note_start(&stored.state.lane.queue, queue.now());
    let claimed = store::State { progress: None, ..stored.state.clone() };
    let mut item = match read(queue, *stored).await {
        Ok(item) => item,
        Err(error) => return queue.finish(leave, queue.broken(claimed, &error), None),
    };
    if !item.progress.is_suspect() {
        let write = attempt(rules, &mut item, &leave.yields).await;
        return queue.finish(leave, write, None);
    }
    // A suspect keeps its turn until its end is stored, or a crash that the next suspect caused would count against both.
    let (turn, (waiter, stored)) =
        (Box::pin(suspects::take_turn(queue, &mut item, rules.started_at)).await, oneshot::channel());
    let write = match turn {
        Some(_) => Box::pin(attempt(rules, &mut item, &leave.yields)).await,
        None => suspects::put_off(claimed, queue.now()),
    };
    let next = queue.finish(leave, write, Some(waiter));
    drop((stored.await, turn));
    next
}

async fn attempt(rules: &DispatchRules, item: &mut Item, yields: &[Name]) -> Write {
    let (engine, runtime) = (&*rules.engine, rules.engine.runtime.load_full());
    // The scheduler has yet to hear of a reload that took the target away.
    let Some(plan) = runtime.config.plans.get(&item.state.lane.target) else {
        return Write::unclaim(item.state.clone());
    };
    if plan.may_be_costly(&item.request.message) {
        Box::pin(offload::room()).await;
    }
    let outcome = if let Some(Err(cause)) = plan.service.as_ref().map(|service| service.read_soap(&mut item.request)) {
        let journal = item.progress.journal.clone().unwrap_or_default();
        Outcome::failed(Ending::Rejected, format!("the stored request does not fit: {cause}"), journal)
    } else {
        // The scheduler starts no more than the pool holds, so this waits only just after a reload has shrunk it.
        let requestor = match runtime.package_of(plan) {
            Some(package) => package.requestor(PoolKind::Batch).await,
            None => None,
        };
        runner::attempt(&Setting { yields, ..Setting::new(engine, &runtime, plan) }, item, requestor).await
    };
    let write = engine.queue.settle(&runtime.config, plan, item, outcome, Retries::AsConfigured);
    rules.runs.note_end(&item.state);
    write
}

/// An error says why the item must be broken.
async fn read(queue: &Queue, mut stored: StoredItem) -> Result<Item, String> {
    if stored.body.is_none() {
        stored = Box::pin(load(queue, &stored)).await.map_err(|error| error.to_string())?;
    }
    require_intact(&stored)?;
    Item::decode(stored).map_err(|error| error.to_string())
}

/// Reads a long item, which its claim left in the store. It waits for a store that is down.
async fn load(queue: &Queue, claimed: &StoredItem) -> store::Result<StoredItem> {
    let state = &claimed.state;
    loop {
        match queue.store.load(state.seq).await {
            Ok(Some(whole)) if (whole.state.fence, whole.state.claimant) == (state.fence, state.claimant) => {
                return Ok(whole);
            }
            // Any end of this attempt is now stale, and will be skipped.
            Ok(_) => return Err(store::Error::Refused("another node has taken over the attempt".into())),
            Err(error @ store::Error::Damaged(_)) => {
                queue.announce(queue.store.set_aside_if_unreadable(state.seq).await?.unwrap_or_default());
                return Err(error);
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(250)).await,
        }
    }
}
