//! The embedded store: its connections, its write-ahead log and its disk.
//!
//! What each failure leads to:
//! - The disk runs short: new items are refused, and the backlog goes on. See `reserve`.
//! - An fsync fails in a commit: the commit fails, and the next one writes over its part of the log.
//! - An fsync fails in a checkpoint: the kernel has dropped pages that SQLite believes are in the store, and only the log
//!   still has them. So there is no further checkpoint, not even by closing, and the daemon stops. The next start copies
//!   the whole log again.
//! - A file is deleted or replaced: the daemon writes a new store from the files that it still has open, and stops.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use anyhow::Context;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use tokio::sync::{Mutex, Notify};

use super::connection::{Connection, Pool};
use super::error::migration_failed;
use super::files::{self, Lock, Tampering, beside, open_private};
use super::reserve::{Need, Reserve, Room, Space};
use super::{Backend, Error, Opened, Result, Store, Vitals};

/// About how much is written to the log between checkpoints. More lets a hot page be copied fewer times.
const CHECKPOINT_BYTES: usize = 16 << 20;
/// The same, while the disk is nearly full.
const TIGHT_CHECKPOINT_BYTES: usize = 2 << 20;
/// A log past this many pages is worth making readers finish for.
const LONG_LOG_PAGES: i64 = 16_384;
/// Every commit rewrites the last page of each table and index that it touches.
const BYTES_PER_COMMIT: usize = 40 << 10;

pub struct File {
    pub path: PathBuf,
    _lock: Lock,
    opened: files::Opened,
    pub(super) tampering: OnceLock<Tampering>,
    /// What the last start found written over, if it found anything.
    pub(super) overwritten: Option<String>,
    reserve: Reserve,
    /// Why new items are refused, if they are.
    refusal: parking_lot::Mutex<Option<String>>,
    is_tight: AtomicBool,
    checkpointer: Pool,
    logged: AtomicUsize,
    pub(super) log_is_long: Notify,
}

pub async fn open(path: &Path) -> anyhow::Result<Opened> {
    let path = &files::resolved(path)?;
    let lock = Lock::take(path)?;
    files::require_whole(path)?;
    let overwritten = Store::clear_suspicion(path).await?;
    open_private(path)?;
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
        // SQLite would not say that one of its own checkpoints had failed.
        .pragma("wal_autocheckpoint", "0");
    // Every connection is made now and kept. So it still works when descriptors run out, and is never to another file.
    let pool = |size| {
        let pool = SqlitePoolOptions::new().min_connections(size).max_connections(size).test_before_acquire(false);
        pool.idle_timeout(None).max_lifetime(None)
    };
    let cannot_open = || format!("cannot open the store {}", path.display());
    let writers = pool(1).connect_with(writing).await.map_err(Error::from).with_context(cannot_open)?;
    // The log may hold a commit whose fsync failed. That is only in the kernel's cache, so nothing may be added after it.
    if let Err(error @ Error::Unsynced) =
        Pool::Sqlite(writers.clone()).fetch("PRAGMA wal_checkpoint(RESTART)", &[]).await
    {
        std::mem::forget(writers);
        return Err(error).with_context(cannot_open);
    }
    raincheck_migrations::SQLITE.run(&writers).await.map_err(migration_failed)?;
    let reading = options.clone().pragma("query_only", "ON").pragma("cache_size", "-1024");
    let readers = Pool::Sqlite(pool(4).connect_with(reading.clone()).await?);
    let housekeepers = Pool::Sqlite(pool(1).connect_with(reading).await?);
    let checkpointer = Pool::Sqlite(pool(1).connect_with(options.busy_timeout(Duration::from_millis(200))).await?);
    reserve.take();
    let file = File {
        path: path.clone(),
        _lock: lock,
        opened: files::Opened::new(path).with_context(cannot_open)?,
        tampering: OnceLock::new(),
        overwritten,
        reserve,
        refusal: None.into(),
        is_tight: false.into(),
        checkpointer,
        logged: 0.into(),
        log_is_long: Notify::new(),
    };
    Ok(Opened { backend: Backend::Sqlite(Box::new(file)), readers, housekeepers, writers: Pool::Sqlite(writers) })
}

