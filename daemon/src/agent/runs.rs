//! What this node's agents last did. It is kept in memory, so it starts afresh with the daemon.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::model::{Lane, Millis, Name};
use crate::store::State;

#[derive(Default)]
pub struct Runs {
    /// By queue: when an attempt last began.
    began: Mutex<HashMap<Name, Millis>>,
    /// When an attempt last failed, and its cause. Unlike its error, that is fit for observers.
    failed: Mutex<HashMap<Lane, (Millis, Name)>>,
}

impl Runs {
    pub fn note_start(&self, queue: &Name, now: Millis) {
        self.began.lock().insert(queue.clone(), now);
    }

    pub fn note_end(&self, state: &State) {
        if let (Some(at), Some(cause)) = (state.failed_at, &state.cause) {
            let mut failed = self.failed.lock();
            // An attempt that was held back still carries the failure of an earlier one.
            if failed.get(&state.lane).is_none_or(|(known, _)| *known <= at) {
                failed.insert(state.lane.clone(), (at, cause.clone()));
            }
        }
    }

    pub fn last_start(&self, queues: &[Name]) -> Option<Millis> {
        let began = self.began.lock();
        queues.iter().filter_map(|queue| began.get(queue).copied()).max()
    }

    pub fn last_failure(&self, is_wanted: impl Fn(&Lane) -> bool) -> Option<(Millis, Name)> {
        self.failed.lock().iter().filter(|(lane, _)| is_wanted(lane)).map(|(_, failure)| failure).max().cloned()
    }
}
