//! What an attempt's outcome does to its item. This is the whole retry policy, and it does no I/O.

use std::time::Duration;

use raincheck_common::item::{Reason, Verdict};

use super::cause::cause_of;
use super::item::{Entry, Item, Progress};
use super::mask::Sent;
use crate::config::{Backoff, Keep, OnUnknown, Processor};
use crate::model::{Ending, Millis, Outcome, millis};
use crate::store::{Order, Phase, State};

/// An item whose attempts this many crashes in a row have cut off is a suspect. Each node runs one suspect at a time, and
/// stores the fact that it has begun. So a further crash counts only against that one.
pub const CRASHES_TO_SUSPECT: u32 = 2;
/// An innocent suspect may meet two more crashes, while the guilty item is not yet a suspect itself.
pub const CRASHES_TO_BREAK: u32 = CRASHES_TO_SUSPECT + 3;

impl Progress {
    pub fn is_suspect(&self) -> bool {
        self.crashes >= CRASHES_TO_SUSPECT
    }
}

/// Why nobody will end an attempt that the store has as running.
#[derive(Clone, Debug)]
pub enum Loss {
    /// Its node has died, or has lost its lease. The node's name may be unknown.
    Crash { node: Option<String> },
    /// The daemon had to stop for a fault of its store, which no item can have caused.
    Halt,
    /// This node ended it, and the store has forgotten that.
    Failover,
}

/// What follows a failure that could be retried.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retries {
    AsConfigured,
    /// The item breaks, whatever its processor allows.
    None,
}

pub struct Moment<'a> {
    pub node: &'a str,
    pub now: Millis,
    /// From -1 to 1.
    pub jitter: f64,
}

/// Moves an item to the state that follows its attempt, and adds the outcome to its progress.
pub fn after_attempt(item: &mut Item, outcome: Outcome, policy: &Processor, retries: Retries, at: &Moment<'_>) {
    let (Item { state, progress, .. }, Outcome { ending, mut reply, error, journal, credentials }) = (item, outcome);
    let started_at = state.claimant.map_or(at.now, |claimant| claimant.claimed_at);
    state.make_claimable();
    progress.journal = Some(journal).filter(|journal| !journal.is_empty());
    let verdict = ending.verdict();
    let (fatal, after) = match ending {
        Ending::Held { .. } => {
            (state.attempts, state.wait) = (state.attempts.saturating_sub(1), Some(0));
            return;
        }
        Ending::Success => (None, None),
        Ending::Retry { after, .. } => (None, after),
        Ending::Rejected => (Some(Reason::Rejected), None),
        Ending::Unknown { .. } => ((policy.on_unknown == OnUnknown::Break).then_some(Reason::Unknown), None),
    };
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
    let is_last = retries == Retries::None || spent >= policy.max_attempts.get();
    state.reason = fatal.or((verdict != Verdict::Success && is_last).then_some(Reason::Exhausted));
    if verdict == Verdict::Success {
        progress.credentials.clear();
        state.order = state.order.map(|order| Order { place: None, ..order });
        end(state, Phase::Succeeded, policy, at.now);
    } else if state.reason.is_some() {
        end(state, Phase::Broken, policy, at.now);
    } else {
        state.set_due(at.now, millis(delay(policy.backoff, spent, after, at.jitter)));
    }
}

/// As [`after_attempt`], for an attempt that nobody will end. The backend is not at fault, so there is no backoff.
pub fn after_loss(item: &mut Item, loss: &Loss, policy: &Processor, at: &Moment<'_>) {
    let (progress, due) = (&item.progress, item.state.at);
    if progress.is_suspect() && progress.begun_alone != Some(item.state.fence) {
        item.state = item.state.unclaimed();
        return;
    }
    let crashes = progress.crashes + u32::from(matches!(loss, Loss::Crash { .. }));
    let (error, retries) = match loss {
        _ if crashes >= CRASHES_TO_BREAK => ("the daemon crashed or hung each time that this item ran", Retries::None),
        Loss::Crash { .. } | Loss::Halt => ("the node stopped during the attempt", Retries::AsConfigured),
        Loss::Failover => ("the database lost the attempt's outcome", Retries::AsConfigured),
    };
    let node = if let Loss::Crash { node: Some(node) } = loss { node } else { at.node };
    let outcome =
        Outcome::failed(Ending::Unknown { timed_out: false }, error, progress.journal.clone().unwrap_or_default());
    after_attempt(item, outcome, policy, retries, &Moment { node, ..*at });
    item.progress.crashes = crashes;
    if item.state.phase.is_claimable() {
        (item.state.at, item.state.wait) = (due, Some(0));
    }
}

pub fn end(state: &mut State, phase: Phase, policy: &Processor, now: Millis) {
    (state.phase, state.at, state.lane.waits_for) = (phase, now, None);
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
    use crate::model::{ItemId, Lane, Target};
    use crate::store::Header;

    fn after(ending: Ending, attempts: u32, forgiven: u32, policy: &Processor) -> (Phase, Option<Reason>, u32, usize) {
        let state =
            State { phase: Phase::Running, attempts, ..State::new(1, Lane::new("q".into(), Target("s".into())), 0) };
        let header = Header { id: ItemId { seq: 1, secret: [0; _] }, created_at: 0, dedupe: None, order_key: None };
        let progress = Progress { forgiven, ..Progress::default() };
        let mut item = Item { header, state, request: Default::default(), facts: Default::default(), progress };
        let outcome = Outcome { error: None, ..Outcome::failed(ending, "", Default::default()) };
        after_attempt(&mut item, outcome, policy, Retries::AsConfigured, &Moment { node: "a", now: 5, jitter: 0.0 });
        (item.state.phase, item.state.reason, item.state.attempts, item.progress.history.len())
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
        let held = Ending::Held { wait: Duration::ZERO };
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
