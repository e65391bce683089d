//! The operations that every change to items is made of.
//!
//! The decisions are in `commit`, `chains` and `revise`, and are written once against this trait. SQLite and PostgreSQL
//! implement it with their own SQL, and the simulation implements it in memory.

use std::collections::HashMap;

use super::{Claimant, Effects, Header, Order, Result, State, StoredItem};
use crate::model::{Digest, Lane, Millis};

/// A transaction that is dropped before its commit changes nothing.
#[expect(async_fn_in_trait, reason = "every caller knows the concrete type, and so knows that its futures are `Send`")]
pub trait Transaction {
    /// Locks these chains and idempotency keys until the transaction ends. Call it before anything else.
    async fn lock_keys(&mut self, keys: &[i64], patience: Patience) -> Result<()>;

    /// Returns the items that have these idempotency keys.
    async fn find_keys(&mut self, keys: &[Digest]) -> Result<HashMap<Digest, i64>>;

    /// Returns an entry for each of these chains.
    async fn chains(&mut self, chains: &[i64]) -> Result<HashMap<i64, Chain>>;

    /// Locks and returns the unfinished item that follows this place, without its progress.
    async fn next_in_chain(&mut self, order: Order) -> Result<Option<State>>;

    /// Returns an outline of each of these items that exists, without a lock.
    async fn outlines(&mut self, seqs: &[i64]) -> Result<HashMap<i64, Outline>>;

    /// Locks and returns the states of those that are unfinished, without their progress.
    async fn lock_states(&mut self, seqs: &[i64]) -> Result<Vec<State>>;

    /// Locks and returns those that are not running, with their progress.
    async fn lock_items(&mut self, seqs: &[i64]) -> Result<Vec<(Header, State)>>;

    /// Locks and returns up to `limit` finished items whose time is up, without their progress.
    async fn lock_expired(&mut self, now: Millis, limit: usize) -> Result<Vec<State>>;

    /// Returns the states of the items that this run has claimed, without their progress.
    async fn claimed_by(&mut self, run: i64) -> Result<Vec<State>>;

    /// Takes away the places of the cancelled items that are ahead of these places.
    async fn clear_places_before(&mut self, orders: &[Order]) -> Result<()>;

    /// Replaces a body, and the low half of its item's checksum.
    async fn replace_body(&mut self, seq: i64, body: &[u8], checksum: u32) -> Result<()>;

    /// Makes the changes, and keeps the counts in step with them.
    async fn write(&mut self, changes: &Changes<'_>) -> Result<Written>;

    /// Makes the last changes and commits. If it fails with `Unconfirmed`, the commit may have happened.
    async fn commit(self, changes: &Changes<'_>) -> Result<Written>;
}

/// How long to wait for a lock that another node holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Patience {
    /// The transaction soon fails with `Contended`, because others are waiting for its connection.
    Short,
    Long,
}

/// The two ends of a chain.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chain {
    /// Its first two unfinished items, in order, without their progress.
    pub front: Vec<State>,
    /// The highest place of an unfinished item.
    pub last_place: Option<i64>,
    /// The highest place that a cancelled item still holds.
    pub last_cancelled_place: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Outline {
    pub chain: Option<i64>,
    pub progress_bytes: usize,
}

/// Changes that do not depend on each other. No two of them that take effect are to the same item.
#[derive(Default)]
pub struct Changes<'a> {
    /// The requests of new items. Their states are in `states`.
    pub requests: Vec<&'a StoredItem>,
    pub states: Vec<Change<'a>>,
    /// A claim sees the items as they were before these changes.
    pub claims: &'a [Claim],
    pub claimant: Option<Claimant>,
    /// The commit must wait for a synchronous standby even if it changes nothing. A row that it has only read may not
    /// have reached the standby yet.
    pub must_be_durable: bool,
}

/// One item's next state.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    /// `None` for a new item. If the stored phase or fence is not this one's, the change is stale and is skipped.
    pub before: Option<&'a State>,
    /// `None` deletes the item. Its progress may be `None` only if it is unfinished both before and after.
    pub after: Option<&'a State>,
}

impl<'a> Change<'a> {
    pub fn add(after: &'a State) -> Self {
        Self { before: None, after: Some(after) }
    }

    pub fn replace(before: &'a State, after: &'a State) -> Self {
        Self { before: Some(before), after: Some(after) }
    }

    pub fn delete(before: &'a State) -> Self {
        Self { before: Some(before), after: None }
    }
}

impl<'a> FromIterator<Change<'a>> for Changes<'a> {
    fn from_iter<I: IntoIterator<Item = Change<'a>>>(states: I) -> Self {
        Self { states: states.into_iter().collect(), ..Self::default() }
    }
}

/// Asks for the items of a lane that have been due longest.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub lane: Lane,
    pub count: usize,
    /// Nothing is known to be due before this. It spares PostgreSQL a walk over rows that vacuum has yet to remove.
    pub from: Millis,
}

/// What one claim took.
#[derive(Debug, Default)]
pub struct ClaimResult {
    /// The one that was due first is first. A long one has no body or progress.
    pub items: Vec<StoredItem>,
    /// Nothing more in the lane is due before this. `None` if the lane has nothing more.
    pub next_due: Option<Millis>,
}

#[derive(Debug, Default)]
pub struct Written {
    /// The positions in [`Changes::states`] of the changes that were skipped, in order.
    pub stale: Vec<usize>,
    /// One for each claim.
    pub claimed: Vec<ClaimResult>,
    pub effects: Effects,
}

impl Written {
    /// For an engine to call. In `claimed`, the items are as they were before the claim, and `next_due` is the first due
    /// time that is still to come.
    pub fn new(changes: &Changes<'_>, mut stale: Vec<usize>, mut claimed: Vec<ClaimResult>) -> Self {
        let mut effects = Effects::default();
        stale.sort_unstable();
        for (_, change) in changes.states.iter().enumerate().filter(|(nth, _)| stale.binary_search(nth).is_err()) {
            effects.note(change.before, change.after);
        }
        for (claim, ClaimResult { items, next_due }) in changes.claims.iter().zip(&mut claimed) {
            items.sort_by_key(|item| (item.state.at, item.state.seq));
            if items.len() == claim.count {
                *next_due = items.last().map(|last| last.state.at);
            }
            for (StoredItem { state, .. }, claimant) in items.iter_mut().zip(changes.claimant.iter().cycle()) {
                effects.count(state, -1);
                state.claim(*claimant);
                effects.count(state, 1);
            }
        }
        Self { stale, claimed, effects }
    }
}
