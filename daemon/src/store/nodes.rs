//! Leases. Each start of a node has a row, and its attempts are its own only while that row has not expired, by the
//! database's clock.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::connection::{Connection, NOW};
use super::damage::unless_damaged;
use super::{Error, Result, State, Store};
use crate::model::{Millis, Minter, millis};

/// How long a lost node is still listed.
const REMEMBERED: Millis = 3_600_000;

#[derive(Clone, Debug)]
pub struct NodeRow {
    pub run: i64,
    pub name: String,
    pub seen_at: Millis,
    pub live: bool,
    /// Opaque here, and empty until its first heartbeat.
    pub report: Vec<u8>,
}

/// How long a slot stays with a node that has gone silent, which may be frozen and may yet wake.
const SLOT_KEPT: Millis = 86_400_000;
/// A node that has not renewed its lease for this long is not just busy.
const FROZEN: Millis = 2000;

/// What a renewal has found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Renewal {
    Usual,
    /// The store has forgotten an earlier one, so it has lost commits.
    AfterLoss,
}

/// Gives the node a slot that no other has. Returns that, and the highest sequence number so far.
pub(super) async fn register(db: &mut Connection, run: i64, name: &str, lease: Duration) -> Result<(i64, i64)> {
    let now = db.either(NOW[0], NOW[1]);
    db.begin();
    db.lock([0].into_iter()).await?;
    // SQLite's one daemon holds the lock file, so whoever was here before is dead, whatever the lease says.
    let gone = db.either("true".into(), format!("seen_at < {now} - {SLOT_KEPT}"));
    db.execute(&format!("DELETE FROM nodes WHERE run = $1 OR {gone}"), &[run.into()]).await?;
    // A start that this one replaces is no longer listed.
    db.execute(&format!("UPDATE nodes SET expires_at = 0 WHERE name = $1 AND expires_at < {now}"), &[name.into()])
        .await?;
    let rows = db.fetch(&format!("SELECT slot, expires_at - {now} FROM nodes ORDER BY seen_at"), &[]).await?;
    let taken = rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<Result<Vec<(i64, Millis)>>>()?;
    let unused = (0..Minter::SLOTS).find(|slot| taken.iter().all(|(taken, _)| taken != slot));
    let slot = unused.or(taken.iter().find(|(_, lease_left)| *lease_left < 0).map(|(slot, _)| *slot));
    let slot =
        slot.ok_or_else(|| Error::Refused(format!("the store has {} nodes, which is the most", Minter::SLOTS)))?;
    db.execute("DELETE FROM nodes WHERE slot = $1", &[slot.into()]).await?;
    let args = [run.into(), slot.into(), name.into(), millis(lease).into(), b""[..].into()];
    db.execute(&format!("INSERT INTO nodes VALUES ($1, $2, $3, {now}, {now} + $4, $5, 0)"), &args).await?;
    db.commit().await?;
    // With that page damaged, the clock alone keeps new numbers apart from the old.
    let highest = unless_damaged(db.fetch("SELECT seq FROM items ORDER BY seq DESC LIMIT 1", &[]).await)?;
    Ok((slot, highest.unwrap_or_default().first().map_or(Ok(0), |row| row.get(0))?))
}

