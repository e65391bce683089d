//! A count of connections, with a most.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Callers' connections, and the requests under way on those that are HTTP/2.
pub static CALLERS: ConnectionLimit = ConnectionLimit::new(0);
/// Connections that are open only to be told that there is no room.
pub static TURNED_AWAY: ConnectionLimit = ConnectionLimit::new(0);

pub struct ConnectionLimit {
    taken: AtomicUsize,
    most: AtomicUsize,
}

/// Given back when it is dropped.
pub struct ConnectionPermit(&'static ConnectionLimit);

impl ConnectionLimit {
    pub const fn new(most: usize) -> Self {
        Self { taken: AtomicUsize::new(0), most: AtomicUsize::new(most) }
    }

    pub fn take(&'static self) -> Option<ConnectionPermit> {
        let permit = ConnectionPermit(self);
        (self.taken.fetch_add(1, Relaxed) < self.most()).then_some(permit)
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

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
    }
}
