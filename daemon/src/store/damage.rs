//! Keeping damage to the items that it has touched.

use std::collections::HashSet;

use super::connection::Connection;
use super::transaction::Transaction;
use super::{Claim, Effects, Error, Result, State, Store};
use crate::model::Millis;

const UNREADABLE: &str = "the stored request cannot be read, so it is not sent";

/// `None` in place of [`Error::Damaged`].
pub(super) fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Damaged(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// The items whose rows must not be touched. PostgreSQL keeps long values apart, so there the rows themselves are sound.
pub(super) async fn unreadable(db: &mut Connection) -> Result<HashSet<i64>> {
    match db {
        Connection::Sqlite(_) => {
            db.fetch("SELECT seq FROM unreadable", &[]).await?.iter().map(|row| row.get(0)).collect()
        }
        Connection::Postgres(_) => Ok(HashSet::new()),
    }
}

impl Store {
    pub(super) fn note_damage(&self, error: &Error) {
        if let Error::Damaged(cause) = error {
            _ = self.damage.set(cause.clone());
        }
    }

    /// What is known to be damaged, if anything is.
    pub(super) async fn known_damage(&self) -> Result<Option<String>> {
        let sql = "SELECT count(*) FROM unreadable u WHERE $1 = 1 OR EXISTS (SELECT 1 FROM items WHERE seq = u.seq)";
        let counted = self.readers.fetch(sql, &[self.readers.either(1, 0).into()]).await?;
        Ok(match counted.first().map_or(Ok(0), |row| row.get::<i64>(0))? {
            0 => self.damage.get().cloned(),
            count => {
                Some(format!("it holds back {}", raincheck_common::numbers::several(count.unsigned_abs(), "item")))
            }
        })
    }

    /// The items that a claim would take. Only an index is read.
    pub async fn next_due(&self, claim: &Claim, now: Millis) -> Result<Vec<i64>> {
        let sql = format!(
            "SELECT seq FROM unfinished WHERE phase = 0 AND queue = $1 AND target = $2 AND at <= $3 {}
             ORDER BY at, seq LIMIT $4",
            self.readers.either("AND +seq NOT IN unreadable", "")
        );
        let args = [(&claim.lane.queue).into(), (&claim.lane.target.0).into(), now.into(), (claim.count as i64).into()];
        self.readers.fetch(&sql, &args).await?.iter().map(|row| row.get(0)).collect()
    }

    /// Leaves these items as they are until the store is salvaged. Returns how many were not so already.
    pub async fn pass_over(&self, seqs: &[i64]) -> Result<u64> {
        let sql = "INSERT INTO unreadable SELECT * FROM {batch} WHERE true ON CONFLICT DO NOTHING";
        let rows = seqs.iter().map(|seq| [(*seq).into()]).collect();
        Ok(self.transact(async |tx| tx.db.batch(sql, rows).await).await?.0.changed)
    }

    /// If an item cannot be read, takes it out of the way of the others, and breaks it if its state is still readable.
    /// `None` if that has changed nothing.
    pub async fn set_aside_if_unreadable(&self, seq: i64) -> Result<Option<Effects>> {
        if unless_damaged(self.load(seq).await)?.is_some() {
            return Ok(None);
        }
        let is_new = self.pass_over(&[seq]).await? > 0;
        // Its progress may be what is damaged, so that is neither read nor written.
        let work = async |tx: &mut Transaction| {
            let (columns, locked) = (State::COLUMNS, tx.db.either("", "FOR UPDATE"));
            let sql = format!("SELECT {columns}, NULL FROM unfinished s WHERE seq = $1 AND phase < 2 {locked}");
            for row in tx.db.fetch(&sql, &[seq.into()]).await? {
                let (before, now) = (State::read(&row)?, self.clock.now());
                tx.effects.count(&before, -1);
                tx.effects.count(&before.broken(now, UNREADABLE, UNREADABLE.into()), 1);
                tx.effects.ended.push(seq);
                let sql = "UPDATE unfinished SET phase = 3, at = $2, runner = NULL, started_at = NULL, reason = 2,
                               cause = $3, error = $4, failed_at = $2 WHERE seq = $1";
                tx.db.execute(sql, &[seq.into(), now.into(), UNREADABLE.into(), UNREADABLE.as_bytes().into()]).await?;
            }
            Ok(())
        };
        let effects = unless_damaged(self.transact(work).await)?.map(|((), effects)| effects).unwrap_or_default();
        Ok(Some(effects).filter(|effects| is_new || !effects.ended.is_empty()))
    }
}
