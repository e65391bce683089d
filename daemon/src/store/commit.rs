//! The commit that does the main job. It ends attempts, stores new items and claims due ones, all under one fsync.
//!
//! It reads what it must, then decides, and then writes once. A batch with no keys and no queued calls reads nothing.

use std::collections::{HashMap, HashSet};

use super::chains::Chains;
use super::{
    Change, Changes, Claim, ClaimResult, Claimant, Effects, Error, Patience, Phase, Result, State, StoredItem,
    Transaction,
};
use crate::model::Digest;

/// Changes that are made together or not at all.
#[derive(Clone, Debug, Default)]
pub struct Write {
    pub end: Option<End>,
    /// A request to store.
    pub item: Option<StoredItem>,
    pub admission: Admission,
    /// Calls that an attempt has queued.
    pub calls: Vec<StoredItem>,
}

/// The end of an attempt.
#[derive(Clone, Debug)]
pub struct End {
    /// The item's state as it was claimed.
    pub before: State,
    /// `None` deletes the item.
    pub after: Option<State>,
}

/// What is done with a write's new item, unless it is a duplicate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Admission {
    #[default]
    Wait,
    /// Its first attempt starts in this commit, unless its ordering key blocks it.
    Start,
    /// Its queue has no room.
    Refuse,
}

/// What became of a write.
#[derive(Clone, Debug, PartialEq)]
pub enum Placed {
    /// The write had no new item, and it is stored.
    Done,
    /// The new item is stored, in this state.
    Stored(Box<State>),
    /// Nothing was stored, because this item already has the idempotency key.
    Duplicate(i64),
    /// Nothing was stored, because the item's queue has no room.
    Full,
    /// Nothing was stored, because the attempt has already been ended or taken over.
    Stale,
}

pub struct Batch {
    pub writes: Vec<Box<Write>>,
    pub claims: Vec<Claim>,
    pub claimant: Claimant,
}

#[derive(Debug)]
pub struct Committed {
    /// One for each write.
    pub placed: Vec<Result<Placed>>,
    /// One for each claim.
    pub claimed: Vec<ClaimResult>,
    pub effects: Effects,
}

impl Write {
    pub fn new_item(item: StoredItem) -> Self {
        Self { item: Some(item), ..Self::default() }
    }

    pub fn end(before: State, after: Option<State>) -> Self {
        Self { end: Some(End { before, after }), ..Self::default() }
    }

    /// Puts back a claimed item whose attempt never began.
    pub fn unclaim(before: State) -> Self {
        let after = before.unclaimed();
        Self::end(before, Some(after))
    }

    pub fn size(&self) -> usize {
        let ended = self.end.iter().flat_map(|end| &end.after).map(State::progress_bytes);
        self.items().map(|item| item.head.len() + item.size).chain(ended).sum()
    }

    /// Whether it has an ordering or an idempotency key, whose lock another node may be holding.
    pub fn needs_locks(&self) -> bool {
        self.locks().next().is_some()
    }

    fn locks(&self) -> impl Iterator<Item = i64> {
        let states = self.items().map(|item| &item.state).chain(self.end.iter().map(|end| &end.before));
        let keys = self.items().filter_map(|item| item.header.dedupe).map(|digest| u128::from_be_bytes(digest) as i64);
        states.filter_map(|state| Some(state.order?.chain)).chain(keys)
    }

    fn items(&self) -> impl Iterator<Item = &StoredItem> {
        self.item.iter().chain(&self.calls)
    }
}

impl End {
    fn leaves_its_chain(&self) -> bool {
        self.before.order.is_some() && self.after.as_ref().is_none_or(|after| after.phase.is_finished())
    }
}

