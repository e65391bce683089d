//! This node's own view of its lease.

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

pub struct Lease(Mutex<Tenure>);

struct Tenure {
    /// `None` where the store has no other node to lose it to.
    until: Option<Instant>,
    abandon: CancellationToken,
}

impl Lease {
    pub(super) fn new(shared: bool) -> Self {
        Self(Mutex::new(Tenure { until: shared.then(Instant::now), abandon: CancellationToken::new() }))
    }

    pub fn is_held(&self) -> bool {
        self.0.lock().is_held()
    }

    /// When it must be given up unless it is extended.
    pub fn until(&self) -> Option<Instant> {
        self.0.lock().until
    }

    /// Resolves when attempts begun by now must be abandoned. `None` if none may begin.
    pub fn lost(&self) -> Option<WaitForCancellationFutureOwned> {
        let tenure = self.0.lock();
        tenure.is_held().then(|| tenure.abandon.clone().cancelled_owned())
    }

    /// Gives whether it had lapsed. Attempts from before a lapse stay abandoned.
    pub fn extend(&self, until: Instant) -> bool {
        let mut tenure = self.0.lock();
        let lapsed = !tenure.is_held();
        if lapsed {
            std::mem::take(&mut tenure.abandon).cancel();
        }
        tenure.until = Some(until);
        lapsed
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
