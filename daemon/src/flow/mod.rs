//! Flow control for one connector: whether a call may go, and when. It takes the time as an input, and does no I/O.
//!
//! Every call asks the gate just before it is sent. The scheduler also asks for its outlook, so that it does not claim
//! items which the gate would hold.

mod breaker;

use std::sync::Arc;
use std::time::{Duration, Instant};

use breaker::Breaker;
pub use breaker::BreakerState;
use parking_lot::Mutex;

use crate::config;
use crate::model::{Failure, Name};

/// Timers fire up to a millisecond or two late. A caller that late still gets the turn that it slept for, or a high
/// rate could never be reached.
const TIMER_SLACK: Duration = Duration::from_millis(2);
/// Queued items are started only while a new call would wait no longer than this. The rest is left for live callers.
const QUEUED_WAIT: Duration = Duration::from_millis(100);

pub struct Gate {
    connector: Name,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The time between two calls from the whole cluster.
    interval: Option<Duration>,
    other_nodes: u32,
    /// The latest turn given out, and not the next, so that a new rate applies at once.
    latest_turn: Option<Instant>,
    breaker: Option<Breaker>,
}

/// What the scheduler may expect of a gate.
pub struct Outlook {
    pub closed_until: Option<Instant>,
    /// The time that should pass between two items that it starts.
    pub interval: Option<Duration>,
}

impl State {
    fn interval(&self) -> Option<Duration> {
        self.interval.map(|interval| interval * (self.other_nodes + 1))
    }

    fn next_turn(&self, now: Instant) -> Option<Instant> {
        Some(self.latest_turn? + self.interval()?).map(|turn| turn.max(now - TIMER_SLACK))
    }
}

impl Gate {
    pub fn new(connector: &Name) -> Arc<Self> {
        Arc::new(Self { connector: connector.clone(), state: Mutex::default() })
    }

    /// The breaker's state and the latest turn are kept.
    pub fn configure(&self, interval: Option<Duration>, limits: Option<config::Breaker>) {
        let state = &mut *self.state.lock();
        (state.interval, state.breaker) = (interval, limits.map(|limits| Breaker::new(limits, state.breaker.take())));
    }

    pub fn share_with(&self, other_nodes: u32) {
        self.state.lock().other_nodes = other_nodes;
    }

    /// Gives a call its turn, unless that is further off than `patience`. A call that is held uses up no turn.
    pub fn admit(self: &Arc<Self>, patience: Duration, now: Instant) -> Result<Admission, Failure> {
        let state = &mut *self.state.lock();
        state.breaker.iter().try_for_each(|breaker| breaker.require_passable(now))?;
        let turn = state.next_turn(now).unwrap_or(now);
        let wait = turn.saturating_duration_since(now);
        if wait > patience {
            return Err(Failure::Held { wait, why: "the rate limit is reached" });
        }
        state.latest_turn = Some(turn);
        let is_probe = state.breaker.as_mut().is_some_and(Breaker::begin_call);
        Ok(Admission { gate: self.clone(), turn, is_probe })
    }

    pub fn outlook(&self, now: Instant) -> Outlook {
        let state = self.state.lock();
        let by_rate = state.next_turn(now).filter(|turn| *turn > now + QUEUED_WAIT).map(|turn| turn - QUEUED_WAIT);
        let by_breaker = state.breaker.as_ref().and_then(|breaker| breaker.wait(now)).map(|wait| now + wait);
        let is_probing = state.breaker.as_ref().is_some_and(|breaker| breaker.state(now) != BreakerState::Closed);
        Outlook {
            closed_until: by_rate.max(by_breaker),
            interval: state.interval().max(is_probing.then_some(breaker::PROBE_WAIT)),
        }
    }

    pub fn breaker(&self, now: Instant) -> Option<BreakerState> {
        self.state.lock().breaker.as_ref().map(|breaker| breaker.state(now))
    }
}

/// Permission to make one call. If a probe's is dropped with no report, another call may be the probe.
pub struct Admission {
    gate: Arc<Gate>,
    /// The call must not be sent before this.
    pub turn: Instant,
    is_probe: bool,
}

impl Admission {
    /// For a call that has waited for its turn. The breaker may have opened meanwhile.
    pub fn confirm(&self, now: Instant) -> Result<(), Failure> {
        self.gate.state.lock().breaker.iter().filter(|_| !self.is_probe).try_for_each(|it| it.require_passable(now))
    }

    pub fn report(mut self, is_healthy: bool, now: Instant) {
        if let Some(breaker) = &mut self.gate.state.lock().breaker {
            breaker.end_call(&self.gate.connector, std::mem::take(&mut self.is_probe), is_healthy, now);
        }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        if self.is_probe {
            self.gate.state.lock().breaker.iter_mut().for_each(Breaker::abandon_probe);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn held_for(gate: &Arc<Gate>, now: Instant) -> Option<Duration> {
        if let Err(Failure::Held { wait, .. }) = gate.admit(Duration::ZERO, now) { Some(wait) } else { None }
    }

    #[test]
    fn turns_are_evenly_spaced_and_shared_among_nodes() {
        let (gate, now) = (Gate::new(&"c".into()), Instant::now());
        gate.configure(Some(SECOND / 10), None);
        gate.share_with(1);
        (0..4).for_each(|turn| assert_eq!(gate.admit(SECOND, now).unwrap().turn - now, turn * SECOND / 5));
        assert_eq!(gate.outlook(now).closed_until, Some(now + 4 * SECOND / 5 - QUEUED_WAIT));
    }

    #[test]
    fn a_held_call_takes_no_turn_and_a_pause_earns_no_burst() {
        let (gate, now) = (Gate::new(&"c".into()), Instant::now());
        gate.configure(Some(SECOND), None);
        assert_eq!([(); 3].map(|()| held_for(&gate, now)), [None, Some(SECOND), Some(SECOND)]);
        assert_eq!(held_for(&gate, now + 60 * SECOND), None);
        gate.configure(Some(SECOND / 10), None);
        assert!(held_for(&gate, now + 60 * SECOND).is_some_and(|wait| wait <= SECOND / 10));
    }

    #[test]
    fn only_one_probe_decides_whether_the_breaker_closes() {
        use BreakerState::{Closed, HalfOpen, Open};
        let (gate, mut now) = (Gate::new(&"c".into()), Instant::now());
        let limits = toml::from_str("failures = 2\ncooldown = '10s'").ok();
        gate.configure(None, limits);
        let late = gate.admit(SECOND, now).unwrap();
        for (is_healthy, state) in [(false, Closed), (true, Closed), (false, Closed), (false, Open)] {
            gate.admit(SECOND, now).unwrap().report(is_healthy, now);
            assert_eq!(gate.breaker(now), Some(state));
        }
        late.report(true, now);
        gate.configure(None, limits);
        assert_eq!(held_for(&gate, now), Some(10 * SECOND));
        for (is_healthy, state) in [(false, Open), (true, Closed)] {
            now += 10 * SECOND;
            drop(gate.admit(SECOND, now).unwrap());
            assert_eq!(gate.outlook(now).closed_until, None);
            let probe = gate.admit(SECOND, now).unwrap();
            assert_eq!((gate.breaker(now), held_for(&gate, now).is_some()), (Some(HalfOpen), true));
            probe.report(is_healthy, now);
            assert_eq!(gate.breaker(now), Some(state));
        }
    }
}
