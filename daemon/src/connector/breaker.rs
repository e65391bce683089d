//! The circuit breaker.
//!
//! Closed, it counts failures in a row. Open, it holds every call for the cooldown, and then lets one through as a
//! probe. Only the probe can close it or open it again: a call that was admitted earlier tells nothing new.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config;
use crate::model::{Failure, Name};

/// How long other calls are held at a time while the probe is out.
const PROBE_WAIT: Duration = Duration::from_millis(250);

pub struct Breaker {
    connector: Name,
    inner: Mutex<(config::Breaker, State)>,
}

#[derive(Clone, Copy)]
enum State {
    Closed { failures: u32 },
    Open { since: Instant },
    Probing { open_since: Instant },
}

impl Breaker {
    pub fn new(connector: &Name, limits: config::Breaker, previous: Option<Arc<Self>>) -> Arc<Self> {
        let fresh =
            || Self { connector: connector.clone(), inner: Mutex::new((limits, State::Closed { failures: 0 })) };
        let breaker = previous.unwrap_or_else(|| Arc::new(fresh()));
        breaker.inner.lock().0 = limits;
        breaker
    }

    pub fn admit(self: &Arc<Self>) -> Result<Admission, Failure> {
        let (limits, state) = &mut *self.inner.lock();
        if let Some(wait) = state.wait(limits) {
            return Err(Failure::Held { wait, why: "the breaker is open" });
        }
        if let State::Open { since } = *state {
            *state = State::Probing { open_since: since };
        }
        Ok(Admission { breaker: Some(self.clone()), is_probe: matches!(state, State::Probing { .. }) })
    }

    pub fn would_hold(&self) -> bool {
        let (limits, state) = &*self.inner.lock();
        state.wait(limits).is_some()
    }

    pub fn state(&self) -> &'static str {
        let (limits, state) = &*self.inner.lock();
        match state {
            State::Closed { .. } => "closed",
            State::Open { .. } if state.wait(limits).is_some() => "open",
            _ => "half-open",
        }
    }

    fn record(&self, is_probe: bool, healthy: bool) {
        let (limits, state) = &mut *self.inner.lock();
        *state = match (*state, healthy) {
            (State::Closed { .. }, true) => State::Closed { failures: 0 },
            (State::Closed { failures }, false) if failures + 1 < limits.failures.get() => {
                State::Closed { failures: failures + 1 }
            }
            (State::Closed { failures }, false) => {
                tracing::warn!(connector = %self.connector, failures = failures + 1, "the breaker opened");
                State::Open { since: Instant::now() }
            }
            _ if !is_probe => return,
            (_, true) => {
                tracing::info!(connector = %self.connector, "the breaker closed");
                State::Closed { failures: 0 }
            }
            (_, false) => State::Open { since: Instant::now() },
        };
    }
}

impl State {
    fn wait(&self, limits: &config::Breaker) -> Option<Duration> {
        match self {
            Self::Closed { .. } => None,
            Self::Open { since } => limits.cooldown.0.checked_sub(since.elapsed()).filter(|left| !left.is_zero()),
            Self::Probing { .. } => Some(PROBE_WAIT),
        }
    }
}

/// Leave to make one call. If it is dropped unreported, another call may be the probe.
#[derive(Default)]
pub struct Admission {
    breaker: Option<Arc<Breaker>>,
    is_probe: bool,
}

impl Admission {
    pub fn report(mut self, healthy: bool) {
        if let Some(breaker) = self.breaker.take() {
            breaker.record(self.is_probe, healthy);
        }
    }

    pub(super) fn is_probe(&self) -> bool {
        self.is_probe
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        let Some(breaker) = self.breaker.as_ref().filter(|_| self.is_probe) else { return };
        let (_, state) = &mut *breaker.inner.lock();
        if let State::Probing { open_since } = *state {
            *state = State::Open { since: open_since };
        }
    }
}
