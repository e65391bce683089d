//! The commit that does the main job: ends attempts, stores new items and claims due ones, all under one fsync.

use std::collections::HashMap;

use super::chains::{self, Tails};
use super::connection::Change;
use super::item::read_bytes;
use super::transaction::Transaction;
use super::{Effects, Header, Item, Phase, Result, State, Store};
use crate::model::{Digest, Lane, Millis};

/// A claim brings an item's bytes with it up to this size. A longer one is read when there is memory for it.
const INLINE_BYTES: usize = 64 << 10;

/// Changes that are made together or not at all.
#[derive(Clone, Debug, Default)]
pub struct Write {
    pub finish: Option<Finish>,
    /// A request to store. What became of it is the write's [`Placed`].
    pub item: Option<Item>,
    /// Starts the item's attempt in this commit, unless its key blocks it.
    pub start: bool,
    /// The item's queue has no room, so it is refused unless it is a duplicate.
    pub full: bool,
    /// Calls that the attempt queued.
    pub calls: Vec<Item>,
}

impl Write {
    pub fn size(&self) -> usize {
        let finish = self.finish.iter().flat_map(|finish| &finish.after).map(|state| state.progress.len());
        self.items().map(Item::size).chain(finish).sum()
    }

    fn items(&self) -> impl Iterator<Item = &Item> {
        self.item.iter().chain(&self.calls)
    }
}

/// The end of an attempt.
#[derive(Clone, Debug)]
pub struct Finish {
    /// As it was claimed.
    pub before: State,
    /// `None` deletes the item.
    pub after: Option<State>,
}

#[derive(Debug, PartialEq)]
pub enum Placed {
    /// The write had no item.
    Nothing,
    Stored(Box<State>),
    /// This item already has its idempotency key.
    Duplicate(i64),
    Full,
}

/// Asks for the items of a lane that have been due longest.
#[derive(Clone, Debug)]
pub struct Claim {
    pub lane: Lane,
    pub count: usize,
    /// Nothing is known to be due before this. It spares PostgreSQL a walk over rows that vacuum has yet to remove.
    pub from: Millis,
}

#[derive(Debug)]
pub struct Claimed {
    pub item: Item,
    /// If set, the body and progress were left behind, and come to this many bytes.
    pub left_behind: Option<usize>,
}

pub struct Batch<'a> {
    pub writes: &'a [&'a Write],
    pub claims: &'a [Claim],
    pub now: Millis,
}

#[derive(Debug)]
pub struct Committed {
    /// One for each write.
    pub placed: Vec<Placed>,
    /// For each claim: what it took, and a time before which nothing more in its lane is due.
    pub claimed: Vec<(Vec<Claimed>, Option<Millis>)>,
    pub effects: Effects,
}

impl Store {
    /// One bad write fails the whole batch with `Refused` or `Fenced`; the caller finds which.
    pub async fn commit(&self, batch: Batch<'_>) -> Result<Committed> {
        self.require_room(batch.writes).await?;
        let work = async |tx: &mut Transaction| {
            let finishes: Vec<_> = batch.writes.iter().filter_map(|write| write.finish.as_ref()).collect();
            let items = || batch.writes.iter().flat_map(|write| write.items());
            let states = items().map(|item| &item.state).chain(finishes.iter().map(|finish| &finish.before));
            let keys = items().filter_map(|item| item.header.dedupe).map(|digest| u128::from_be_bytes(digest) as i64);
            let locks: Vec<_> = states.filter_map(|state| Some(state.order?.chain)).chain(keys).collect();
            tx.db.lock(locks.into_iter()).await?;
            finish(tx, &finishes).await?;
            let placed = place(tx, &batch, self.run).await?;
            Ok((placed, claim(tx, &batch, self.run).await?))
        };
        let ((placed, claimed), effects) = self.transact(work).await?;
        Ok(Committed { placed, claimed, effects })
    }
}

