//! The one place where an attempt is made and its outcome becomes a write, whoever is waiting for it.
//!
//! An attempt is cut off only if the node loses its lease or an operator stops it, and a panic ends it like any failure.
//! A caller who hangs up does not cut it off, because each protocol runs its requests in [`ToTheEnd`].

use std::future::pending;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio_util::task::TaskTracker;

use crate::activity::{Attempt, Setting};
use crate::config::Mode;
use crate::model::{Ending, Outcome};
use crate::package::Requestor;
use crate::queue::Item;
use crate::queue::transition::Retries;
use crate::store::{Phase, Write};

/// What becomes of an item whose failure its mode does not queue.
#[derive(Clone, Copy, PartialEq)]
pub enum OnFailure {
    /// The caller is given the failure, and the item is forgotten. That frees its keys.
    HandBack,
    /// Nobody could send it again, so it becomes a broken item.
    Break,
}

/// Makes one attempt of an item, which is either running in the store or not stored at all.
pub async fn attempt(setting: &Setting<'_>, item: &Item, requestor: Option<Requestor>) -> Outcome {
    if item.state.phase != Phase::Running {
        return Attempt::new(setting, item, requestor).run(pending()).await;
    }
    match setting.engine.queue.cover(&item.state) {
        Some(cover) => Attempt::new(setting, item, requestor).run(cover.cancelled()).await,
        None => {
            let (held, journal) = (Ending::Held { wait: Duration::from_secs(1) }, item.progress.journal.clone());
            Outcome::failed(held, "this node cannot run it just now", journal.unwrap_or_default())
        }
    }
}

/// Returns the write that follows a first try, if any does. A request that is not stored, and that ends on this try, never
/// touches the store unless it has queued calls.
pub fn conclude_first_try(
    setting: &Setting<'_>,
    item: &mut Item,
    outcome: &Outcome,
    mode: Mode,
    on_failure: OnFailure,
) -> Option<Box<Write>> {
    let (queue, config, is_stored) =
        (&setting.engine.queue, &setting.runtime.config, item.state.phase == Phase::Running);
    let retries = if mode.queues(outcome.ending) { Retries::AsConfigured } else { Retries::None };
    let write = match outcome.ending {
        Ending::Success if !is_stored && outcome.journal.calls.is_empty() => return None,
        Ending::Success if !is_stored => {
            Write { calls: queue.queued_calls(config, &item.facts, outcome.journal.calls.clone()), ..Write::default() }
        }
        ending if ending != Ending::Success && retries == Retries::None && on_failure == OnFailure::HandBack => {
            is_stored.then(|| Write::end(item.state.clone(), None))?
        }
        _ => queue.settle(config, setting.plan, item, outcome.clone(), retries),
    };
    (write.end.is_some() || write.item.is_some() || !write.calls.is_empty()).then(|| Box::new(write))
}

/// A future that is finished in a task of its own if it is dropped before its end.
pub struct ToTheEnd<'a, F: Future<Output: Send> + Send + 'static> {
    future: Option<Pin<Box<F>>>,
    tasks: &'a TaskTracker,
}

impl<'a, F: Future<Output: Send> + Send + 'static> ToTheEnd<'a, F> {
    pub fn new(future: F, tasks: &'a TaskTracker) -> Self {
        Self { future: Some(Box::pin(future)), tasks }
    }
}

impl<F: Future<Output: Send> + Send + 'static> Future for ToTheEnd<'_, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // It is out of its place while it is polled, so that one which panics is not polled again.
        let Some(mut future) = self.future.take() else { return Poll::Pending };
        let polled = future.as_mut().poll(context);
        self.future = polled.is_pending().then_some(future);
        polled
    }
}

impl<F: Future<Output: Send> + Send + 'static> Drop for ToTheEnd<'_, F> {
    fn drop(&mut self) {
        if let Some((future, thread)) = self.future.take().zip(tokio::runtime::Handle::try_current().ok()) {
            self.tasks.spawn_on(future, &thread);
        }
    }
}

#[tokio::test]
async fn a_future_that_is_dropped_half_way_still_ends() {
    let (tasks, (send, receive)) = (TaskTracker::new(), tokio::sync::oneshot::channel());
    let work = async {
        tokio::task::yield_now().await;
        send.send("ended")
    };
    assert!(futures::poll!(ToTheEnd::new(work, &tasks)).is_pending());
    assert_eq!(receive.await, Ok("ended"));
}
