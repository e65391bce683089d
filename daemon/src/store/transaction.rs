//! The few moves that every change is made of. Each notes its effect on the counts as it goes.

use super::connection::{Arg, Change, Connection};
use super::{Effects, Item, Phase, Result, State};
use crate::model::Lane;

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

    /// For a transaction whose answer rests on a row that it has only read. On PostgreSQL that row may be visible though
    /// it never reached the synchronous standby, and only a commit that writes something waits for the standby.
    pub fn confirm(&mut self, lane: &Lane) {
        self.effects.of(lane).must_be_written = self.db.either(false, true);
    }

    /// Stores what was asked. The items' states are put separately.
    pub async fn insert(&mut self, items: &[&Item]) -> Result<()> {
        /// A key lands on a page of its own, somewhere in its index.
        const BYTES_PER_KEY: usize = 4096;
        let mut rows = Vec::with_capacity(items.len());
        for item @ Item { header, head, body, .. } in items {
            self.bytes_written += head.len() + body.len() + header.dedupe.map_or(0, |_| BYTES_PER_KEY);
            rows.push([
                header.id.seq.into(),
                header.id.secret[..].into(),
                header.created_at.into(),
                header.dedupe.as_ref().map(|digest| &digest[..]).into(),
                header.order_key.as_ref().map(String::as_bytes).into(),
                head[..].into(),
                body[..].into(),
                item.checksum().into(),
            ]);
        }
        self.add("items", rows).await
    }

    /// Adds state rows, each to the table for its phase.
    pub async fn put(&mut self, states: &[&State]) -> Result<()> {
        states.iter().for_each(|state| self.note(state));
        for table in ["unfinished", "finished"] {
            let rows: Vec<_> =
                states.iter().filter(|state| state.phase.table() == table).map(|state| state.args()).collect();
            self.add(table, rows).await?;
        }
        Ok(())
    }

    /// Writes over the rows of running items that stay unfinished, unless another attempt has taken them.
    pub async fn put_back(&mut self, states: &[&State]) -> Result<()> {
        states.iter().for_each(|state| self.note(state));
        let sql = format!(
            "{} unfinished SET phase = column4, at = column5, attempts = column6, runner = column8, started_at = column9,
                 cause = column12, reason = column13, error = column14, failed_at = column15, expires_at = column16,
                 progress = column17, wait = column18
             FROM {{batch}} WHERE seq == column1 AND fence = column7 AND phase + 0 = 1",
            self.db.update()
        );
        let rows = states.iter().map(|state| state.args()).collect();
        self.db.write(Change { fenced: true, ..Change::to("unfinished", &sql) }, rows).await
    }

    fn note(&mut self, state: &State) {
        self.bytes_written += state.progress.len() + state.order.map_or(200, |_| 2048);
        self.effects.count(state, 1);
        match state.phase {
            Phase::Waiting => self.effects.of(&state.lane).falls_due(state.at),
            Phase::Running | Phase::Blocked => {}
            Phase::Broken | Phase::Succeeded | Phase::Cancelled => self.effects.ended.push(state.seq),
        }
    }

    async fn add<const N: usize>(&mut self, table: &'static str, rows: Vec<[Arg<'_>; N]>) -> Result<()> {
        let sql = [self.db.insert(), " INTO ", table, " SELECT * FROM {batch}"].concat();
        self.db.write(Change::to(table, &sql), rows).await
    }

    /// Removes state rows that this transaction has read and locked.
    pub async fn take(&mut self, states: &[&State]) -> Result<()> {
        for state in states {
            self.effects.count(state, -1);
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

    async fn delete(&mut self, table: &'static str, seqs: impl Iterator<Item = i64>) -> Result<()> {
        let rows: Vec<_> = seqs.map(|seq| [seq.into()]).collect();
        self.bytes_written += 400 * rows.len();
        let sql = format!("DELETE FROM {table} WHERE seq {}", self.db.among("SELECT column1 FROM {batch}"));
        self.db.write(Change::to(table, &sql), rows).await
    }
}