async fn finish(tx: &mut Transaction, finishes: &[&Finish]) -> Result<()> {
    let sql = tx.db.either(
        "DELETE FROM unfinished WHERE seq IN (
             SELECT s.seq FROM {batch} CROSS JOIN unfinished s WHERE s.seq = column1 AND s.fence = column2 AND +s.phase = 1)",
        "DELETE FROM unfinished USING {batch} WHERE seq = column1 AND fence = column2 AND phase + 0 = 1",
    );
    let fences = finishes.iter().map(|finish| [finish.before.seq.into(), finish.before.fence.into()]).collect();
    tx.db.write(Change { fenced: true, ..Change::to("unfinished", sql) }, fences).await?;
    let (mut afters, mut deleted, mut left) = (Vec::with_capacity(finishes.len()), Vec::new(), Vec::new());
    for Finish { before, after } in finishes {
        tx.effects.count(before, -1);
        match after {
            Some(after) => afters.push(after),
            None => deleted.push(before.seq),
        }
        if before.order.is_some() && after.as_ref().is_none_or(|after| after.phase.is_finished()) {
            left.push(before);
        }
    }
    tx.put(&afters).await?;
    tx.forget(&deleted).await?;
    chains::move_up(tx, &left).await
}

async fn place(tx: &mut Transaction, batch: &Batch<'_>, run: i64) -> Result<Vec<Placed>> {
    let all = || batch.writes.iter().flat_map(|write| write.items());
    let mut taken = find_keys(tx, all().filter_map(|item| item.header.dedupe.as_ref()).collect()).await?;
    let mut tails = Tails::read(tx, all().filter_map(|item| Some(item.state.order?.chain)).collect()).await?;
    let (mut placed, mut items, mut call_states) = (Vec::with_capacity(batch.writes.len()), Vec::new(), Vec::new());
    for write in batch.writes {
        let repeated = write.item.as_ref().and_then(|item| taken.get(&item.header.dedupe?));
        placed.push(match (&write.item, repeated) {
            (None, _) => Placed::Nothing,
            (Some(_), Some(first)) => Placed::Duplicate(*first),
            (Some(_), None) if write.full => Placed::Full,
            (Some(item), None) => {
                taken.extend(item.header.dedupe.map(|key| (key, item.state.seq)));
                let mut state = Box::new(item.state.clone());
                tails.join(&mut state);
                if write.start && state.phase == Phase::Waiting {
                    state.start(run, batch.now, true);
                }
                items.push(item);
                Placed::Stored(state)
            }
        });
        // They tell of, or follow from, an item that was not stored.
        if matches!(placed.last(), Some(Placed::Duplicate(_) | Placed::Full)) {
            continue;
        }
        for call in &write.calls {
            let mut state = call.state.clone();
            tails.join(&mut state);
            call_states.push(state);
            items.push(call);
        }
    }
    let stored =
        placed.iter().filter_map(|placed| if let Placed::Stored(state) = placed { Some(&**state) } else { None });
    let states: Vec<_> = stored.chain(&call_states).collect();
    states.iter().for_each(|state| tx.effects.arrive(state));
    tx.insert(&items).await?;
    tx.put(&states).await?;
    Ok(placed)
}

/// The items that have these idempotency keys.
pub(super) async fn find_keys(tx: &mut Transaction, keys: Vec<&Digest>) -> Result<HashMap<Digest, i64>> {
    let sql = "SELECT i.dedupe, i.seq FROM {batch} CROSS JOIN items i WHERE i.dedupe = column1";
    let rows = tx.db.batch(sql, keys.into_iter().map(|key| [key[..].into()]).collect()).await?.rows;
    rows.iter().map(|row| Ok((row.get::<&[u8]>(0)?.try_into().unwrap_or_default(), row.get(1)?))).collect()
}

