//! The connections to one backend that are kept for the next call.
//!
//! A connection is heard by the thread that made it, so that is where it is quickest to use. Another thread borrows it
//! rather than make one more: a backend is to see no more connections than there have been calls at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::connection::{Connection, User};
use crate::limits::threads;

const SWEEP: Duration = Duration::from_secs(1);
/// Node, Apache and uvicorn close a connection after five idle seconds, and a request that crosses that close has an
/// unknown outcome. So ours go first.
const MAX_IDLE_SWEEPS: u8 = 4;
/// A name may come to have another address while its old one still answers, and only a new connection finds that out.
const MAX_AGE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Idle {
    shared: [Arc<Mutex<Shelf>>; threads::MOST],
    /// Those that only one caller may use.
    private: Arc<Mutex<Shelf>>,
    has_had_private: AtomicBool,
}

/// Those of one thread, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
struct Shelf {
    /// Each with the number of sweeps that it has sat through. The last was used last.
    connections: Vec<(Connection, u8)>,
    is_swept: bool,
}

impl Idle {
    /// `caller` names the connection that the request came over, if it has one.
    pub fn take(&self, caller: Option<u64>) -> Option<Connection> {
        if let Some(caller) = caller.filter(|_| self.has_had_private.load(Ordering::Relaxed)) {
            let private = &mut self.private.lock().connections;
            if let Some(at) = private.iter().position(|(connection, _)| connection.user == User::Caller(caller)) {
                return Some(private.swap_remove(at).0);
            }
        }
        let (others, from_own) = self.shared.split_at(threads::current());
        from_own.iter().chain(others).find_map(|shelf| Some(shelf.lock().connections.pop()?.0))
    }

    pub fn keep(&self, mut connection: Connection) {
        let home = match connection.user {
            User::Anyone if connection.opened_at.elapsed() < MAX_AGE => &self.shared[connection.thread],
            User::Caller(_) => {
                self.has_had_private.store(true, Ordering::Relaxed);
                &self.private
            }
            User::Anyone | User::Nobody => return,
        };
        if !connection.is_ready() {
            return;
        }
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
