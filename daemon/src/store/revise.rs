//! Changes to items that are not running: an operator's actions, imports, and pruning.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;

use super::batch::find_keys;
use super::chains::{self, Tails};
use super::damage;
use super::item::{read_lane, read_phase};
use super::transaction::Transaction;
use super::{Effects, Header, Item, Phase, Result, State, Store};
use crate::model::Millis;

/// The progress that one turn of a revision holds in memory, unless one item alone has more.
const TURN_BYTES: i64 = 8 << 20;

#[derive(Debug, Default)]
pub struct Revision {
    /// `None` deletes the item.
    pub after: Option<State>,
    pub body: Option<Bytes>,
    /// A cancelled item that has been overtaken goes to the end of its chain, rather than being skipped.
    pub force: bool,
    pub notification: Option<Item>,
}

impl Store {
    /// Offers `decide` each item that exists and is not running, in order, and makes its revisions in one commit.
    /// Gives how many of `seqs`, from the start, it got through, and how many of those it revised.
    pub async fn revise(
        &self,
        seqs: &[i64],
        mut decide: impl FnMut(&Header, &State) -> Option<Revision> + Send,
    ) -> Result<((usize, usize), Effects)> {
        self.transact_in_bulk(async |tx| {
            let (taken, found) = read_locked(tx, seqs).await?;
            let decided = found.iter().filter_map(|(header, before)| Some((before, decide(header, before)?)));
            let (rejoining, mut revised): (Vec<_>, Vec<_>) =
                decided.partition(|(before, revision)| rejoins(before, revision));
            apply(tx, &mut revised).await?;
            // Last, because making room changes other rows, which `apply` would then overwrite as they were read.
            let mut done = revised.len();
            for (before, revision) in rejoining {
                done += usize::from(rejoin(tx, before, revision).await?);
            }
            Ok((taken, done))
        })
        .await
    }

    /// Stores items as they are. Gives how many were new, by both ID and idempotency key.
    pub async fn import(&self, items: &[Item]) -> Result<(usize, Effects)> {
        self.transact_in_bulk(async |tx| {
            let chains: BTreeSet<_> = items.iter().filter_map(|item| Some(item.state.order?.chain)).collect();
            tx.db.lock(chains.iter().copied()).await?;
            let sql = format!("SELECT seq FROM items WHERE seq {}", tx.db.among("SELECT column1 FROM {batch}"));
            let present = tx.db.batch(&sql, items.iter().map(|item| [item.state.seq.into()]).collect()).await?.rows;
            let mut seqs = present.iter().map(|row| row.get(0)).collect::<Result<HashSet<i64>>>()?;
            let mut keys = find_keys(tx, items.iter().filter_map(|item| item.header.dedupe.as_ref()).collect()).await?;
            let is_new = |item: &&Item| {
                seqs.insert(item.state.seq)
                    && item.header.dedupe.is_none_or(|key| keys.insert(key, item.state.seq).is_none())
            };
            let new: Vec<_> = items.iter().filter(is_new).collect();
            tx.insert(&new).await?;
            let states = new.iter().map(|item| &item.state).inspect(|state| tx.effects.arrive(state));
            let (chained, free): (Vec<_>, Vec<_>) =
                states.partition(|state| state.order.is_some() && !state.phase.is_finished());
            tx.put(&free).await?;
            for state in chained {
                put_in_chain(tx, state.clone(), true).await?;
            }
            chains::promote(tx, chains).await?;
            Ok(new.len())
        })
        .await
    }

    /// Deletes up to `limit` finished items whose time is up, and gives how many.
    pub async fn prune(&self, now: Millis, limit: usize) -> Result<usize> {
        let work = async |tx: &mut Transaction| {
            let locked = tx.db.either("", "FOR UPDATE SKIP LOCKED");
            let due =
                format!("SELECT seq FROM finished WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2 + 0 {locked}");
            let sql =
                format!("DELETE FROM finished WHERE seq {} RETURNING seq, queue, target, phase", tx.db.among(&due));
            let mut seqs = Vec::new();
            for row in tx.db.fetch(&sql, &[now.into(), (limit as i64).into()]).await? {
                tx.effects.of(&read_lane(&row, 1)?).count(read_phase(&row, 3)?, None, -1);
                seqs.push(row.get(0)?);
            }
            tx.forget(&seqs).await?;
            Ok(seqs.len())
        };
        Ok(self.transact_in_bulk(work).await?.0)
    }

    /// Broken items whose time is up. They may hold up a key, so they are deleted by [`Self::revise`].
    pub async fn expired_broken(&self, now: Millis, limit: usize) -> Result<Vec<i64>> {
        let sql = "SELECT seq FROM unfinished WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2";
        self.readers.fetch(sql, &[now.into(), (limit as i64).into()]).await?.iter().map(|row| row.get(0)).collect()
    }
}

