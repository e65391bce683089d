//! This node's own view of its lease. It takes the time as an input, and does no I/O.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

pub struct Lease {
    /// `None` where the store has no other node to lose it to.
    until: Option<Instant>,
    /// When it was last taken up after a lapse. The store's clock will not do for this, because it may step back.
    since: Option<Instant>,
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
        Self { until, since: None, abandon: CancellationToken::new(), is_given_up: false }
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
    pub fn cover(&self, claimed_at: Option<Instant>, now: Instant) -> Option<CancellationToken> {
        let is_ours = claimed_at >= self.since;
        (is_ours && self.is_held(now)).then(|| self.abandon.clone())
    }

    /// Notes a renewal for `span` that was sent to the store at `sent_at`.
    pub fn extend(&mut self, sent_at: Instant, span: Duration, now: Instant) -> Extension {
        let was_held = self.is_held(now);
        if !was_held {
            (self.since, self.is_given_up) = (Some(now), false);
            std::mem::take(&mut self.abandon).cancel();
        }
        // The store counts the lease from later than this node does, and the margin covers a late timer.
        self.until = Some(sent_at + span.mul_f64(0.8));
        if was_held { Extension::InTime } else { Extension::AfterLapse }
    }

    pub fn is_given_up(&self) -> bool {
        self.is_given_up
    }

    pub fn give_up(&mut self) {
        self.is_given_up = true;
        self.abandon.cancel();
    }
}

#[test]
fn a_claim_from_before_a_lapse_does_not_run_after_it() {
    let (start, second) = (Instant::now(), Duration::from_secs(1));
    let at = |seconds| start + second * seconds;
    let mut lease = Lease::new(Some(start));
    lease.extend(start, second * 3, start);
    assert!(lease.cover(Some(at(1)), at(2)).is_some() && lease.cover(Some(at(1)), at(4)).is_none());
    lease.extend(at(5), second * 3, at(5));
    assert!(lease.cover(Some(at(1)), at(6)).is_none() && lease.cover(Some(at(5)), at(6)).is_some());
}
