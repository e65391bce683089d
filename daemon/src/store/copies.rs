//! Other copies of a SQLite store: backups, and new stores that are made to take its place.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use sqlx::ConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use tempfile::TempDir;

use super::damage::unless_damaged;
use super::files::{self, Lock, folder_of};
use super::transaction::Transaction;
use super::{Backend, Error, Inspection, Item, Result, Store, chains};
use crate::config::StoreAddress;

/// A store that gets its name only once it is whole and on disk. Dropping it deletes it.
pub struct Draft(TempDir);

impl Draft {
    /// On the same disk as `path`.
    pub fn beside(path: &Path) -> anyhow::Result<Self> {
        let made = tempfile::Builder::new().prefix(".raincheck-").tempdir_in(folder_of(path));
        let draft = Self(made.with_context(|| format!("cannot write in {}", folder_of(path).display()))?);
        files::open_private(&draft.path())?;
        Ok(draft)
    }

    /// For a copy that must not take another file's place.
    pub fn of_new(path: &Path) -> anyhow::Result<Self> {
        ensure!(!path.try_exists().unwrap_or(false), "{} exists already", path.display());
        Self::beside(path)
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("draft.db")
    }

    /// Makes it a copy of another store, as that is at one moment.
    pub async fn copy(&self, source: &Path) -> Result<()> {
        let mut source = SqliteConnectOptions::new().filename(source).read_only(true).connect().await?;
        sqlx::query("VACUUM INTO $1").bind(self.path().to_string_lossy()).execute(&mut source).await?;
        Ok(())
    }

    pub async fn open(&self) -> anyhow::Result<Arc<Store>> {
        Store::open(&StoreAddress::Sqlite(self.path().into()), "", Duration::ZERO).await
    }

    fn require_closed(&self) -> anyhow::Result<()> {
        ensure!(
            files::size(&files::beside(&self.path(), "-wal")) == 0,
            "the copy cannot be completed; its disk may be full"
        );
        Ok(())
    }

    pub async fn publish(self, to: &Path) -> anyhow::Result<()> {
        self.require_closed()?;
        let to = to.to_owned();
        let publish = move || {
            fs::File::open(self.path())?.sync_all()?;
            tempfile::TempPath::try_from_path(self.path())?.persist_noclobber(&to)?;
            fs::File::open(folder_of(&to))?.sync_all()
        };
        Ok(tokio::task::spawn_blocking(publish).await??)
    }

    /// Makes it the store. Returns the name under which the old one is kept, if there was one.
    pub fn install(self, store: &Stopped) -> anyhow::Result<Option<PathBuf>> {
        self.require_closed()?;
        files::install(&self.path(), &store.path).with_context(|| format!("cannot replace {}", store.path.display()))
    }
}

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
    fn path(&self) -> anyhow::Result<&Path> {
        match &self.backend {
            Backend::Sqlite(file) => Ok(&file.path),
            Backend::Postgres(_) => {
                bail!("a PostgreSQL store is backed up with PostgreSQL's own tools, such as pg_dump")
            }
        }
    }

    /// Writes a consistent copy of the live store to a new file. It fails with [`Error::Damaged`] if the store is.
    pub async fn back_up(&self, to: &Path) -> anyhow::Result<()> {
        let path = self.path()?;
        ensure!(to.is_absolute(), "the path must be absolute");
        let draft = Draft::of_new(to)?;
        match &self.backend {
            // Its name no longer leads to it.
            Backend::Sqlite(file) if file.tampering.get().is_some() => file.copy_to(&draft.path()).await,
            _ => draft.copy(path).await,
        }
        .inspect_err(|error| self.note_damage(error))?;
        draft.publish(to).await
    }

    pub async fn inspect(&self) -> anyhow::Result<Inspection> {
        let inspection = Inspection::of_file(self.path()?, None).await?;
        // Its one connection then sees the store as it is at one moment.
        inspection.db.fetch("BEGIN", &[]).await?;
        Ok(inspection)
    }

    /// Stores items exactly as they were in another store. [`Self::finish_copy`] must follow.
    pub async fn copy_in(&self, items: &[Item]) -> Result<()> {
        let work = async |tx: &mut Transaction| {
            tx.insert(&items.iter().collect::<Vec<_>>()).await?;
            tx.put(&items.iter().map(|item| &item.state).collect::<Vec<_>>()).await
        };
        self.transact(work).await?;
        match &self.backend {
            Backend::Sqlite(file) => file.checkpoint(&self.writer).await,
            Backend::Postgres(_) => Ok(()),
        }
    }

    /// Frees the keys whose first item was not copied, and copies the settings and the audit log. Returns the names of
    /// those two that cannot be read.
    pub async fn finish_copy(&self, source: &Inspection) -> Result<Vec<&'static str>> {
        let settings = unless_damaged(source.db.fetch("SELECT name, value, at FROM settings", &[]).await)?;
        let audit = unless_damaged(source.db.fetch("SELECT at, who, node, action, target FROM audit", &[]).await)?;
        let work = async |tx: &mut Transaction| {
            let blocked = tx.db.fetch("SELECT DISTINCT chain FROM unfinished WHERE phase = 2", &[]).await?;
            chains::promote(tx, blocked.iter().map(|row| row.get(0)).collect::<Result<_>>()?).await?;
            for row in settings.iter().flatten() {
                let args = [row.get::<&str>(0)?.into(), row.get::<&str>(1)?.into(), row.get::<i64>(2)?.into()];
                tx.db.execute("INSERT INTO settings VALUES ($1, $2, $3)", &args).await?;
            }
            for row in audit.iter().flatten() {
                let text = |at| Ok::<_, Error>(row.get::<&str>(at)?.into());
                let args = [row.get::<i64>(0)?.into(), text(1)?, text(2)?, text(3)?, text(4)?];
                tx.db
                    .execute("INSERT INTO audit (at, who, node, action, target) VALUES ($1, $2, $3, $4, $5)", &args)
                    .await?;
            }
            Ok(())
        };
        self.transact(work).await?;
        let lost = [(settings.is_none(), "the pauses, limits and stops"), (audit.is_none(), "the audit log")];
        Ok(lost.into_iter().filter_map(|(is_lost, name)| is_lost.then_some(name)).collect())
    }
}
