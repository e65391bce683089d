//! Callers who are waiting for an item to end.

use std::sync::atomic::{AtomicBool, Ordering};

use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::store::State;

#[derive(Default)]
pub struct Watchers {
    /// Each holds the state in which an attempt on this node left the item, once that has ended it.
    by_item: Mutex<HashMap<i64, watch::Sender<Option<State>>>>,
    released: AtomicBool,
}

/// It is told of whatever happens after it was made, so make it before looking at the item.
pub struct Watcher<'a> {
    all: &'a Watchers,
    seq: i64,
    changes: watch::Receiver<Option<State>>,
}

impl Watchers {
    pub fn watch(&self, seq: i64) -> Watcher<'_> {
        Watcher { all: self, seq, changes: self.by_item.lock().entry(seq).or_default().subscribe() }
    }

    pub fn wake(&self, seqs: &[i64]) {
        let by_item = self.by_item.lock();
        seqs.iter().filter_map(|seq| by_item.get(seq)).for_each(|watchers| watchers.send_modify(|_| {}));
    }

    /// For a state in which an item has ended, once that is committed.
    pub fn tell(&self, state: State) {
        if let Some(watchers) = self.by_item.lock().get(&state.seq) {
            watchers.send_replace(Some(state));
        }
    }

    pub fn is_watched(&self, seq: i64) -> bool {
        self.by_item.lock().contains_key(&seq)
    }

    pub fn seqs(&self) -> Vec<i64> {
        self.by_item.lock().keys().copied().collect()
    }

    pub fn release(&self) {
        self.released.store(true, Ordering::SeqCst);
        self.wake(&self.seqs());
    }

    pub fn are_released(&self) -> bool {
        self.released.load(Ordering::SeqCst)
    }
}

impl Watcher<'_> {
    pub async fn woken(&mut self) {
        // The sender lives as long as any watcher.
        drop(self.changes.changed().await);
    }

    /// The state that the item has ended in. `None` means only that the store must be asked.
    pub async fn ending(&mut self) -> Option<State> {
        if !self.all.are_released() {
            self.woken().await;
        }
        self.changes.borrow().clone()
    }
}

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        let mut by_item = self.all.by_item.lock();
        // Replaced under the lock, so that of two watchers leaving at once, one sees that it is the last.
        self.changes = watch::channel(None).1;
        if by_item.get(&self.seq).is_some_and(watch::Sender::is_closed) {
            by_item.remove(&self.seq);
        }
    }
}
