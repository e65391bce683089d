//! From the outcome of an attempt to the write that records it, with the calls that it has queued and its notification.

use std::num::NonZeroU32;

use http::Method;

use super::Queue;
use super::cause::cause_of;
use super::document::{Audience, status_document};
use super::item::{CallerKey, Facts, Item, Keys, Progress};
use super::mask::Mask;
use super::transition::{Loss, Moment, Retries, after_attempt, after_loss};
use crate::config::{Config, OnUnknown, Plan, Processor};
use crate::model::{Ending, Message, Millis, Outcome, QueuedCall, Request, TargetKind};
use crate::store::{Claimant, Header, Phase, State, StoredItem, Write};

/// How long an item that is not to be kept stays for someone who is waiting for its result.
const LINGER: Millis = 5000;

impl Queue {
    /// Moves an item to its next state. The write ends its attempt or, if it was tried before it was stored, stores it.
    pub fn settle(
        &self,
        config: &Config,
        plan: &Plan,
        item: &mut Item,
        mut outcome: Outcome,
        retries: Retries,
    ) -> Write {
        let before = (item.state.phase == Phase::Running).then(|| item.state.clone());
        if before.is_none() {
            item.state.claimant = Some(Claimant { run: self.store.run, claimed_at: item.header.created_at });
            item.note_credentials();
        }
        let mut calls = Vec::new();
        if outcome.ending == Ending::Success {
            calls = self.queued_calls(config, &item.facts, std::mem::take(&mut outcome.journal.calls));
            outcome.journal.result = None;
            // Only a response row can still read the clipboard.
            if plan.service.as_ref().is_none_or(|service| service.response.is_empty()) {
                outcome.journal = Default::default();
            }
        }
        after_attempt(item, outcome, &plan.processor, retries, &self.moment());
        item.choose_lane(plan);
        self.write_for(config, &plan.processor, before, item, calls)
    }

    /// As [`Self::settle`], for an attempt that nobody will end. This node may not know the item's target.
    pub fn settle_lost(&self, config: &Config, item: &mut Item, loss: &Loss) -> Write {
        let on_unknown = if item.facts.break_on_unknown { OnUnknown::Break } else { OnUnknown::Retry };
        let stand_in = Processor { on_unknown, max_attempts: NonZeroU32::MAX, ..Processor::default() };
        let policy = config.plans.get(&item.state.lane.target).map_or(&stand_in, |plan| &plan.processor);
        let before = item.state.clone();
        after_loss(item, loss, policy, &self.moment());
        self.write_for(config, policy, Some(before), item, Vec::new())
    }

    /// Breaks an item whose attempt cannot be ended in the usual way. All else about it is left as it was.
    pub fn broken(&self, before: State, error: &str) -> Write {
        let after = before.broken(self.now(), error, cause_of(error));
        Write::end(before, Some(after))
    }

    /// Returns the items for the calls that an activity queued. Whoever may look up its request may look them up.
    pub fn queued_calls(&self, config: &Config, facts: &Facts, calls: Vec<QueuedCall>) -> Vec<StoredItem> {
        let item = |call: QueuedCall| {
            let caller_key = call.key_seed.map(|seed| CallerKey { seed, passed_to: Vec::new() });
            let facts = Facts { package: facts.package.clone(), owner: facts.owner, caller_key, ..Facts::default() };
            let keys = Keys { order: call.order_key, dedupe: None };
            // Its step is in the journal, which has been checked against the configuration, so its connector exists.
            let plan = config.plan(TargetKind::Connector, &call.connector)?;
            Some(Item::new(plan, call.id, call.queue, call.request, facts, keys, self.now()).after(call.delay).encode())
        };
        calls.into_iter().filter_map(item).collect()
    }

    fn moment(&self) -> Moment<'_> {
        Moment { node: &self.node, now: self.now(), jitter: rand::random_range(-1.0..1.0) }
    }

    fn write_for(
        &self,
        config: &Config,
        policy: &Processor,
        before: Option<State>,
        item: &mut Item,
        mut calls: Vec<StoredItem>,
    ) -> Write {
        calls.extend(self.notification(config, policy, &item.header, &item.state, &item.progress));
        let (state, mut is_kept) = (&mut item.state, true);
        if state.expires_at == Some(state.at) {
            state.expires_at = Some(state.at + LINGER);
            is_kept = item.facts.awaited || self.watchers.is_watched(state.seq);
        }
        match before {
            Some(before) => Write { calls, ..Write::end(before, is_kept.then(|| item.encode_state())) },
            None => Write { calls, item: is_kept.then(|| item.encode()), ..Write::default() },
        }
    }

    /// Returns the call that tells of an item's end, if it has ended and its processor asks for one.
    pub(super) fn notification(
        &self,
        config: &Config,
        policy: &Processor,
        header: &Header,
        state: &State,
        progress: &Progress,
    ) -> Option<StoredItem> {
        let connector = policy.notify.as_ref().filter(|_| !state.phase.is_pending() && !progress.quiet)?;
        let plan = config.plan(TargetKind::Connector, connector)?;
        let audience = Audience::Administrator(Mask::of(config, &state.lane.target));
        let document = serde_json::to_vec(&status_document(header, state, progress, audience)).ok()?;
        let message = Message::typed("application/json", document);
        let request = Request { method: Method::POST, message, ..Request::default() };
        let mut item = Item::internal(plan, self.store.mint(), request, self.now());
        item.progress.quiet = true;
        Some(item.encode())
    }
}
