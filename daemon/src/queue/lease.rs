//! This node's own view of its lease.

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::model::Millis;
use crate::store::State;

pub struct Lease(Mutex<Tenure>);

struct Tenure {
    /// `None` where the store has no other node to lose it to.
    until: Option<Instant>,
    /// When it was last taken up after a lapse, on the store's clock.
    since: Millis,
    abandon: CancellationToken,
}

impl Lease {
    pub(super) fn new(shared: bool) -> Self {
        Self(Mutex::new(Tenure { until: shared.then(Instant::now), since: 0, abandon: CancellationToken::new() }))
    }

    pub fn is_held(&self) -> bool {
        self.0.lock().is_held()
    }

    /// When it must be given up unless it is extended.
    pub fn until(&self) -> Option<Instant> {
        self.0.lock().until
    }

    /// Resolves when this attempt must be abandoned. `None` if it may not begin: one that was claimed before a lapse
    /// may have been given to another node.
    pub fn lost(&self, attempt: &State) -> Option<WaitForCancellationFutureOwned> {
        let tenure = self.0.lock();
        let is_ours = attempt.runner.is_none_or(|(_, claimed_at)| claimed_at >= tenure.since);
        (is_ours && tenure.is_held()).then(|| tenure.abandon.clone().cancelled_owned())
    }

    /// Gives whether it had lapsed. Attempts from before a lapse stay abandoned.
    pub fn extend(&self, until: Instant, now: Millis) -> bool {
        let mut tenure = self.0.lock();
        let lapsed = !tenure.is_held();
        if lapsed {
            tenure.since = now;
            std::mem::take(&mut tenure.abandon).cancel();
        }
        tenure.until = Some(until);
        lapsed
    }

    /// After a step back, new claims would seem to be from before the latest lapse.
    pub(super) fn follow_clock(&self, now: Millis) {
        let since = &mut self.0.lock().since;
        *since = now.min(*since);
    }

    /// Gives whether it had not been given up already.
    pub fn give_up(&self) -> bool {
        let abandon = &self.0.lock().abandon;
        let is_news = !abandon.is_cancelled();
        abandon.cancel();
        is_news
    }
}

impl Tenure {
    fn is_held(&self) -> bool {
        !self.abandon.is_cancelled() && self.until.is_none_or(|until| Instant::now() < until)
    }
}

#[test]
fn a_claim_from_before_a_lapse_may_not_begin() {
    let lane = crate::model::Lane { queue: "q".into(), target: crate::model::Target("service s".into()) };
    let claimed = |at| State { runner: Some((1, at)), ..State::waiting(1, lane.clone(), 0) };
    let (lease, later) = (Lease::new(true), Instant::now() + std::time::Duration::from_secs(3600));
    assert!(lease.extend(later, 100) && !lease.extend(later, 200) && lease.lost(&claimed(150)).is_some());
    assert!(lease.give_up() && lease.extend(later, 300));
    assert!(lease.lost(&claimed(150)).is_none() && lease.lost(&claimed(300)).is_some());
}
