//! What the writer does while another node holds a lock that it needs.
//!
//! That node may be frozen. So the writes that need locks stand aside, in order, and are tried again between the commits
//! of all the others.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const RETRY: Duration = Duration::from_millis(200);
/// A frozen node's transaction has been ended long before this. Whatever still holds the lock may hold it for hours.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Contention<T> {
    since: Option<Instant>,
    /// It is set while writes are standing aside.
    pub retry_at: Option<Instant>,
    aside: Vec<T>,
}

pub struct HasLastedTooLong;

impl<T> Default for Contention<T> {
    fn default() -> Self {
        Self { since: None, retry_at: None, aside: Vec::new() }
    }
}

impl<T> Contention<T> {
    /// Notes that a commit has given up on a lock.
    pub fn note_failure(&mut self, now: Instant) -> Result<(), HasLastedTooLong> {
        self.retry_at = Some(now + RETRY);
        if now - *self.since.get_or_insert(now) > PATIENCE { Err(HasLastedTooLong) } else { Ok(()) }
    }

    pub fn note_commit(&mut self) {
        self.since = self.since.filter(|_| self.retry_at.is_some());
    }

    pub fn stand_aside(&mut self, write: T) {
        self.aside.push(write);
    }

    /// Puts the writes that stood aside back at the front.
    pub fn rejoin(&mut self, pending: &mut VecDeque<T>) {
        self.retry_at = None;
        self.aside.drain(..).rev().for_each(|write| pending.push_front(write));
    }
}
