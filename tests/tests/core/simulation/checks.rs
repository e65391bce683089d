//! What must hold after every event, and at the end.

use std::collections::BTreeMap;

use raincheckd::model::Ending;
use raincheckd::queue::Item;
use raincheckd::store::{Batch, Claimant, Committed, Phase, Placed};

use super::world::World;

/// What callers and the backend have seen, which is the truth that the store is held to.
#[derive(Default)]
pub struct Ledger {
    /// The items that have a receipt, each with its ordering key and the turn in which its request was made.
    pub receipts: BTreeMap<i64, (Option<i64>, u64)>,
    pub requests: u64,
    /// The latest call for each item.
    calls: BTreeMap<i64, Call>,
    /// The items whose calls the backend has acted on.
    done: std::collections::BTreeSet<i64>,
}

struct Call {
    run: i64,
    chain: Option<i64>,
    /// `None` while it is in flight.
    ending: Option<Ending>,
    /// Its node has died or lost its lease since, so its ending may not have been stored.
    may_be_lost: bool,
    was_requeued: bool,
}

impl Ledger {
    pub fn node_has_gone(&mut self, run: i64) {
        self.calls.values_mut().filter(|call| call.run == run).for_each(|call| call.may_be_lost = true);
    }

    pub fn operator_has_changed(&mut self, seq: i64) {
        self.calls.entry(seq).and_modify(|call| call.was_requeued = true);
    }

    pub fn call_ended(&mut self, seq: i64, run: i64, ending: Ending, has_taken_effect: bool) {
        self.done.extend(has_taken_effect.then_some(seq));
        self.calls.get_mut(&seq).filter(|call| call.run == run).into_iter().for_each(|call| call.ending = Some(ending));
    }
}

impl World {
    pub fn check_receipt(&mut self, seq: i64, chain: Option<i64>, turn: u64) {
        self.require(self.store.items.contains_key(&seq), "a receipt was given for an item that is not stored");
        self.ledger.receipts.entry(seq).or_insert((chain, turn));
    }

    /// For a call that is being sent.
    pub fn check_call(&mut self, item: &Item, run: i64) {
        let (seq, chain) = (item.state.seq, item.state.order.map(|order| order.chain));
        let stored = &self.store.items[&seq].state;
        self.require(
            stored.claimant == item.state.claimant,
            format_args!("an item was sent as {:?}, which the store has as {stored:?}", item.state.claimant),
        );
        if let Some(last) = self.ledger.calls.get(&seq).filter(|last| !last.was_requeued) {
            let may_repeat = match last.ending {
                Some(Ending::Retry { .. }) => true,
                _ if item.facts.break_on_unknown => false,
                Some(Ending::Unknown { .. }) => true,
                _ => last.may_be_lost,
            };
            self.require(may_repeat, format_args!("item {seq} was sent again after {:?}", last.ending));
        }
        if chain.is_some() {
            let mut same_key = self.ledger.calls.values().filter(|call| call.chain == chain);
            self.require(
                same_key.all(|call| call.ending.is_some() || call.may_be_lost),
                "two items of a key are in flight",
            );
            // Requests to different nodes have no order between them until one has its receipt.
            let turn = self.ledger.receipts.get(&seq).map_or(0, |(_, turn)| *turn);
            let is_earlier =
                |(other, it): &(&i64, &(Option<i64>, u64))| it.0 == chain && it.1 < turn && *other % 256 == seq % 256;
            let mut earlier =
                self.ledger.receipts.iter().filter(is_earlier).map(|(seq, _)| &self.store.items[seq].state);
            let passed = earlier.find(|state| !state.phase.is_finished());
            self.require(passed.is_none(), format_args!("an item overtook an earlier one: {stored:?} and {passed:?}"));
        }
        self.ledger.calls.insert(seq, Call { run, chain, ending: None, may_be_lost: false, was_requeued: false });
    }

    /// For each write, who has its item claimed before the commit.
    pub fn claims_of(&self, batch: &Batch) -> Vec<Option<Claimant>> {
        let stored = batch.writes.iter().map(|write| self.store.items.get(&write.end.as_ref()?.before.seq));
        stored.map(|item| item?.state.claimant).collect()
    }

    pub fn check_commit(&self, batch: &Batch, before: &[Option<Claimant>], committed: &Committed) {
        for ((write, claimant), placed) in batch.writes.iter().zip(before).zip(&committed.placed) {
            let Some(end) = &write.end else { continue };
            let is_stale = *placed == Ok(Placed::Stale);
            self.require(is_stale || end.before.claimant == *claimant, "a late end replaced another attempt");
            let calls_are_stored = write.calls.iter().all(|call| self.store.items.contains_key(&call.state.seq));
            self.require(is_stale || calls_are_stored, "an end was stored without its calls");
        }
    }

    pub fn check_store(&self) {
        let (mut counts, mut firsts, mut keys) = (self.store.counts(), BTreeMap::new(), BTreeMap::new());
        for item in self.store.items.values() {
            let state = &item.state;
            let count = counts.get_mut(&state.lane).map(|count| &mut count.by_phase[state.phase as usize]);
            self.require(count.filter(|count| **count > 0).map(|count| *count -= 1).is_some(), "a count is too low");
            self.require(
                item.header.dedupe.is_none_or(|key| keys.insert(key, ()).is_none()),
                "two items have one idempotency key",
            );
            if let Some(order) = state.order.filter(|_| !state.phase.is_finished()) {
                let (first, unblocked) = firsts.entry(order.chain).or_insert((state, 0));
                *first = if order.place < first.order.unwrap().place { state } else { first };
                *unblocked += u32::from(state.phase != Phase::Blocked);
            }
        }
        self.require(counts.values().all(|count| count.total() == 0), "a count is too high");
        let is_sound = firsts.values().all(|(first, unblocked)| first.phase != Phase::Blocked && *unblocked == 1);
        self.require(is_sound, "a chain's first item is not the only one that is unblocked");
    }

    pub fn check_end(&self) {
        let pending = self.store.states().find(|state| state.phase.is_pending());
        self.require(pending.is_none(), format_args!("the faults have stopped, and work has not ended: {pending:?}"));
        self.require(self.nodes.iter().flatten().all(|node| node.is_idle()), "a node never became idle");
        self.require(self.ledger.receipts.keys().all(|seq| self.store.items.contains_key(seq)), "a receipt was lost");
        let mut succeeded = self.store.states().filter(|state| state.phase == Phase::Succeeded);
        self.require(
            succeeded.all(|state| self.ledger.done.contains(&state.seq)),
            "an item succeeded that was never done",
        );
    }
}
