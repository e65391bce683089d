//! The time limit of a call.

use std::time::Duration;

use tokio::time::Instant;

/// When a call must be over, and how long it was given.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: Instant,
    pub span: Duration,
}

impl Deadline {
    pub fn after(span: Duration) -> Self {
        Self { at: Instant::now() + span, span }
    }

    pub fn missed(self, what: &str) -> String {
        format!("no {what} within {}", humantime::format_duration(self.span))
    }
}