impl Store {
    fn now_sql(&self) -> &'static str {
        self.housekeepers.either(NOW[0], NOW[1])
    }

    /// Extends this node's lease on a shared store, or takes it up again if it has run out.
    pub async fn renew(&self, name: &str, lease: Duration, report: &[u8]) -> Result<Renewal> {
        let (now, before) = (self.now_sql(), self.renewals.load(Relaxed));
        // The subquery sees the row as it was before this statement.
        let sql = format!(
            "INSERT INTO nodes VALUES ($1, $2, $3, {now}, {now} + $4, $5, $6) ON CONFLICT (run)
             DO UPDATE SET seen_at = excluded.seen_at, expires_at = excluded.expires_at, report = excluded.report,
                           renewals = greatest(nodes.renewals, excluded.renewals)
             RETURNING (SELECT renewals FROM nodes WHERE run = $1)"
        );
        let (run, slot, span) = (self.run.into(), self.minter.slot().into(), millis(lease).into());
        let mut db = self.housekeepers.connection().await?;
        match db.fetch(&sql, &[run, slot, name.into(), span, report.into(), (before + 1).into()]).await {
            Ok(rows) => {
                self.renewals.store(before + 1, Relaxed);
                let found = rows.first().map_or(Ok(None), |row| row.get::<Option<i64>>(0))?;
                Ok(if found.is_some_and(|found| found < before) { Renewal::AfterLoss } else { Renewal::Usual })
            }
            // This node's row has gone, and another node has been given its slot.
            Err(Error::Duplicate) => {
                self.minter.move_to(register(&mut db, self.run, name, lease).await?.0);
                self.renewals.store(0, Relaxed);
                Ok(Renewal::Usual)
            }
            Err(error) => Err(error),
        }
    }

    /// Ends the transactions of other nodes that have frozen in them, which frees their locks. Returns those nodes' names.
    pub async fn end_frozen_transactions(&self) -> Result<Vec<String>> {
        let sql = format!(
            "WITH frozen AS MATERIALIZED (
                 SELECT pid, name FROM (SELECT name FROM nodes GROUP BY 1 HAVING max(seen_at) < {} - {FROZEN}) AS silent
                 JOIN pg_stat_activity ON application_name = left('raincheckd ' || name, 63)
                 WHERE datname = current_database() AND usename = current_user AND wait_event_type = 'Client'
                   AND xact_start IS NOT NULL AND state_change < clock_timestamp() - interval '1 s')
             SELECT name FROM frozen WHERE pg_terminate_backend(pid)",
            self.now_sql()
        );
        self.housekeepers.fetch(&sql, &[]).await?.iter().map(|row| row.get(0)).collect()
    }

    /// Every node but this one.
    pub async fn other_nodes(&self) -> Result<Vec<NodeRow>> {
        let now = self.now_sql();
        let sql = format!(
            "SELECT run, name, seen_at, expires_at - {now}, report FROM nodes
             WHERE run <> $1 AND expires_at > {now} - {REMEMBERED} ORDER BY name"
        );
        let read = |row: &super::connection::Row| {
            let live = row.get::<i64>(3)? > 0;
            Ok(NodeRow { run: row.get(0)?, name: row.get(1)?, seen_at: row.get(2)?, live, report: row.get(4)? })
        };
        self.housekeepers.fetch(&sql, &[self.run.into()]).await?.iter().map(read).collect()
    }

    /// Attempts whose node's lease has run out: each item's sequence number and fence, and the node's name if known. A
    /// step of the clock ends every lease at once, so there are none unless this node's own is still good.
    pub async fn orphans(&self, limit: i64) -> Result<Vec<(i64, i64, Option<String>)>> {
        let now = self.now_sql();
        let sql = format!(
            "SELECT seq, fence, (SELECT name FROM nodes WHERE run = runner) FROM unfinished
             WHERE phase = 1 AND runner <> $1 AND runner NOT IN (SELECT run FROM nodes WHERE expires_at > {now}) {}
             ORDER BY seq LIMIT $2",
            self.housekeepers.either(
                "AND +seq NOT IN unreadable".into(),
                format!("AND (SELECT expires_at FROM nodes WHERE run = $1) > {now}")
            )
        );
        let rows = self.housekeepers.fetch(&sql, &[self.run.into(), limit.into()]).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?, row.get(2)?))).collect()
    }

    /// The attempts that the store has as running here. It waits for any commit of this node's that is still under way.
    pub async fn running_here(&self) -> Result<Vec<Running>> {
        Ok(self.transact(async |tx| running(&mut tx.db, self.run).await).await?.0)
    }

    /// The same, as far as they have been committed. It does not hold up the writer.
    pub async fn running_here_so_far(&self) -> Result<Vec<Running>> {
        running(&mut self.housekeepers.connection().await?, self.run).await
    }

    /// Writes a running item's progress, unless another attempt has taken it.
    pub async fn save_progress(&self, state: &State) -> Result<()> {
        let sql = "UPDATE unfinished SET progress = $3 WHERE seq = $1 AND fence = $2 AND phase + 0 = 1";
        let changed = self.keep_house(sql, &[state.seq.into(), state.fence.into(), state.progress[..].into()]).await?;
        if changed == 1 { Ok(()) } else { Err(Error::Fenced) }
    }

    pub(super) async fn leave(&self) -> Result<()> {
        self.keep_house("DELETE FROM nodes WHERE run = $1", &[self.run.into()]).await.map(drop)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Running {
    pub seq: i64,
    pub fence: i64,
    pub started_at: Millis,
}

async fn running(db: &mut Connection, run: i64) -> Result<Vec<Running>> {
    let sql = "SELECT seq, fence, started_at FROM unfinished WHERE phase = 1 AND runner = $1";
    let rows = db.fetch(sql, &[run.into()]).await?;
    rows.iter().map(|row| Ok(Running { seq: row.get(0)?, fence: row.get(1)?, started_at: row.get(2)? })).collect()
}
