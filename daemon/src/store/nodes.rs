//! Leases. Each start of a node has a row, and its attempts are its own only while that row has not expired, by the
//! database's clock.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;

use super::database::{Database, Engine};
use super::error::unless_damaged;
use super::sql::{FromRow, Pool, Row};
use super::{Changes, Error, Patience, Result, State, Store, Transaction};
use crate::model::{Millis, Minter, millis};

/// How long a lost node is still listed.
const REMEMBERED: Millis = 3_600_000;
/// How long a slot stays with a node that has gone silent, which may be frozen and may yet wake.
const SLOT_KEPT: Millis = 86_400_000;
/// A node that has not renewed its lease for this long is not just busy.
const FROZEN: Millis = 2000;

#[derive(Clone, Debug)]
pub struct NodeRow {
    pub run: i64,
    pub name: String,
    pub seen_at: Millis,
    pub live: bool,
    /// What the node has said of itself. It is empty until its first heartbeat.
    pub report: Bytes,
}

impl FromRow for NodeRow {
    fn take(row: &mut Row) -> Result<Self> {
        let ((run, name, seen_at), lease_left, report) = row.take::<(_, Millis, _)>()?;
        Ok(Self { run, name, seen_at, live: lease_left > 0, report })
    }
}

/// An attempt whose node's lease has run out.
#[derive(Clone, Debug)]
pub struct Orphan {
    pub seq: i64,
    pub fence: i64,
    /// The node's name, if it is still known.
    pub node: Option<String>,
}

/// What a renewal has found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Renewal {
    Usual,
    /// The store has forgotten an earlier renewal, so it has lost commits.
    AfterLoss,
}

impl Database {
    /// Gives the node a slot that no other has, and returns that slot.
    pub(super) async fn register(&self, run: i64, name: &str, lease: Duration) -> Result<i64> {
        let mut tx = self.begin().await?;
        tx.lock_keys(&[0], Patience::Long).await?;
        let now: Millis = tx.run("read_clock", &[]).await?.pop().unwrap_or_default();
        tx.run::<()>("forget_old_nodes", &[run.into(), (now - SLOT_KEPT).into(), name.into(), now.into()]).await?;
        let taken = tx.run::<(i64, Millis)>("read_slots", &[]).await?;
        let unused = (0..Minter::SLOTS).find(|slot| taken.iter().all(|(taken, _)| taken != slot));
        let slot = unused.or(taken.iter().find(|(_, expires_at)| *expires_at < now).map(|(slot, _)| *slot));
        let slot =
            slot.ok_or_else(|| Error::Refused(format!("the store has {} nodes, which is the most", Minter::SLOTS)))?;
        tx.run::<()>("add_node", &[run.into(), slot.into(), name.into(), now.into(), millis(lease).into()]).await?;
        tx.commit(&Changes::default()).await?;
        if let Engine::Postgres(server) = &self.engine {
            server.slot.store(slot, Relaxed);
        }
        Ok(slot)
    }

    /// If that page is damaged, the clock alone keeps new numbers apart from the old ones.
    pub(super) async fn highest_seq(&self) -> Result<i64> {
        let highest = unless_damaged(self.read::<Option<i64>>(Pool::Housekeepers, "read_highest_seq", &[]).await)?;
        Ok(highest.into_iter().flatten().flatten().next().unwrap_or(0))
    }
}

impl Store {
    /// Extends this node's lease on a shared store, or takes it up again if it has run out.
    pub async fn renew(&self, name: &str, lease: Duration, report: &[u8]) -> Result<Renewal> {
        let before = self.renewals.load(Relaxed);
        let (run, slot, span) = (self.run.into(), self.minter.slot().into(), millis(lease).into());
        let args = [run, slot, name.into(), span, report.into(), (before + 1).into()];
        match self.database.execute::<Option<i64>>("renew_lease", &args).await {
            Ok(found) => {
                self.renewals.store(before + 1, Relaxed);
                Ok(if found.iter().flatten().any(|found| *found < before) {
                    Renewal::AfterLoss
                } else {
                    Renewal::Usual
                })
            }
            // This node's row has gone, and another node has been given its slot.
            Err(Error::Duplicate) => {
                self.minter.move_to(self.database.register(self.run, name, lease).await?);
                self.renewals.store(0, Relaxed);
                Ok(Renewal::Usual)
            }
            Err(error) => Err(error),
        }
    }

    /// Ends the transactions of other nodes that have frozen in them, which frees their locks. Returns those nodes' names.
    pub async fn end_frozen_transactions(&self) -> Result<Vec<String>> {
        self.database.execute("end_frozen_transactions", &[FROZEN.into()]).await
    }

    pub async fn other_nodes(&self) -> Result<Vec<NodeRow>> {
        self.database.read(Pool::Housekeepers, "read_other_nodes", &[self.run.into(), REMEMBERED.into()]).await
    }

    pub async fn orphans(&self, limit: i64) -> Result<Vec<Orphan>> {
        let found = self.database.read(Pool::Housekeepers, "read_orphans", &[self.run.into(), limit.into()]).await?;
        Ok(found.into_iter().map(|(seq, fence, node)| Orphan { seq, fence, node }).collect())
    }

    /// Returns the items that the store has as running here. It waits for any commit of this node that is under way.
    pub async fn running_here(&self) -> Result<Vec<State>> {
        let mut tx = self.begin().await?;
        let running = tx.claimed_by(self.run).await?;
        tx.commit(&Changes::default()).await.map(|_| running)
    }

    /// As [`Self::running_here`], but only as far as they have been committed. It does not hold up the writer.
    pub async fn running_here_so_far(&self) -> Result<Vec<State>> {
        self.database.read(Pool::Housekeepers, "read_claimed_by", &[self.run.into()]).await
    }

    /// Writes a running item's progress. It fails if another attempt has taken the item.
    pub async fn save_progress(&self, state: &State, progress: &[u8]) -> Result<()> {
        let args = [state.seq.into(), state.fence.into(), progress.into()];
        let saved = self.database.execute::<()>("save_progress_if_current", &args).await?.pop();
        saved.ok_or_else(|| Error::Refused("another node has taken over the attempt".into()))
    }
}
