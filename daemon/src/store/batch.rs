//! The commit that does the main job: ends attempts, stores new items and claims due ones, all under one fsync.

use std::collections::HashMap;

use super::chains::{self, Tails};
use super::claim::{Claim, Taken, claim};
use super::connection::Change;
use super::transaction::Transaction;
use super::{Effects, Error, Item, Phase, Result, State, Store};
use crate::model::{Digest, Lane, Millis};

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

    /// Whether it has an ordering or an idempotency key, whose lock another node may be holding.
    pub fn needs_locks(&self) -> bool {
        self.locks().next().is_some()
    }

    fn locks(&self) -> impl Iterator<Item = i64> {
        let states = self.items().map(|item| &item.state).chain(self.finish.iter().map(|finish| &finish.before));
        let keys = self.items().filter_map(|item| item.header.dedupe).map(|digest| u128::from_be_bytes(digest) as i64);
        states.filter_map(|state| Some(state.order?.chain)).chain(keys)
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

impl Finish {
    /// Whether the item is then no longer among the unfinished.
    fn is_last(&self) -> bool {
        self.after.as_ref().is_none_or(|after| after.phase.is_finished())
    }
}

#[derive(Debug, PartialEq)]
pub enum Placed {
    /// The write had no item, or was refused.
    Nothing,
    Stored(Box<State>),
    /// This item already has its idempotency key.
    Duplicate(i64),
    Full,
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
    /// Why the store took no new work, if it took none. Each write that ends no attempt and is no duplicate was refused.
    pub refusal: Option<Error>,
    /// One for each claim.
    pub claimed: Vec<Taken>,
    pub effects: Effects,
}

impl Store {
    /// One bad write fails the whole batch, with an error that [is about one row](Error::is_about_one_row). The caller
    /// finds which.
    pub async fn commit(&self, batch: Batch<'_>) -> Result<Committed> {
        let refusal = self.check_room(batch.writes).await?;
        self.turns.note_live();
        let work = async |tx: &mut Transaction| {
            let finishes: Vec<_> = batch.writes.iter().filter_map(|write| write.finish.as_ref()).collect();
            let items = || batch.writes.iter().flat_map(|write| write.items());
            let locks: Vec<_> = batch.writes.iter().flat_map(|write| write.locks()).collect();
            tx.db.lock_soon(locks.into_iter()).await?;

            // What can be is read before anything is written, so that all the writes make one trip.
            let taken = find_keys(tx, items().filter_map(|item| item.header.dedupe.as_ref()).collect()).await?;
            let ended = finishes.iter().filter(|finish| finish.before.order.is_some() && finish.is_last());
            let leaving: Vec<_> = ended.map(|finish| &finish.before).collect();
            let tails = Tails::read(tx, items().map(|item| &item.state), &leaving).await?;
            let (overtaking, followed) = (tails.overtaking(&leaving), tails.followed(&leaving));

            finish(tx, &finishes).await?;
            let placed = place(tx, &batch, taken, tails, self.run, refusal.as_ref()).await?;
            chains::overtake(tx, &overtaking).await?;
            chains::promote(tx, followed).await?;
            Ok((placed, claim(tx, batch.claims, self.run, batch.now).await?))
        };
        let ((placed, claimed), effects) = self.transact(work).await?;
        Ok(Committed { placed, refusal, claimed, effects })
    }

    /// Returns once all that has been committed is as safe as a commit can make it.
    pub async fn confirm(&self, lane: &Lane) -> Result<()> {
        let work = async |tx: &mut Transaction| {
            tx.confirm(lane);
            Ok(())
        };
        self.transact(work).await.map(drop)
    }
}

async fn finish(tx: &mut Transaction, finishes: &[&Finish]) -> Result<()> {
    finishes.iter().for_each(|finish| tx.effects.count(&finish.before, -1));
    let (last, not_last): (Vec<&Finish>, Vec<_>) = finishes.iter().partition(|finish| finish.is_last());
    let sql = tx.db.either(
        "DELETE FROM unfinished WHERE seq IN (
             SELECT s.seq FROM {batch} CROSS JOIN unfinished s WHERE s.seq = column1 AND s.fence = column2 AND +s.phase = 1)",
        "DELETE FROM unfinished USING {batch} WHERE seq == column1 AND fence = column2 AND phase + 0 = 1",
    );
    let fences = last.iter().map(|finish| [finish.before.seq.into(), finish.before.fence.into()]).collect();
    tx.db.write(Change { fenced: true, ..Change::to("unfinished", sql) }, fences).await?;
    tx.put(&last.iter().filter_map(|finish| finish.after.as_ref()).collect::<Vec<_>>()).await?;
    let deleted = last.iter().filter(|finish| finish.after.is_none()).map(|finish| finish.before.seq);
    tx.forget(&deleted.collect::<Vec<_>>()).await?;
    tx.put_back(&not_last.iter().filter_map(|finish| finish.after.as_ref()).collect::<Vec<_>>()).await
}

/// `taken` has the items that hold these writes' idempotency keys.
async fn place(
    tx: &mut Transaction,
    batch: &Batch<'_>,
    mut taken: HashMap<Digest, i64>,
    mut tails: Tails,
    run: i64,
    refusal: Option<&Error>,
) -> Result<Vec<Placed>> {
    let (mut placed, mut items, mut call_states) = (Vec::with_capacity(batch.writes.len()), Vec::new(), Vec::new());
    for write in batch.writes {
        let repeated = write.item.as_ref().and_then(|item| taken.get(&item.header.dedupe?));
        placed.push(match (&write.item, repeated) {
            (None, _) => Placed::Nothing,
            (Some(item), Some(first)) => {
                tx.confirm(&item.state.lane);
                Placed::Duplicate(*first)
            }
            (Some(_), None) if refusal.is_some() => Placed::Nothing,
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
        // A write's calls are stored only if the rest of it is.
        let is_refused = refusal.is_some() && write.finish.is_none();
        if is_refused || matches!(placed.last(), Some(Placed::Duplicate(_) | Placed::Full)) {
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
    // As a join, it would let PostgreSQL read the whole of this partial index.
    let sql = "SELECT column1, (SELECT seq FROM items WHERE dedupe = column1) FROM {batch}
               WHERE (SELECT seq FROM items WHERE dedupe = column1) IS NOT NULL";
    let rows = tx.db.batch(sql, keys.into_iter().map(|key| [key[..].into()]).collect()).await?.rows;
    rows.iter().map(|row| Ok((row.get::<&[u8]>(0)?.try_into().unwrap_or_default(), row.get(1)?))).collect()
}
