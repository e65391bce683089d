//! The circuit breaker.
//!
//! Closed, it counts failures in a row. Open, it holds every call for the cooldown, and then lets one through as a
//! probe. Only the probe can close it or open it again: a call that was admitted earlier tells nothing new.

use std::time::{Duration, Instant};

use crate::config;
use crate::model::Failure;

/// How long other calls are held at a time while the probe is out.
pub const PROBE_WAIT: Duration = Duration::from_millis(250);

pub struct Breaker {
    limits: config::Breaker,
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    Closed { failures: u32 },
    Open { since: Instant },
    Probing { open_since: Instant },
}

/// The state that operators see.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BreakerState {
    Closed,
    Open,
    HalfOpen,
}

impl BreakerState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half-open",
        }
    }
}

impl Breaker {
    pub fn new(limits: config::Breaker, previous: Option<Self>) -> Self {
        Self { limits, phase: previous.map_or(Phase::Closed { failures: 0 }, |previous| previous.phase) }
    }

    /// Returns how long a call would be held, if it would be.
    pub fn wait(&self, now: Instant) -> Option<Duration> {
        match self.phase {
            Phase::Closed { .. } => None,
            Phase::Open { since } => self.limits.cooldown.0.checked_sub(now - since).filter(|left| !left.is_zero()),
            Phase::Probing { .. } => Some(PROBE_WAIT),
        }
    }

    pub fn require_passable(&self, now: Instant) -> Result<(), Failure> {
        self.wait(now).map_or(Ok(()), |wait| Err(Failure::Held { wait, why: "the breaker is open" }))
    }

    pub fn state(&self, now: Instant) -> BreakerState {
        match self.phase {
            Phase::Closed { .. } => BreakerState::Closed,
            Phase::Open { .. } if self.wait(now).is_some() => BreakerState::Open,
            _ => BreakerState::HalfOpen,
        }
    }

    /// Returns whether the call is the probe.
    pub fn begin_call(&mut self) -> bool {
        let Phase::Open { since } = self.phase else { return false };
        self.phase = Phase::Probing { open_since: since };
        true
    }

    pub fn abandon_probe(&mut self) {
        if let Phase::Probing { open_since } = self.phase {
            self.phase = Phase::Open { since: open_since };
        }
    }

    pub fn end_call(&mut self, connector: &str, is_probe: bool, is_healthy: bool, now: Instant) {
        self.phase = match (self.phase, is_healthy) {
            (Phase::Closed { .. }, true) => Phase::Closed { failures: 0 },
            (Phase::Closed { failures }, false) if failures + 1 < self.limits.failures.get() => {
                Phase::Closed { failures: failures + 1 }
            }
            (Phase::Closed { failures }, false) => {
                tracing::warn!(%connector, failures = failures + 1, "the breaker opened");
                Phase::Open { since: now }
            }
            _ if !is_probe => return,
            (_, true) => {
                tracing::info!(%connector, "the breaker closed");
                Phase::Closed { failures: 0 }
            }
            (_, false) => Phase::Open { since: now },
        };
    }
}
