//! A count of connections, with a most.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Callers' connections, and the requests under way on those that are HTTP/2.
pub static CALLERS: Seats = Seats::new(0);
/// Connections that are open only to be told that there is no room.
pub static TURNED_AWAY: Seats = Seats::new(0);

pub struct Seats {
    taken: AtomicUsize,
    most: AtomicUsize,
}

/// Given back when it is dropped.
pub struct Seat(&'static Seats);

impl Seats {
    pub const fn new(most: usize) -> Self {
        Self { taken: AtomicUsize::new(0), most: AtomicUsize::new(most) }
    }

    pub fn take(&'static self) -> Option<Seat> {
        let seat = Seat(self);
        (self.taken.fetch_add(1, Relaxed) < self.most()).then_some(seat)
    }

    pub fn taken(&self) -> usize {
        self.taken.load(Relaxed)
    }

    pub fn most(&self) -> usize {
        self.most.load(Relaxed)
    }

    pub(super) fn resize(&self, most: usize) {
        self.most.store(most, Relaxed);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
    }
}
