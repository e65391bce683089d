//! A new SQLite store that is being made: a backup, or one that is to take the place of another.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use sqlx::ConnectOptions;
use tempfile::TempDir;

use super::files::{self, folder_of};
use super::options;
use crate::store::Result;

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
        let mut source = options(source).read_only(true).connect().await?;
        sqlx::query("VACUUM INTO $1").bind(self.path().to_string_lossy()).execute(&mut source).await?;
        Ok(())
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

    /// Makes it the store, which must be locked and not open. Returns the name under which the old one is kept, if there was one.
    pub fn install(self, store: &Path) -> anyhow::Result<Option<PathBuf>> {
        self.require_closed()?;
        files::install(&self.path(), store).with_context(|| format!("cannot replace {}", store.display()))
    }
}
