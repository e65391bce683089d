//! Leases. Each start of a node has a row, and its attempts are its own only while that row has not expired, by the
//! database's clock.

use std::time::{Duration, Instant};

use super::connection::{Connection, NOW};
use super::{Error, Result, Store};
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

/// Gives the node a slot that no other has, and the highest sequence number so far.
pub(super) async fn register(db: &mut Connection, run: i64, name: &str, lease: Duration) -> Result<(i64, i64)> {
    let now = db.either(NOW[0], NOW[1]);
    db.begin();
    db.lock([0].into_iter()).await?;
    // SQLite's one daemon holds the lock file, so whoever was here before is dead, whatever the lease says.
    let gone =
        db.either("$1 = $1".into(), format!("expires_at < {now} - CASE WHEN name = $1 THEN 0 ELSE {REMEMBERED} END"));
    db.execute(&format!("DELETE FROM nodes WHERE {gone}"), &[name.into()]).await?;
    let taken =
        db.fetch("SELECT slot FROM nodes", &[]).await?.iter().map(|row| row.get(0)).collect::<Result<Vec<i64>>>()?;
    let slot = (0..Minter::SLOTS).find(|slot| !taken.contains(slot));
    let slot =
        slot.ok_or_else(|| Error::Refused(format!("the store has {} nodes, which is the most", Minter::SLOTS)))?;
    let args = [run.into(), slot.into(), name.into(), millis(lease).into(), b""[..].into()];
    db.execute(&format!("INSERT INTO nodes VALUES ($1, $2, $3, {now}, {now} + $4, $5)"), &args).await?;
    let highest = db.fetch("SELECT seq FROM items ORDER BY seq DESC LIMIT 1", &[]).await?;
    let highest = highest.first().map_or(Ok(None), |row| row.get(0))?;
    if db.either(true, false) {
        // If the host's clock has gone back, what was due when the newest item came would wait out the step.
        let newest = "(SELECT created_at FROM items WHERE seq = $1)";
        if !db.fetch(&format!("SELECT 1 WHERE {newest} > {now}"), &[highest.into()]).await?.is_empty() {
            let sql = format!("UPDATE unfinished SET at = {now} WHERE phase <> 3 AND at BETWEEN {now} AND {newest}");
            db.execute(&sql, &[highest.into()]).await?;
        }
    }
    db.commit().await?;
    Ok((slot, highest.unwrap_or(0)))
}

impl Store {
    fn now_sql(&self) -> &'static str {
        self.housekeepers.either(NOW[0], NOW[1])
    }

    pub async fn sync_clock(&self) -> Result<()> {
        let mut db = self.housekeepers.connection().await?;
        let asked = Instant::now();
        self.clock.sync(db.now().await?, asked);
        Ok(())
    }

    /// Extends this node's lease, or takes it up again if it has run out.
    pub async fn renew(&self, name: &str, lease: Duration, report: &[u8]) -> Result<()> {
        let now = self.now_sql();
        let sql = format!(
            "INSERT INTO nodes VALUES ($1, $2, $3, {now}, {now} + $4, $5) ON CONFLICT (run)
             DO UPDATE SET seen_at = excluded.seen_at, expires_at = excluded.expires_at, report = excluded.report"
        );
        let args = [self.run.into(), self.slot.into(), name.into(), millis(lease).into(), report.into()];
        self.keep_house(&sql, &args).await.map(drop)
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

    /// Attempts whose node's lease has run out: each item's sequence number and fence, and the node's name if known.
    pub async fn orphans(&self, limit: i64) -> Result<Vec<(i64, i64, Option<String>)>> {
        let sql = format!(
            "SELECT seq, fence, (SELECT name FROM nodes WHERE run = runner) FROM unfinished
             WHERE phase = 1 AND runner <> $1 AND runner NOT IN (SELECT run FROM nodes WHERE expires_at > {}) ORDER BY seq LIMIT $2",
            self.now_sql()
        );
        let rows = self.housekeepers.fetch(&sql, &[self.run.into(), limit.into()]).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?, row.get(2)?))).collect()
    }

    /// The attempts that the store has as running here. It waits for any commit of this node's that is still under way.
    pub async fn running_here(&self) -> Result<Vec<(i64, i64)>> {
        let work = async |tx: &mut super::Transaction| {
            let rows = tx
                .db
                .fetch("SELECT seq, fence FROM unfinished WHERE phase = 1 AND runner = $1", &[self.run.into()])
                .await?;
            rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
        };
        Ok(self.transact(work).await?.0)
    }

    pub(super) async fn leave(&self) -> Result<()> {
        self.keep_house("DELETE FROM nodes WHERE run = $1", &[self.run.into()]).await.map(drop)
    }
}
