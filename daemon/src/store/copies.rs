//! Copying a SQLite store: backups, and what `salvage` and `restore` need.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::revise::unblock_and_commit;
use super::sql::{Row, Value};
use super::sqlite::File;
use super::sqlite::files::{self, Lock};
use super::{Change, Changes, Draft, Inspection, Result, State, Store, StoredItem, Transaction};
use crate::config::StoreAddress;

/// A SQLite store that no daemon is using, and none can start on while this lives.
pub struct Stopped {
    pub path: PathBuf,
    _lock: Lock,
}

impl Stopped {
    pub fn new(address: &StoreAddress) -> anyhow::Result<Self> {
        let StoreAddress::Sqlite(path) = address else {
            bail!(
                "this is for a SQLite store; a PostgreSQL store is repaired and restored with PostgreSQL's own tools"
            );
        };
        let path = files::resolved(path)?;
        Ok(Self { _lock: Lock::take_for_command(&path).context("stop the daemon first")?, path })
    }
}

impl Store {
    pub async fn open_draft(draft: &Draft) -> anyhow::Result<Arc<Self>> {
        Self::open(&StoreAddress::Sqlite(draft.path().into()), "", Duration::ZERO).await
    }

    fn require_file(&self) -> anyhow::Result<&File> {
        self.file().context("a PostgreSQL store is backed up with PostgreSQL's own tools, such as pg_dump")
    }

    /// Writes a consistent copy of the live store to a new file. It fails with `Error::Damaged` if the store is.
    pub async fn back_up(&self, to: &Path) -> anyhow::Result<()> {
        let file = self.require_file()?;
        ensure!(to.is_absolute(), "the path must be absolute");
        let draft = Draft::of_new(to)?;
        self.database.noting_damage(match file.tampering.get() {
            // The store's name no longer leads to it.
            Some(_) => file.copy_to(&draft.path()).await,
            None => draft.copy(&file.path).await,
        })?;
        draft.publish(to).await
    }

    pub async fn inspect(&self) -> anyhow::Result<Inspection> {
        let inspection = Inspection::of_file(&self.require_file()?.path, None).await?;
        // Its one connection then sees the store as it is at one moment.
        inspection.run::<()>("BEGIN", &[]).await?;
        Ok(inspection)
    }

    /// Stores items exactly as they were in another store. [`Self::finish_copy`] must follow.
    pub async fn copy_in(&self, items: &[StoredItem]) -> anyhow::Result<()> {
        let changes =
            Changes { requests: items.iter().collect(), ..items.iter().map(|item| Change::add(&item.state)).collect() };
        self.begin().await?.commit(&changes).await?;
        Ok(self.require_file()?.checkpoint().await?)
    }

    /// Copies the settings and the audit log, and frees the keys whose first item was not copied. Returns the names of
    /// what cannot be read.
    pub async fn finish_copy(&self, source: &Inspection) -> Result<Vec<&'static str>> {
        let (mut tx, mut lost) = (self.begin().await?, Vec::new());
        for (table, read, add, name) in [
            ("settings", "read_settings", "set_setting", "the pauses, limits and stops"),
            ("audit", "read_audit", "add_audit_entry", "the audit log"),
        ] {
            let rows = source.read::<Row>(read, &[table], &[i64::MAX.into()]).await?;
            lost.extend(rows.is_none().then_some(name));
            for row in rows.iter().flatten().rev() {
                tx.run::<()>(add, &row.values().iter().map(Value::as_arg).collect::<Vec<_>>()).await?;
            }
        }
        let blocked = tx.run::<State>("read_blocked", &[]).await?;
        unblock_and_commit(tx, blocked.iter()).await.map(|_| lost)
    }
}
