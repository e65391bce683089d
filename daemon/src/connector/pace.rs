//! Even spacing between calls.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::Failure;

/// Timers fire up to a millisecond or two late. A caller that late still gets the turn that it slept for, or a high
/// rate could never be reached.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// The latest turn given out, rather than the next, so that a new rate applies at once.
#[derive(Default)]
pub struct Pace(Mutex<Option<Instant>>);

impl Pace {
    /// When the call may go; `None` for now. No turn is used up by a call that is held.
    pub fn take_turn(&self, interval: Duration, patience: Duration) -> Result<Option<Instant>, Failure> {
        let now = Instant::now();
        let mut latest = self.0.lock();
        let turn = latest.map_or(now, |latest| (latest + interval).max(now - TIMER_SLACK));
        let wait = turn.saturating_duration_since(now);
        if wait > patience {
            return Err(Failure::Held { wait, why: "the rate limit is reached" });
        }
        *latest = Some(turn);
        Ok((!wait.is_zero()).then_some(turn))
    }
}
