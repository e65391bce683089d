//! From requests and outcomes to the writes that record them.

use std::time::Duration;

use http::Method;

use super::document::{Audience, status_document};
use super::transition::{Moment, after_attempt};
use super::{CallerKey, Facts, Mask, Progress, Queue, Unpacked, cause_of, crashes};
use crate::config::{Config, OnUnknown, Plan, Processor};
use crate::expr::Scope;
use crate::model::{
    Digest, Ending, ItemId, Lane, Message, Millis, Name, Outcome, QueuedCall, Request, TargetKind, digest, millis,
};
use crate::store::{Finish, Header, Item, Order, Phase, State, Write};

pub const MAX_KEY_BYTES: usize = 1024;
/// How long an item that is not to be kept stays for someone who is waiting for its result.
const LINGER: Millis = 5000;

#[derive(Clone, Debug, Default)]
pub struct Keys {
    pub order: Option<String>,
    pub dedupe: Option<Digest>,
}

pub(super) fn chain_of(scope: &str, key: &str) -> i64 {
    u128::from_be_bytes(digest([scope.as_bytes(), key.as_bytes()])) as i64
}

/// Why nobody will end an attempt that the store has as running.
#[derive(Clone, Debug)]
pub enum Loss {
    /// Its node has died, or lost its lease. The name may be unknown.
    Crash { node: Option<String> },
    /// The daemon had to stop for a fault of its store, which no item can have caused.
    Halt,
    /// This node ended it, and the store has forgotten that.
    Failover,
}

/// An item in hand, whether or not it has been stored.
#[derive(Debug)]
pub struct Work {
    pub header: Header,
    pub state: State,
    pub content: Unpacked,
}

impl Work {
    /// Due at `now`.
    pub fn new(plan: &Plan, id: ItemId, queue: Name, request: Request, facts: Facts, keys: Keys, now: Millis) -> Self {
        // A service's key is its package's; a queued call's is its connector's.
        let scope = plan.package.as_deref().unwrap_or(&plan.target.0);
        let order = keys.order.as_ref().map(|key| Order { chain: chain_of(scope, key), place: None });
        let facts = Facts { break_on_unknown: plan.processor.on_unknown == OnUnknown::Break, ..facts };
        Self {
            header: Header { id, created_at: now, dedupe: keys.dedupe, order_key: keys.order },
            state: State { order, ..State::waiting(id.seq, Lane { queue, target: plan.target.clone() }, now) },
            content: Unpacked { request, facts, progress: Progress::default() },
        }
    }

    pub fn after(mut self, delay: Duration) -> Self {
        self.state.set_due(self.state.at, millis(delay));
        self
    }

    pub fn pack(&mut self) -> Item {
        let head = self.content.pack_head(&self.state.lane);
        let state = State { progress: self.content.progress.encode(), ..self.state.clone() };
        Item { header: self.header.clone(), state, head, body: self.content.request.message.body.clone() }
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope { attempt: self.state.attempts, ..Scope::new(&self.content.request, self.header.id) }
    }
}

impl Queue {
    /// Ends the attempt that a stored item is in. `plan` is absent if this node does not know the item's target.
    pub fn settle(&self, config: &Config, plan: Option<&Plan>, work: &mut Work, outcome: Outcome) -> Write {
        let before = work.state.clone();
        let calls = self.advance(config, plan, work, outcome);
        self.ended(before, work, calls)
    }

    /// As [`Self::settle`], for an attempt that nobody will end. The backend is not at fault, so there is no backoff.
    pub fn settle_orphan(&self, config: &Config, work: &mut Work, loss: &Loss) -> Write {
        let (before, progress) = (work.state.clone(), &work.content.progress);
        if !work.may_have_begun() {
            return Self::unclaimed(before);
        }
        let crashes = progress.crashes + u32::from(matches!(loss, Loss::Crash { .. }));
        let is_guilty = crashes >= crashes::TO_BREAK;
        let error = match loss {
            _ if is_guilty => "the daemon crashed or hung each time that this item ran",
            Loss::Crash { .. } | Loss::Halt => "the node stopped during the attempt",
            Loss::Failover => "the database lost the attempt's outcome",
        };
        let checkpoint = progress.checkpoint.clone().unwrap_or_default();
        let outcome = Outcome::failed(Ending::Unknown { timed_out: false }, error, checkpoint);
        work.content.facts.last_try = is_guilty;
        let calls = self.advance(config, config.plans.get(&before.lane.target).map(|plan| &**plan), work, outcome);
        work.content.progress.crashes = crashes;
        if work.state.phase == Phase::Waiting {
            (work.state.at, work.state.wait) = (before.at, Some(0));
        }
        if let (Some(entry), Loss::Crash { node: Some(node) }) = (work.content.progress.history.last_mut(), loss) {
            node.clone_into(&mut entry.node);
        }
        self.ended(before, work, calls)
    }

    fn ended(&self, before: State, work: &mut Work, calls: Vec<Item>) -> Write {
        let after = self.kept(work).then(|| State { progress: work.content.progress.encode(), ..work.state.clone() });
        Write { finish: Some(Finish { before, after }), calls, ..Write::default() }
    }

