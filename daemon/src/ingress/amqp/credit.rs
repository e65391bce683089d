//! How many messages a listener lets the broker send.

use crate::config::{Mode, Package, Service};

/// Enough to fill the store's commits. A receipt needs no requestor, so this is all that limits an `async` service.
const MAX_MESSAGES: usize = 1024;
const MAX_BYTES: usize = 64 << 20;
/// Before anything is known of how long the messages are.
const FIRST_MESSAGES: usize = 4;

/// Credit is counted in messages, so memory is bounded by judging those to come by those that came.
#[derive(Default)]
pub struct Window {
    seen: usize,
    /// The longest of late, fading with each message that is shorter.
    longest: usize,
}

impl Window {
    pub fn note(&mut self, bytes: usize) {
        self.seen = self.seen.saturating_add(1);
        self.longest = bytes.max(self.longest - self.longest / 64);
    }

    /// The most that may be in hand or on their way. Any more would only wait here, out of other nodes' reach.
    pub fn size(&self, service: &Service, package: &Package) -> usize {
        let by_pool = if service.mode == Mode::Async { usize::MAX } else { package.max_active() };
        let by_memory = (MAX_BYTES / self.longest.max(1)).max(1);
        by_pool.min(by_memory).min(MAX_MESSAGES).min(self.seen.saturating_mul(2).max(FIRST_MESSAGES))
    }
}
