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
    ///
    /// `truth` was read at some time since `asked`. Taking a late answer for a step would set the clock back, and the
    /// next prompt one would then cut waits short.
    pub(super) fn sync(&self, truth: Millis, asked: Instant) {
        let elapsed = millis(self.origin.elapsed());
        let since = elapsed - self.synced_at.swap(elapsed, Ordering::Relaxed);
        let (offset, least) = (self.offset.load(Ordering::Relaxed), truth - elapsed);
        let nearest = offset.clamp(least, least + millis(asked.elapsed()) + 1);
        self.offset.store(nearest.max(offset - since / 10), Ordering::Relaxed);
    }
}

#[test]
fn a_step_forward_is_followed_and_a_step_back_is_not() {
    const HOUR: Millis = 3_600_000;
    let clock = Clock::new(10 * HOUR);
    clock.sync(9 * HOUR, Instant::now());
    assert_eq!(clock.now() / HOUR, 10);
    clock.sync(12 * HOUR, Instant::now());
    assert_eq!(clock.now() / HOUR, 12);
}

#[test]
fn a_late_answer_is_not_a_step() {
    let origin = Instant::now().checked_sub(std::time::Duration::from_secs(1)).unwrap();
    let clock = Clock { origin, ..Clock::new(5000) };
    clock.sync(5000, origin);
    assert_eq!(clock.offset.into_inner(), 5000);
}
