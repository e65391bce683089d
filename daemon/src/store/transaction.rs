//! The few moves that every change is made of. Each notes its effect on the counts as it goes.

use std::collections::{BTreeMap, HashMap};

use super::connection::Connection;
use super::{Item, Phase, Result, State};
use crate::model::{Lane, Millis, Name};

/// What a transaction did, for those who wait on such things.
#[derive(Debug, Default)]
pub struct Effects {
    /// Changes in the number of items. Sorted, so that nodes touch shared rows in one order.
    pub(super) counts: BTreeMap<(Lane, Phase, Option<Name>), i64>,
    /// Items that were not scheduled and now are.
    pub(super) arrivals: HashMap<Lane, i64>,
    /// For each lane that has new waiting items, the earliest due time among them.
    pub due: HashMap<Lane, Millis>,
    /// Items that succeeded, broke, were cancelled or were deleted.
    pub ended: Vec<i64>,
}

impl Effects {
    /// The change in each queue's depth; a queue may come up more than once.
    pub fn depth_changes(&self) -> impl Iterator<Item = (&Name, i64)> {
        self.counts
            .iter()
            .filter(|((_, phase, _), _)| phase.is_pending())
            .map(|((lane, ..), change)| (&lane.queue, *change))
    }

    pub(super) fn count(&mut self, lane: &Lane, phase: Phase, cause: Option<&Name>, change: i64) {
        let cause = cause.filter(|_| !phase.is_finished()).cloned();
        *self.counts.entry((lane.clone(), phase, cause)).or_default() += change;
    }

    pub(super) fn count_state(&mut self, state: &State, change: i64) {
        self.count(&state.lane, state.phase, state.cause.as_ref(), change);
    }

    pub(super) fn arrive(&mut self, state: &State) {
        *self.arrivals.entry(state.lane.clone()).or_default() += i64::from(state.phase.is_pending());
    }

    pub(super) fn falls_due(&mut self, lane: &Lane, at: Millis) {
        self.due.entry(lane.clone()).and_modify(|earliest| *earliest = at.min(*earliest)).or_insert(at);
    }
}

pub struct Transaction {
    pub db: Connection,
    pub effects: Effects,
    /// An estimate.
    pub bytes_written: usize,
}

impl Transaction {
    pub fn new(db: Connection) -> Self {
        Self { db, effects: Effects::default(), bytes_written: 0 }
    }

    /// Stores what was asked. The items' states are put separately.
    pub async fn insert(&mut self, items: &[&Item]) -> Result<()> {
        /// A key lands on a page of its own, somewhere in its index.
        const BYTES_PER_KEY: usize = 4096;
        let mut rows = Vec::with_capacity(items.len());
        for Item { header, head, body, .. } in items {
            self.bytes_written += head.len() + body.len() + header.dedupe.map_or(0, |_| BYTES_PER_KEY);
            rows.push([
                header.id.seq.into(),
                header.id.secret[..].into(),
                header.created_at.into(),
                header.dedupe.as_ref().map(|digest| &digest[..]).into(),
                header.order_key.as_ref().map(String::as_bytes).into(),
                head[..].into(),
                body[..].into(),
            ]);
        }
        self.db.write(&format!("{} INTO items SELECT * FROM {{batch}}", self.insert_verb()), rows).await
    }

    /// Adds state rows, each to the table for its phase.
    pub async fn put(&mut self, states: &[&State]) -> Result<()> {
        for state in states {
            self.bytes_written += state.progress.len() + state.order.map_or(200, |_| 2048);
            self.effects.count_state(state, 1);
            match state.phase {
                Phase::Waiting => self.effects.falls_due(&state.lane, state.at),
                Phase::Running | Phase::Blocked => {}
                Phase::Broken | Phase::Succeeded | Phase::Cancelled => self.effects.ended.push(state.seq),
            }
        }
        for table in ["unfinished", "finished"] {
            let rows: Vec<_> =
                states.iter().filter(|state| state.phase.table() == table).map(|state| state.args()).collect();
            self.db.write(&format!("{} INTO {table} SELECT * FROM {{batch}}", self.insert_verb()), rows).await?;
        }
        Ok(())
    }

    /// Any failure rolls the whole transaction back, so SQLite need keep no journal to undo one statement.
    fn insert_verb(&self) -> &'static str {
        self.db.either("INSERT OR ROLLBACK", "INSERT")
    }

    /// Removes state rows that this transaction has read and locked.
    pub async fn take(&mut self, states: &[&State]) -> Result<()> {
        for state in states {
            self.effects.count_state(state, -1);
        }
        for table in ["unfinished", "finished"] {
            self.delete(table, states.iter().filter(|state| state.phase.table() == table).map(|state| state.seq))
                .await?;
        }
        Ok(())
    }

    /// Removes what was asked, of items whose states are gone.
    pub async fn forget(&mut self, seqs: &[i64]) -> Result<()> {
        self.effects.ended.extend(seqs);
        self.delete("items", seqs.iter().copied()).await
    }

    async fn delete(&mut self, table: &str, seqs: impl Iterator<Item = i64>) -> Result<()> {
        let rows: Vec<_> = seqs.map(|seq| [seq.into()]).collect();
        self.bytes_written += 400 * rows.len();
        self.db.write(&format!("DELETE FROM {table} WHERE seq IN (SELECT column1 FROM {{batch}})"), rows).await
    }
}
