//! The connections to one backend that are kept for the next call.
//!
//! A connection is heard by the thread that made it, so that is where it is quickest to use. Another thread borrows it
//! rather than make one more: a backend is to see no more connections than there have been calls at once.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::connection::Connection;
use crate::limits::threads;

const SWEEP: Duration = Duration::from_secs(1);
/// Node, Apache and uvicorn close a connection after five idle seconds, and a request that crosses that close has an
/// unknown outcome. So ours go first.
const MAX_IDLE_SWEEPS: u8 = 4;

#[derive(Default)]
pub struct Idle([Arc<Mutex<Shelf>>; threads::MOST]);

/// Those of one thread, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
struct Shelf {
    /// Each with the number of sweeps that it has sat through. The last was used last.
    connections: Vec<(Connection, u8)>,
    is_swept: bool,
}

impl Idle {
    pub fn take(&self) -> Option<Connection> {
        let (others, from_own) = self.0.split_at(threads::current());
        from_own.iter().chain(others).find_map(|shelf| Some(shelf.lock().connections.pop()?.0))
    }

    pub fn keep(&self, mut connection: Connection) {
        if !connection.is_ready() {
            return;
        }
        let home = &self.0[connection.thread];
        let mut shelf = home.lock();
        shelf.connections.push((connection, 0));
        if !std::mem::replace(&mut shelf.is_swept, true) {
            tokio::spawn(sweep(Arc::downgrade(home)));
        }
    }
}

/// Closes the connections that are stale or that the other side has closed, until none is left.
async fn sweep(shelf: Weak<Mutex<Shelf>>) {
    loop {
        tokio::time::sleep(SWEEP).await;
        let Some(shelf) = shelf.upgrade() else { return };
        let mut shelf = shelf.lock();
        shelf.connections.retain_mut(|(connection, sweeps)| {
            *sweeps += 1;
            *sweeps < MAX_IDLE_SWEEPS && connection.is_ready()
        });
        if shelf.connections.is_empty() {
            shelf.is_swept = false;
            return;
        }
    }
}
