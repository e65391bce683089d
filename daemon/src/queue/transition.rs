//! What an attempt's outcome does to its item. This is the whole retry policy, and it does no I/O.

use std::time::Duration;

use raincheck_common::item::{Reason, Verdict};

use super::cause::cause_of;
use super::{Entry, Progress, Sent};
use crate::config::{Backoff, Keep, OnUnknown, Processor};
use crate::model::{Ending, Millis, Outcome, millis};
use crate::store::{Order, Phase, State};

pub struct Moment<'a> {
    pub node: &'a str,
    pub now: Millis,
    /// From -1 to 1.
    pub jitter: f64,
}

/// The state that follows the attempt that `running` is in. The outcome is added to `progress`, which is not encoded.
pub fn after_attempt(
    running: &State,
    progress: &mut Progress,
    outcome: Outcome,
    policy: &Processor,
    at: &Moment<'_>,
) -> State {
    let Outcome { ending, mut reply, error, checkpoint, credentials } = outcome;
    let mut state = State { phase: Phase::Waiting, runner: None, ..running.clone() };
    progress.checkpoint = Some(checkpoint).filter(|checkpoint| !checkpoint.is_at_start());
    let verdict = ending.verdict();
    let (fatal, after) = match ending {
        Ending::Held { wait, whole_lane } => {
            state.attempts = state.attempts.saturating_sub(1);
            // If the whole lane waits, the item keeps its place at the front.
            if !whole_lane {
                state.set_due(at.now, millis(wait));
            }
            return state;
        }
        Ending::Success => (None, None),
        Ending::Retry { after, .. } => (None, after),
        Ending::Rejected => (Some(Reason::Rejected), None),
        Ending::Unknown { .. } => ((policy.on_unknown == OnUnknown::Break).then_some(Reason::Unknown), None),
    };
    let started_at = running.runner.map_or(at.now, |(_, started_at)| started_at);
    let duration_ms = (at.now - started_at).try_into().unwrap_or(0);
    let node = at.node.to_owned();
    progress.record(Entry {
        attempt: state.attempts,
        node,
        started_at,
        duration_ms,
        verdict,
        error: error.clone(),
        body: None,
    });
    let sent = Sent { request: &progress.credentials, connectors: &credentials };
    progress.echoes = reply.as_mut().map(|reply| sent.echoes(reply)).unwrap_or_default();
    (progress.result, progress.crashes) = (reply, 0);
    state.cause = error.as_deref().map(cause_of);
    state.failed_at = error.is_some().then_some(at.now);
    state.error = error;

    let spent = state.attempts.saturating_sub(progress.forgiven);
    state.reason =
        fatal.or((verdict != Verdict::Success && spent >= policy.max_attempts.get()).then_some(Reason::Exhausted));
    if verdict == Verdict::Success {
        progress.credentials.clear();
        state.order = state.order.map(|order| Order { place: None, ..order });
        end(&mut state, Phase::Succeeded, policy, at.now);
    } else if state.reason.is_some() {
        end(&mut state, Phase::Broken, policy, at.now);
    } else {
        state.set_due(at.now, millis(delay(policy.backoff, spent, after, at.jitter)));
    }
    state
}

pub fn end(state: &mut State, phase: Phase, policy: &Processor, now: Millis) {
    (state.phase, state.at) = (phase, now);
    state.expires_at = match if phase == Phase::Broken { policy.keep_broken } else { policy.keep_succeeded } {
        Keep::Always => None,
        Keep::Never => Some(now),
        Keep::For(span) => Some(now + millis(span)),
    };
}

/// Spread even at `max`, so that items that failed together do not come back together for ever.
fn delay(backoff: Backoff, spent: u32, retry_after: Option<Duration>, jitter: f64) -> Duration {
    let max = backoff.max.0.as_secs_f64();
    let grown = backoff.first.0.as_secs_f64() * backoff.factor.powf(f64::from(spent.saturating_sub(1)));
    let spread = grown.min(max) * (1.0 + jitter / 10.0);
    let within_max = if spread > max { 2.0 * max - spread } else { spread };
    Duration::from_secs_f64(within_max.max(retry_after.unwrap_or_default().as_secs_f64()).min(max))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Span;
    use crate::model::{Checkpoint, Lane, Target, TargetKind};

    fn after(ending: Ending, attempts: u32, forgiven: u32, policy: &Processor) -> (Phase, Option<Reason>, u32, usize) {
        let lane = Lane { queue: "q".into(), target: Target::new(TargetKind::Service, "s") };
        let running = State { phase: Phase::Running, attempts, ..State::waiting(1, lane, 0) };
        let mut progress = Progress { forgiven, ..Progress::default() };
        let outcome = Outcome { error: None, ..Outcome::failed(ending, "", Checkpoint::default()) };
        let state = after_attempt(&running, &mut progress, outcome, policy, &Moment { node: "a", now: 5, jitter: 0.0 });
        (state.phase, state.reason, state.attempts, progress.history.len())
    }

    #[test]
    fn each_ending_leads_to_its_state() {
        let usual = Processor::default();
        let careful = Processor { on_unknown: OnUnknown::Break, ..Processor::default() };
        let (retry, unknown) = (Ending::Retry { asked: false, after: None }, Ending::Unknown { timed_out: true });
        assert_eq!(after(Ending::Success, 20, 0, &usual), (Phase::Succeeded, None, 20, 1));
        assert_eq!(after(retry, 19, 0, &careful), (Phase::Waiting, None, 19, 1));
        assert_eq!(after(retry, 20, 0, &usual), (Phase::Broken, Some(Reason::Exhausted), 20, 1));
        assert_eq!(after(retry, 21, 20, &usual), (Phase::Waiting, None, 21, 1));
        assert_eq!(after(Ending::Rejected, 1, 0, &usual), (Phase::Broken, Some(Reason::Rejected), 1, 1));
        assert_eq!(after(unknown, 1, 0, &usual), (Phase::Waiting, None, 1, 1));
        assert_eq!(after(unknown, 1, 0, &careful), (Phase::Broken, Some(Reason::Unknown), 1, 1));
        let held = Ending::Held { wait: Duration::ZERO, whole_lane: true };
        assert_eq!(after(held, 20, 0, &usual), (Phase::Waiting, None, 19, 0));
    }

    proptest::proptest! {
        #[test]
        fn a_delay_is_near_its_backoff_and_never_past_the_most(spent in 1u32..5000, asked in 0u64..200, jitter in -1.0..1.0) {
            let backoff = Backoff { first: Span::seconds(1), factor: 2.0, max: Span::seconds(100) };
            let delay = delay(backoff, spent, Some(Duration::from_secs(asked)), jitter).as_secs_f64();
            let plain = 2f64.powi(spent as i32 - 1).min(100.0);
            assert!(delay <= 100.0 && delay >= asked.min(100) as f64 && delay >= plain * 0.899);
            assert!(delay <= (plain * 1.101).max(asked as f64));
        }
    }
}
