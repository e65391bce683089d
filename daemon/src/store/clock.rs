//! The store's time, read without asking the store.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Instant;

use crate::model::{Millis, millis};

/// The monotonic clock plus an offset to the store's: the database server's for PostgreSQL, the host's for SQLite. So a
/// node whose own clock is wrong runs nothing early.
pub struct Clock {
    origin: Instant,
    offset: AtomicI64,
    synced_at: AtomicI64,
}

impl Clock {
    pub(super) fn new(now: Millis) -> Self {
        Self { origin: Instant::now(), offset: AtomicI64::new(now), synced_at: AtomicI64::new(0) }
    }

    pub fn now(&self) -> Millis {
        millis(self.origin.elapsed()) + self.offset.load(Ordering::Relaxed)
    }

    /// Follows a step forward at once. A step back would strand all that is already due for as long as the step, so
    /// it is followed by running a tenth slow.
    pub(super) fn sync(&self, truth: Millis) {
        let elapsed = millis(self.origin.elapsed());
        let since = elapsed - self.synced_at.swap(elapsed, Ordering::Relaxed);
        let slowest = self.offset.load(Ordering::Relaxed) - since / 10;
        self.offset.store((truth - elapsed).max(slowest), Ordering::Relaxed);
    }
}

#[test]
fn a_step_forward_is_followed_and_a_step_back_is_not() {
    const HOUR: Millis = 3_600_000;
    let clock = Clock::new(10 * HOUR);
    clock.sync(9 * HOUR);
    assert_eq!(clock.now() / HOUR, 10);
    clock.sync(12 * HOUR);
    assert_eq!(clock.now() / HOUR, 12);
}