impl File {
    /// A failure may be for want of space, which starting the log over gives.
    pub fn note_write(&self, bytes: usize, committed: bool) {
        if !committed {
            self.reserve.write_failed();
        }
        let limit = if self.is_tight.load(Relaxed) { TIGHT_CHECKPOINT_BYTES } else { CHECKPOINT_BYTES };
        if self.logged.fetch_add(bytes + BYTES_PER_COMMIT, Relaxed) > limit || !committed {
            self.logged.store(0, Relaxed);
            self.log_is_long.notify_one();
        }
    }

    /// Fails unless the files are still the ones that were opened.
    pub fn check_files(&self) -> Result<()> {
        if self.tampering.get().is_none()
            && let Some(tampering) = self.opened.tampering()
        {
            _ = self.tampering.set(tampering);
        }
        self.tampering.get().map_or(Ok(()), |tampering| Err(Error::Unavailable(tampering.to_string())))
    }

    /// The log starts over only if a writer finds all of it copied, which under steady load never happens by chance.
    /// So most is copied beside the writer, and the last few pages while it waits.
    pub async fn checkpoint(&self, writer: &Mutex<Option<Connection>>) -> Result<()> {
        self.opened.expect_change();
        let copied = self.copy_log(writer).await;
        self.opened.note_change();
        copied
    }

    async fn copy_log(&self, writer: &Mutex<Option<Connection>>) -> Result<()> {
        const PASSIVE: &str = "PRAGMA wal_checkpoint(PASSIVE)";
        let mut db = self.checkpointer.connection().await?;
        db.execute(PASSIVE, &[]).await?;
        let pages: i64 = db.fetch(PASSIVE, &[]).await?.first().map_or(Ok(0), |row| row.get(1))?;
        let _turn = writer.lock().await;
        db.execute(if pages > LONG_LOG_PAGES { "PRAGMA wal_checkpoint(RESTART)" } else { PASSIVE }, &[]).await.map(drop)
    }

    /// Returns why new items must be refused, if they must. It fails if there is no room for the backlog either.
    pub async fn check_room(&self, db: &Pool, need: Need) -> Result<Option<Error>> {
        let (mut room, mut refusal) = (Room::Enough, None);
        let is_tight = !self.reserve.has_plenty(need);
        self.is_tight.store(is_tight, Relaxed);
        if is_tight {
            let space = self.space(db).await?;
            room = self.reserve.room(need, space);
            let mib = self.reserve.shortfall(need, space).unsigned_abs().div_ceil(1 << 20);
            refusal =
                (room != Room::Enough).then(|| format!("its disk is full; free {mib} MiB there, or delete items"));
        }
        refusal = self.tampering.get().map(Tampering::to_string).or(refusal);
        self.refusal.lock().clone_from(&refusal);
        match refusal.map(Error::Unavailable) {
            Some(error) if room == Room::DeletesOnly => {
                self.log_is_long.notify_one();
                Err(error)
            }
            refusal => Ok(refusal),
        }
    }

    pub fn refusal(&self) -> Option<String> {
        self.refusal.lock().clone()
    }

    async fn space(&self, db: &Pool) -> Result<Space> {
        let sql = "SELECT page_count * page_size, freelist_count * page_size
                   FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let rows = db.fetch(sql, &[]).await?;
        let column = |at| rows.first().map_or(Ok(0), |row| row.get::<i64>(at));
        let only_in_log = (column(0)? - files::size(&self.path).cast_signed()).max(0);
        Ok(Space { spare: self.reserve.free_bytes().unwrap_or(0) - only_in_log, freed: column(1)? })
    }

    pub fn vitals(&self) -> Vitals {
        let bytes = files::size(&self.path) + files::size(&beside(&self.path, "-wal"));
        Vitals { bytes, free_bytes: self.reserve.free_bytes().map(i64::unsigned_abs), ..Vitals::default() }
    }

    pub async fn close(&self) {
        self.reserve.remove();
        self.checkpointer.close().await;
    }

    /// Puts a copy of the open store under the store's name. Returns where any file that had that name is now.
    pub async fn rescue(&self) -> anyhow::Result<Option<PathBuf>> {
        let folder = files::folder_of(&self.path);
        fs::create_dir_all(folder)?;
        let copy = tempfile::NamedTempFile::new_in(folder)?;
        self.copy_to(copy.path()).await?;
        Ok(files::install(copy.path(), &self.path)?)
    }

    /// From the files that are open, whatever now has their names. No checkpoint is made meanwhile.
    pub async fn copy_to(&self, path: &Path) -> Result<()> {
        self.checkpointer.fetch("VACUUM INTO $1", &[(&*path.to_string_lossy()).into()]).await.map(drop)
    }
}