/// Chains are locked before rows, as everywhere. An item's chain never changes, so it can be read first.
async fn read_locked(tx: &mut Transaction, seqs: &[i64]) -> Result<(usize, Vec<(Header, State)>)> {
    let unreadable = damage::unreadable(&mut tx.db).await?;
    // No item has a negative number.
    let rows_of =
        |seqs: &[i64]| seqs.iter().map(|seq| [if unreadable.contains(seq) { -1 } else { *seq }.into()]).collect();
    let sql = "SELECT column1, coalesce(u.chain, f.chain), CAST(coalesce(length(u.progress), length(f.progress), 0) AS BIGINT)
               FROM {batch} LEFT JOIN unfinished u ON u.seq == column1 LEFT JOIN finished f ON f.seq == column1";
    let (mut chains, mut bytes, mut taken) = (Vec::new(), 0, 0);
    for row in tx.db.batch(sql, rows_of(seqs)).await?.rows {
        if bytes > TURN_BYTES {
            break;
        }
        chains.extend(row.get::<Option<i64>>(1)?);
        (bytes, taken) = (bytes + row.get::<i64>(2)?, taken + 1);
    }
    tx.db.lock(chains.into_iter()).await?;
    let mut found = Vec::with_capacity(taken);
    for table in ["unfinished", "finished"] {
        let sql = format!(
            "SELECT {}, s.progress, {} FROM {{batch}} CROSS JOIN {table} s CROSS JOIN items i
             WHERE s.seq == column1 AND i.seq == s.seq AND s.phase <> 1 {}",
            State::COLUMNS,
            Header::COLUMNS,
            tx.db.either("", "FOR UPDATE OF s")
        );
        for row in tx.db.batch(&sql, rows_of(&seqs[..taken])).await?.rows {
            let state = State::read(&row)?;
            found.push((Header::read(state.seq, &row, State::WIDTH)?, state));
        }
    }
    found.sort_by_key(|(_, state)| state.seq);
    Ok((taken, found))
}

fn rejoins(before: &State, revision: &Revision) -> bool {
    before.order.is_some()
        && before.phase.is_finished()
        && revision.after.as_ref().is_some_and(|after| after.phase.is_pending())
}

async fn rejoin(tx: &mut Transaction, before: &State, revision: Revision) -> Result<bool> {
    let (Some(after), Some(order)) = (revision.after, before.order) else { return Ok(false) };
    tx.effects.arrive(&after);
    if !put_in_chain(tx, after, revision.force).await? {
        tx.effects.of(&before.lane).arrivals -= 1;
        return Ok(false);
    }
    tx.take(&[before]).await?;
    chains::promote(tx, [order.chain].into()).await?;
    Ok(true)
}

/// At its own place if that is to be had; else, if `or_last`, at the end. The chain must then be promoted.
async fn put_in_chain(tx: &mut Transaction, mut state: State, or_last: bool) -> Result<bool> {
    let Some(order) = state.order else { return Ok(false) };
    if !chains::make_room(tx, order).await? {
        if !or_last {
            return Ok(false);
        }
        Tails::read(tx, [&state].into_iter(), &[]).await?.join(&mut state);
    }
    if state.phase.is_pending() {
        state.phase = Phase::Blocked;
    }
    tx.put(&[&state]).await?;
    Ok(true)
}

async fn apply(tx: &mut Transaction, revised: &mut [(&State, Revision)]) -> Result<()> {
    // A broken item that was imported need not be the first of its chain, so it waits to be promoted like any other.
    let mut mended = BTreeSet::new();
    for (before, revision) in revised.iter_mut().filter(|(before, _)| before.phase == Phase::Broken) {
        if let Some((order, after)) = before.order.zip(revision.after.as_mut().filter(|after| after.phase.is_pending()))
        {
            after.phase = Phase::Blocked;
            mended.insert(order.chain);
        }
    }
    let revised = &*revised;
    let (mut afters, mut deleted, mut left, mut notifications) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (before, revision) in revised {
        match &revision.after {
            Some(after) => afters.push(after),
            None => deleted.push(before.seq),
        }
        let arrived = revision.after.iter().filter(|_| !before.phase.is_pending());
        arrived.chain(revision.notification.iter().map(|item| &item.state)).for_each(|state| tx.effects.arrive(state));
        if !before.phase.is_finished() && revision.after.as_ref().is_none_or(|after| after.phase.is_finished()) {
            left.push(*before);
        }
        notifications.extend(&revision.notification);
        if let Some(body) = &revision.body {
            let sql = "UPDATE items SET body = $2, checksum = (coalesce(checksum, 0) >> 32 << 32) | $3 WHERE seq = $1";
            tx.db.execute(sql, &[before.seq.into(), body[..].into(), i64::from(crc32fast::hash(body)).into()]).await?;
        }
    }
    afters.extend(notifications.iter().map(|item: &&Item| &item.state));
    tx.take(&revised.iter().map(|(before, _)| *before).collect::<Vec<_>>()).await?;
    tx.insert(&notifications).await?;
    tx.put(&afters).await?;
    tx.forget(&deleted).await?;
    chains::overtake(tx, &left).await?;
    chains::promote(tx, &mended | &chains::of(&left)).await
}
