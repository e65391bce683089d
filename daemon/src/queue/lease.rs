//! This node's own view of its lease. It takes the time as an input, and does no I/O.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::model::Millis;
use crate::store::State;

pub struct Lease {
    /// `None` where the store has no other node to lose it to.
    until: Option<Instant>,
    /// When it was last taken up after a lapse, on the store's clock.
    since: Millis,
    abandon: CancellationToken,
    /// The token says the same, but asking it takes a lock.
    is_given_up: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extension {
    InTime,
    /// Attempts from before the lapse stay abandoned.
    AfterLapse,
}

impl Lease {
    pub fn new(until: Option<Instant>) -> Self {
        Self { until, since: 0, abandon: CancellationToken::new(), is_given_up: false }
    }

    pub fn is_held(&self, now: Instant) -> bool {
        self.until.is_none_or(|until| now < until) && !self.is_given_up
    }

    /// When it must be given up unless it is extended.
    pub fn until(&self) -> Option<Instant> {
        self.until
    }

    /// Returns a token that is cancelled when this attempt must be abandoned, or `None` if the attempt may not begin. An
    /// item that was claimed before a lapse may have been given to another node.
    pub fn cover(&self, attempt: &State, now: Instant) -> Option<CancellationToken> {
        let is_ours = attempt.claimant.is_none_or(|claimant| claimant.claimed_at >= self.since);
        (is_ours && self.is_held(now)).then(|| self.abandon.clone())
    }

    /// Notes a renewal for `span` that was sent to the store at `sent_at`.
    pub fn extend(&mut self, sent_at: Instant, span: Duration, now: Instant, store_time: Millis) -> Extension {
        let was_held = self.is_held(now);
        if !was_held {
            (self.since, self.is_given_up) = (store_time, false);
            std::mem::take(&mut self.abandon).cancel();
        }
        // The store counts the lease from later than this node does, and the margin covers a late timer.
        self.until = Some(sent_at + span.mul_f64(0.8));
        if was_held { Extension::InTime } else { Extension::AfterLapse }
    }

    /// After the store's clock has stepped back, new claims would seem to be from before the latest lapse.
    pub fn follow_clock(&mut self, store_time: Millis) {
        self.since = self.since.min(store_time);
    }

    pub fn is_given_up(&self) -> bool {
        self.is_given_up
    }

    pub fn give_up(&mut self) {
        self.is_given_up = true;
        self.abandon.cancel();
    }
}