async fn claim(tx: &mut Transaction, batch: &Batch<'_>, run: i64) -> Result<Vec<(Vec<Claimed>, Option<Millis>)>> {
    let mut all = Vec::with_capacity(batch.claims.len());
    for claim in batch.claims {
        let mut claimed = read_due(tx, claim, batch.now).await?;
        let next = match claimed.last() {
            Some(last) if claimed.len() == claim.count => Some(last.item.state.at),
            _ => {
                let sql = "SELECT min(at) FROM unfinished WHERE phase = 0 AND queue = $1 AND target = $2 AND at > $3";
                let args = [(&claim.lane.queue).into(), (&claim.lane.target.0).into(), batch.now.into()];
                tx.db.fetch(sql, &args).await?.first().map_or(Ok(None), |row| row.get(0))?
            }
        };
        for Claimed { item: Item { state, .. }, .. } in &mut claimed {
            tx.effects.count(state, -1);
            state.start(run, batch.now, false);
            tx.effects.count(state, 1);
        }
        all.push((claimed, next));
    }
    let sql = format!(
        "{} unfinished SET phase = 1, runner = column2, started_at = column3, attempts = attempts + 1, fence = fence + 2
         FROM {{batch}} WHERE seq = column1",
        tx.db.either("UPDATE OR ROLLBACK", "UPDATE")
    );
    let seqs = all.iter().flat_map(|(claimed, _)| claimed).map(|claimed| claimed.item.state.seq);
    tx.db
        .write(Change::to("unfinished", &sql), seqs.map(|seq| [seq.into(), run.into(), batch.now.into()]).collect())
        .await?;
    Ok(all)
}

async fn read_due(tx: &mut Transaction, claim: &Claim, now: Millis) -> Result<Vec<Claimed>> {
    let size = "length(i.body) + coalesce(length(s.progress), 0)";
    // With a bare parameter as its limit, SQLite would compile the statement again for each claim.
    let sql = format!(
        "SELECT s.seq, s.at, s.attempts, s.fence, s.chain, s.place, s.cause, s.error, s.failed_at, {size}, i.head,
                CASE WHEN {size} <= {INLINE_BYTES} THEN i.body END, CASE WHEN {size} <= {INLINE_BYTES} THEN s.progress END, {}
         FROM unfinished s CROSS JOIN items i
         WHERE i.seq = s.seq AND s.phase = 0 AND s.queue = $1 AND s.target = $2 AND s.at BETWEEN $3 AND $4
         ORDER BY s.at, s.seq LIMIT $5 + 0 {}",
        Header::COLUMNS,
        tx.db.either("", "FOR UPDATE OF s SKIP LOCKED")
    );
    let Claim { lane, count, from } = claim;
    // This very transaction may have made something due earlier.
    let from = tx.effects.of(lane).due.map_or(*from, |due| due.min(*from));
    let args = [(&lane.queue).into(), (&lane.target.0).into(), from.into(), now.into(), (*count as i64).into()];
    let rows = tx.db.fetch(&sql, &args).await?;
    let read = |row: &super::connection::Row| {
        let (seq, place) = (row.get(0)?, row.get(5)?);
        let state = State {
            attempts: row.get::<i64>(2)?.try_into().unwrap_or(0),
            fence: row.get(3)?,
            order: row.get::<Option<i64>>(4)?.map(|chain| super::Order { chain, place }),
            cause: row.get::<Option<&str>>(6)?.map(Into::into),
            error: super::item::read_text(row, 7)?,
            failed_at: row.get(8)?,
            progress: read_bytes(row, 12)?,
            ..State::waiting(seq, lane.clone(), row.get(1)?)
        };
        let item =
            Item { header: Header::read(seq, row, 13)?, state, head: read_bytes(row, 10)?, body: read_bytes(row, 11)? };
        Ok(Claimed { item, left_behind: usize::try_from(row.get::<i64>(9)?).ok().filter(|size| *size > INLINE_BYTES) })
    };
    rows.iter().map(read).collect()
}
