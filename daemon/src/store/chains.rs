//! Ordering keys. The unfinished items with one key form a chain, and all but its first are blocked.
//!
//! Everything here needs the chain's lock. Without it, an accept could see the first item and join behind it while the
//! first item's end sees no follower to promote, and the follower would wait for ever.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::connection::Row;
use super::item::read_lane;
use super::transaction::Transaction;
use super::{Order, Phase, Result, State};
use crate::model::Name;

/// The end of each of some chains.
pub struct Tails(HashMap<i64, Tail>);

#[derive(Default)]
struct Tail {
    occupied: bool,
    /// A cancelled item still holds a place in it.
    has_cancelled: bool,
    last_place: i64,
}

impl Tails {
    /// Of the chains of both, as they will be without those that are `leaving`.
    pub async fn read(tx: &mut Transaction, joining: impl Iterator<Item = &State>, leaving: &[&State]) -> Result<Self> {
        const NO_ITEM: i64 = -1;
        let joined = joining.filter_map(|state| Some((state.order?.chain, NO_ITEM)));
        let left = leaving.iter().filter_map(|state| Some((state.order?.chain, state.seq)));
        // A chain has one item running, so at most one leaves it. That entry is last, and so is the one kept.
        let chains: BTreeMap<_, _> = joined.chain(left).collect();
        let last = "chain = column1 AND place IS NOT NULL AND seq <> column2 ORDER BY place DESC LIMIT 1";
        let sql = format!(
            "SELECT column1, (SELECT place FROM unfinished WHERE {last}), (SELECT place FROM finished WHERE {last}) FROM {{batch}}"
        );
        let rows = chains.into_iter().map(|(chain, leaving)| [chain.into(), leaving.into()]).collect();
        let tail = |row: &Row| {
            let (unfinished, cancelled): (Option<i64>, Option<i64>) = (row.get(1)?, row.get(2)?);
            let last_place = unfinished.max(cancelled).unwrap_or(0);
            Ok((row.get(0)?, Tail { occupied: unfinished.is_some(), has_cancelled: cancelled.is_some(), last_place }))
        };
        tx.db.batch(&sql, rows).await?.rows.iter().map(tail).collect::<Result<_>>().map(Self)
    }

    /// Those of `leaving` that may [`overtake`] a cancelled item.
    pub fn overtaking<'s>(&self, leaving: &[&'s State]) -> Vec<&'s State> {
        let has_cancelled = |order: Order| self.0.get(&order.chain).is_some_and(|tail| tail.has_cancelled);
        leaving.iter().copied().filter(|state| state.order.is_some_and(has_cancelled)).collect()
    }

    /// The chains of `leaving` that have others to [`promote`].
    pub fn followed(&self, leaving: &[&State]) -> BTreeSet<i64> {
        of(leaving).into_iter().filter(|chain| self.0.get(chain).is_some_and(|tail| tail.occupied)).collect()
    }

    /// Gives the state the last place in its chain, if it has one, and blocks it unless that is also the first.
    pub fn join(&mut self, state: &mut State) {
        let Some(order) = &mut state.order else { return };
        let tail = self.0.entry(order.chain).or_default();
        // At least the sequence number, which follows the clock, so that imported items sort among the rest.
        tail.last_place = state.seq.max(tail.last_place + 1);
        order.place = Some(tail.last_place);
        if std::mem::replace(&mut tail.occupied, true) && state.phase == Phase::Waiting {
            state.phase = Phase::Blocked;
        }
    }
}

/// After these items have left their chains: one that was tried has overtaken any cancelled item ahead of it.
pub async fn overtake(tx: &mut Transaction, left: &[&State]) -> Result<()> {
    let tried = left.iter().filter(|state| state.was_claimed()).filter_map(|state| state.order);
    let overtaken = "SELECT f.seq FROM {batch} CROSS JOIN finished f
                     WHERE f.chain == column1 AND f.place IS NOT NULL AND f.place < column2";
    let sql = format!("UPDATE finished SET place = NULL WHERE seq {}", tx.db.among(overtaken));
    tx.db.batch(&sql, tried.map(|order| [order.chain.into(), order.place.into()]).collect()).await.map(drop)
}

pub fn of(states: &[&State]) -> BTreeSet<i64> {
    states.iter().filter_map(|state| Some(state.order?.chain)).collect()
}

/// Unblocks the first item of each chain.
pub async fn promote(tx: &mut Transaction, chains: BTreeSet<i64>) -> Result<()> {
    let first = "SELECT (SELECT seq FROM unfinished WHERE chain = column1 ORDER BY place, seq LIMIT 1) FROM {batch}";
    let first = tx.db.among(first);
    let sql =
        format!("UPDATE unfinished SET phase = 0 WHERE phase = 2 AND seq {first} RETURNING queue, target, at, cause");
    for row in tx.db.batch(&sql, chains.into_iter().map(|chain| [chain.into()]).collect()).await?.rows {
        let (lane, cause) = (read_lane(&row, 0)?, row.get::<Option<&str>>(3)?.map(Name::from));
        let effects = tx.effects.of(&lane);
        effects.count(Phase::Blocked, cause.as_ref(), -1);
        effects.count(Phase::Waiting, cause.as_ref(), 1);
        effects.falls_due(row.get(2)?);
    }
    Ok(())
}

/// Makes room for an item to come back at its old place, by blocking the one behind it. False if that one has been
/// tried, so that the old place is no longer there to be had.
pub async fn make_room(tx: &mut Transaction, order: Order) -> Result<bool> {
    let Some(place) = order.place else { return Ok(false) };
    let sql = format!(
        "SELECT {}, s.progress FROM unfinished s WHERE chain = $1 AND place > $2 ORDER BY place, seq LIMIT 1 {}",
        State::COLUMNS,
        tx.db.either("", "FOR UPDATE")
    );
    let Some(row) = tx.db.fetch(&sql, &[order.chain.into(), place.into()]).await?.pop() else { return Ok(true) };
    let next = State::read(&row)?;
    if next.phase == Phase::Waiting && !next.was_claimed() {
        tx.take(&[&next]).await?;
        tx.put(&[&State { phase: Phase::Blocked, ..next }]).await?;
        return Ok(true);
    }
    Ok(next.phase == Phase::Blocked)
}