/// If there is a `refusal`, each write that would add work fails with it. One write that the database refuses fails the
/// whole batch, with an error that [is about one row](Error::is_about_one_row).
pub async fn commit(mut tx: impl Transaction, batch: &Batch, refusal: Option<Error>) -> Result<Committed> {
    let writes = || batch.writes.iter().map(|write| &**write);
    let items = || writes().flat_map(Write::items);
    tx.lock_keys(&writes().flat_map(Write::locks).collect::<Vec<_>>(), Patience::Short).await?;
    let live = live_attempts(&mut tx, batch).await?;
    let keys = tx.find_keys(&items().filter_map(|item| item.header.dedupe).collect::<Vec<_>>()).await?;
    let leaving = writes().flat_map(|write| &write.end).filter(|end| end.leaves_its_chain()).map(|end| &end.before);
    let chains = Chains::read(&mut tx, items().map(|item| &item.state).chain(leaving)).await?;

    let mut decisions = Decisions { live, keys, chains, refusal, claimant: batch.claimant, calls: Vec::new() };
    // Ends come first, so that a new item need not wait behind one that is leaving its chain.
    let is_stale: Vec<_> = writes().map(|write| write.end.as_ref().is_some_and(|end| !decisions.end(end))).collect();
    let place = |(write, is_stale)| if is_stale { Ok(Placed::Stale) } else { decisions.place(write) };
    let mut placed: Vec<_> = writes().zip(is_stale).map(place).collect();

    let mut changes = Changes { claims: &batch.claims, claimant: Some(batch.claimant), ..Changes::default() };
    // For each of the first changes, the position of the write whose end it is.
    let mut ends = Vec::new();
    for (nth, write) in writes().enumerate().filter(|(nth, _)| !matches!(placed[*nth], Ok(Placed::Stale))) {
        if let Some(End { before, after }) = &write.end {
            changes.states.push(Change { before: Some(before), after: after.as_ref() });
            ends.push(nth);
        }
    }
    let new = writes().zip(&placed).filter_map(|(write, placed)| match placed {
        Ok(Placed::Stored(state)) => Some((write.item.as_ref()?, &**state)),
        _ => None,
    });
    for (item, state) in new.chain(decisions.calls.iter().map(|(call, state)| (*call, state))) {
        changes.requests.push(item);
        changes.states.push(Change::add(state));
    }
    changes.states.extend(decisions.chains.unblocked());
    changes.must_be_durable = placed.iter().any(|placed| matches!(placed, Ok(Placed::Duplicate(_))));
    tx.clear_places_before(decisions.chains.overtaking()).await?;
    let written = tx.commit(&changes).await?;
    written.stale.iter().filter_map(|at| ends.get(*at)).for_each(|nth| placed[*nth] = Ok(Placed::Stale));
    Ok(Committed { placed, claimed: written.claimed, effects: written.effects })
}

/// The statement that writes an end skips it if it is stale. That is not enough where other changes depend on the end, so
/// then the ends are checked first. Returns the sequence number and fence of each that is still running.
async fn live_attempts(tx: &mut impl Transaction, batch: &Batch) -> Result<Option<HashSet<(i64, i64)>>> {
    let mut ends = batch.writes.iter().filter_map(|write| Some((write.end.as_ref()?, &write.calls)));
    let seqs: Vec<_> = ends.clone().map(|(end, _)| end.before.seq).collect();
    if !ends.any(|(end, calls)| end.leaves_its_chain() || !calls.is_empty()) {
        return Ok(None);
    }
    let running = tx.lock_states(&seqs).await?.into_iter().filter(|state| state.phase == Phase::Running);
    Ok(Some(running.map(|state| (state.seq, state.fence)).collect()))
}

struct Decisions<'a> {
    live: Option<HashSet<(i64, i64)>>,
    keys: HashMap<Digest, i64>,
    chains: Chains,
    refusal: Option<Error>,
    claimant: Claimant,
    /// The queued calls that are to be stored, each with its state.
    calls: Vec<(&'a StoredItem, State)>,
}

impl<'a> Decisions<'a> {
    /// Returns false if the end is known to be stale.
    fn end(&mut self, end: &End) -> bool {
        let is_live = self.live.as_mut().is_none_or(|live| live.remove(&(end.before.seq, end.before.fence)));
        if is_live && end.leaves_its_chain() {
            self.chains.leave(&end.before);
        }
        is_live
    }

    fn place(&mut self, write: &'a Write) -> Result<Placed> {
        if let Some(first) = write.item.as_ref().and_then(|item| self.keys.get(&item.header.dedupe?)) {
            return Ok(Placed::Duplicate(*first));
        }
        if let Some(refusal) = self.refusal.as_ref().filter(|_| write.end.is_none()) {
            return Err(refusal.clone());
        }
        let placed = match &write.item {
            None => Placed::Done,
            Some(_) if write.admission == Admission::Refuse => return Ok(Placed::Full),
            Some(item) => {
                self.keys.extend(item.header.dedupe.map(|key| (key, item.state.seq)));
                let mut state = Box::new(item.state.clone());
                self.chains.join(&mut state);
                if write.admission == Admission::Start && state.phase.is_claimable() {
                    state.start(self.claimant);
                }
                Placed::Stored(state)
            }
        };
        for call in &write.calls {
            let mut state = call.state.clone();
            self.chains.join(&mut state);
            self.calls.push((call, state));
        }
        Ok(placed)
    }
}
