//! The embedded store: its file, its lock and its write-ahead log.

use std::fs::{self, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use sqlx::ConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use tokio::sync::{Mutex, Notify};

use super::connection::{Connection, Pool};
use super::error::migration_failed;
use super::reserve::Reserve;
use super::{Backend, Error, Opened, Result, Vitals};

/// About how much is written to the log between checkpoints. More lets a hot page be copied fewer times.
const CHECKPOINT_BYTES: usize = 16 << 20;
/// A log past this many pages is worth making readers finish for.
const LONG_LOG_PAGES: i64 = 16_384;
/// Every commit rewrites the last page of each table and index that it touches.
const BYTES_PER_COMMIT: usize = 40 << 10;

pub struct File {
    pub path: PathBuf,
    /// Held for as long as the daemon runs. It is not on the store itself, so `sqlite3` can still open that.
    _lock: fs::File,
    pub(super) reserve: Reserve,
    checkpointer: Pool,
    logged: AtomicUsize,
    log_is_long: Notify,
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// SQLite gives its log and index the permissions of the store.
fn open_private(path: &Path) -> anyhow::Result<fs::File> {
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

pub async fn open(path: &Path) -> anyhow::Result<Opened> {
    // Only if it is new: closing a descriptor would drop the locks of any connection that this process has to it.
    if !path.exists() {
        open_private(path)?;
    }
    // Through any link, so that two names for one store share a lock.
    let path = &fs::canonicalize(path)?;
    let lock = open_private(&beside(path, ".lock"))?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => bail!("another raincheckd is already using the store {}", path.display()),
        Err(TryLockError::Error(cause)) => bail!("cannot lock the store {}: {cause}", path.display()),
    }
    let reserve = beside(path, ".reserve");
    let reserve = Reserve::new(open_private(&reserve)?, reserve)?;
    let options = SqliteConnectOptions::new()
        .filename(path)
        .foreign_keys(false)
        .row_buffer_size(1024)
        .busy_timeout(Duration::from_secs(1))
        .synchronous(SqliteSynchronous::Full)
        .pragma("temp_store", "MEMORY");
    let writing = (options.clone().journal_mode(SqliteJournalMode::Wal).statement_cache_capacity(256))
        .pragma("cache_size", "-4096")
        .pragma("secure_delete", "FAST")
        .pragma("journal_size_limit", (64 << 20).to_string())
        // Only a backstop: checkpoints have a thread of their own.
        .pragma("wal_autocheckpoint", "65536");
    let pool = |size| {
        SqlitePoolOptions::new().max_connections(size).test_before_acquire(false).idle_timeout(None).max_lifetime(None)
    };
    let writers =
        pool(1).connect_with(writing).await.with_context(|| format!("cannot open the store {}", path.display()))?;
    raincheck_migrations::SQLITE.run(&writers).await.map_err(migration_failed)?;
    let reading = options.clone().pragma("query_only", "ON").pragma("cache_size", "-1024");
    // Each pool keeps a connection open, so that it still works when descriptors run out.
    let readers = Pool::Sqlite(pool(4).connect_with(reading.clone()).await?);
    let housekeepers = Pool::Sqlite(pool(1).connect_with(reading).await?);
    let checkpointer = Pool::Sqlite(pool(1).connect_with(options.busy_timeout(Duration::from_millis(200))).await?);
    reserve.hold();
    let file =
        File { path: path.clone(), _lock: lock, reserve, checkpointer, logged: 0.into(), log_is_long: Notify::new() };
    Ok(Opened { backend: Backend::Sqlite(file), readers, housekeepers, writers: Pool::Sqlite(writers) })
}

impl File {
    /// A failure may be for want of space, which starting the log over gives.
    pub fn note_write(&self, bytes: usize, committed: bool) {
        if !committed {
            self.reserve.write_failed();
        }
        if self.logged.fetch_add(bytes + BYTES_PER_COMMIT, Ordering::Relaxed) > CHECKPOINT_BYTES || !committed {
            self.logged.store(0, Ordering::Relaxed);
            self.log_is_long.notify_one();
        }
    }

    pub async fn checkpoint_forever(&self, writer: &Mutex<Option<Connection>>) {
        loop {
            self.log_is_long.notified().await;
            if let Err(error) = self.checkpoint(writer).await {
                tracing::debug!("checkpoint failed: {error}");
            }
        }
    }

    /// The log starts over only if a writer finds all of it copied, which under steady load never happens by chance.
    /// So most is copied beside the writer, and the last few pages while it waits.
    async fn checkpoint(&self, writer: &Mutex<Option<Connection>>) -> Result<()> {
        const PASSIVE: &str = "PRAGMA wal_checkpoint(PASSIVE)";
        let mut db = self.checkpointer.connection().await?;
        db.execute(PASSIVE, &[]).await?;
        let pages: i64 = db.fetch(PASSIVE, &[]).await?.first().map_or(Ok(0), |row| row.get(1))?;
        let _turn = writer.lock().await;
        db.execute(if pages > LONG_LOG_PAGES { "PRAGMA wal_checkpoint(RESTART)" } else { PASSIVE }, &[]).await.map(drop)
    }

    /// The copy gets its name only once it is whole and on disk, and never in place of another file.
    pub async fn back_up(&self, to: &Path) -> anyhow::Result<()> {
        ensure!(to.is_absolute(), "the path must be absolute");
        ensure!(!to.try_exists().unwrap_or(false), "{} exists already", to.display());
        let folder = to.parent().unwrap_or(to).to_owned();
        let partial = tempfile::NamedTempFile::new_in(&folder)
            .with_context(|| format!("the daemon cannot write in {}", folder.display()))?;
        let mut source = SqliteConnectOptions::new().filename(&self.path).read_only(true).connect().await?;
        sqlx::query("VACUUM INTO $1").bind(partial.path().to_string_lossy()).execute(&mut source).await?;
        let to = to.to_owned();
        let publish = move || {
            partial.as_file().sync_all()?;
            partial.persist_noclobber(to)?;
            fs::File::open(folder)?.sync_all()
        };
        Ok(tokio::task::spawn_blocking(publish).await??)
    }

    /// For when the disk has no room to spare.
    pub(super) async fn require_freed_pages(&self, db: &Pool, bytes: usize) -> Result<()> {
        let sql = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
        let freed: i64 = db.fetch(sql, &[]).await?.first().map_or(Ok(0), |row| row.get(0))?;
        if self.reserve.fits(bytes as u64, freed.cast_unsigned(), self.size("-wal")) {
            return Ok(());
        }
        let mib = self.reserve.shortfall().div_ceil(1 << 20);
        Err(Error::Unavailable(format!("its disk is full; free {mib} MiB there, or delete items")))
    }

    fn size(&self, suffix: &str) -> u64 {
        fs::metadata(beside(&self.path, suffix)).map_or(0, |file| file.len())
    }

    pub fn vitals(&self) -> Vitals {
        let free_bytes = self.reserve.free_bytes();
        Vitals { bytes: self.size("") + self.size("-wal"), free_bytes, oldest_transaction: None }
    }

    pub async fn close(&self) {
        self.reserve.remove();
        self.checkpointer.close().await;
    }
}