    /// Stores a request whose first try, begun at `started_at`, was made before it was stored.
    pub fn store_tried(
        &self,
        config: &Config,
        plan: &Plan,
        work: &mut Work,
        started_at: Millis,
        outcome: Outcome,
    ) -> Write {
        work.state.runner = Some((self.store.run, started_at));
        work.content.note_credentials();
        let calls = self.advance(config, Some(plan), work, outcome);
        Write { item: self.kept(work).then(|| work.pack()), calls, ..Write::default() }
    }

    /// Puts back an item whose attempt never began.
    pub(super) fn unclaimed(before: State) -> Write {
        let after = State {
            phase: Phase::Waiting,
            runner: None,
            wait: Some(0),
            attempts: before.attempts.saturating_sub(1),
            ..before.clone()
        };
        Write { finish: Some(Finish { before, after: Some(after) }), ..Write::default() }
    }

    /// Breaks an item whose attempt cannot be ended in the usual way. All else about it is left as it was.
    pub fn broken(&self, before: State, error: &str) -> Write {
        let after = before.broken(self.now(), error, cause_of(error));
        Write { finish: Some(Finish { before, after: Some(after) }), ..Write::default() }
    }

    /// The items for the calls that an activity queued. They may be looked up by whoever may look up its request.
    pub fn queued_calls(&self, config: &Config, facts: &Facts, calls: Vec<QueuedCall>) -> Vec<Item> {
        let item = |call: QueuedCall| {
            let caller_key = call.key_seed.map(|seed| CallerKey { seed, passed_to: Vec::new() });
            let facts = Facts { package: facts.package.clone(), owner: facts.owner, caller_key, ..Facts::default() };
            let keys = Keys { order: call.order_key, dedupe: None };
            // Its step is among those finished, whose connectors a checkpoint's fingerprint vouches for.
            let plan = config.plan(TargetKind::Connector, &call.connector)?;
            Some(Work::new(plan, call.id, call.queue, call.request, facts, keys, self.now()).after(call.delay).pack())
        };
        calls.into_iter().filter_map(item).collect()
    }

    /// Moves the work to its next state, and gives the calls that are to be stored with that.
    fn advance(&self, config: &Config, plan: Option<&Plan>, work: &mut Work, mut outcome: Outcome) -> Vec<Item> {
        let Work { header, state, content: Unpacked { facts, progress, .. } } = work;
        let mut calls = Vec::new();
        if outcome.ending == Ending::Success {
            calls = self.queued_calls(config, facts, std::mem::take(&mut outcome.checkpoint.calls));
            outcome.checkpoint.result = None;
            // Only a response row can still read the clipboard.
            if plan.and_then(|plan| plan.service.as_ref()).is_none_or(|service| service.response.is_empty()) {
                outcome.checkpoint = Default::default();
            }
        }
        let stand_in;
        let policy = match plan {
            Some(plan) if facts.last_try => {
                stand_in = Processor { max_attempts: std::num::NonZeroU32::MIN, ..Processor::clone(&plan.processor) };
                &stand_in
            }
            Some(plan) => &*plan.processor,
            None => {
                let on_unknown = if facts.break_on_unknown { OnUnknown::Break } else { OnUnknown::Retry };
                stand_in = Processor { on_unknown, max_attempts: std::num::NonZeroU32::MAX, ..Processor::default() };
                &stand_in
            }
        };
        let moment = Moment { node: &self.node, now: self.now(), jitter: rand::random_range(-1.0..1.0) };
        *state = after_attempt(state, progress, outcome, policy, &moment);
        calls.extend(self.notification(config, policy, header, state, progress));
        calls
    }

    fn kept(&self, work: &mut Work) -> bool {
        let state = &mut work.state;
        if state.expires_at != Some(state.at) {
            return true;
        }
        state.expires_at = Some(state.at + LINGER);
        work.content.facts.awaited || self.watchers.is_watched(state.seq)
    }

    /// The call that tells of an item's end, if it has ended and its processor asks for one.
    pub(super) fn notification(
        &self,
        config: &Config,
        policy: &Processor,
        header: &Header,
        state: &State,
        progress: &Progress,
    ) -> Option<Item> {
        let connector = policy.notify.as_ref().filter(|_| !state.phase.is_pending() && !progress.quiet)?;
        let plan = config.plan(TargetKind::Connector, connector)?;
        let audience = Audience::Administrator(Mask::of(config, &state.lane.target));
        let document = serde_json::to_vec(&status_document(header, state, progress, audience)).ok()?;
        let request = Request {
            method: Method::POST,
            message: Message::typed("application/json", document),
            ..Request::default()
        };
        let id = self.store.mint();
        let queue = plan.queue_for(&Scope::new(&request, id)).unwrap_or(plan.last_queue()).clone();
        let mut work = Work::new(plan, id, queue, request, Facts::default(), Keys::default(), self.now());
        work.content.progress.quiet = true;
        Some(work.pack())
    }
}
