//! The embedded store: its connections, its write-ahead log and its disk.
//!
//! What each failure leads to:
//! - The disk runs short: new items are refused, and the backlog goes on. See `reserve`.
//! - An fsync fails in a commit: the commit fails, and the next one writes over its part of the log.
//! - An fsync fails in a checkpoint: the kernel has dropped pages that SQLite believes are in the store, and only the log
//!   still has them. So there is no further checkpoint, not even by closing, and the daemon stops. The next start copies
//!   the whole log again.
//! - A file is deleted or replaced: the daemon writes a new store from the files that it still has open, and stops.

mod backlog;
pub mod draft;
pub mod files;
mod raw;
mod reserve;
mod write;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use anyhow::Context;
use backlog::Backlog;
use files::{Lock, Tampering, beside, open_private};
use raw::RawConnection;
use reserve::{Need, Reserve, Room, Space};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteRow, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Row as _, SqliteExecutor, SqlitePool, TypeInfo, ValueRef};
use tokio::sync::{Mutex, MutexGuard, Notify};
use write::Statement;

use super::error::migration_failed;
use super::sql::{Arg, Pool, Row, Statements, Value, decode, unexpected};
use super::{Changes, Counts, Error, Result, Vitals, Write, Written};
use crate::offload::blocking;

pub static STATEMENTS: LazyLock<Statements> = LazyLock::new(|| Statements::parse(include_str!("queries.sql")));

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
    /// `None` once the store is closed.
    pub(super) writer: Mutex<Option<RawConnection>>,
    readers: SqlitePool,
    housekeepers: SqlitePool,
    checkpointer: SqlitePool,
    opened: files::Opened,
    pub(super) tampering: OnceLock<Tampering>,
    /// What the last start found written over, if it found anything.
    pub(super) overwritten: Option<String>,
    /// The store must be neither written nor closed. See `Halt`.
    pub(super) is_sealed: AtomicBool,
    reserve: Reserve,
    backlog: Backlog,
    /// Why new items are refused, if they are.
    refusal: parking_lot::Mutex<Option<String>>,
    is_tight: AtomicBool,
    logged: AtomicUsize,
    pub(super) log_is_long: Notify,
}

/// The options that every connection to a store starts from.
pub fn options(path: &Path) -> SqliteConnectOptions {
    raw::configure();
    SqliteConnectOptions::new().filename(path).foreign_keys(false).row_buffer_size(1024)
}

/// `path` has been resolved, locked and checked.
pub async fn open(path: PathBuf, lock: Lock, overwritten: Option<String>) -> anyhow::Result<File> {
    open_private(&path)?;
    let reserve = beside(&path, ".reserve");
    let reserve = Reserve::new(open_private(&reserve)?, reserve)?;
    let options = (options(&path).busy_timeout(Duration::from_secs(1)).synchronous(SqliteSynchronous::Full))
        .pragma("temp_store", "MEMORY");
    let writing = (options.clone().journal_mode(SqliteJournalMode::Wal))
        .pragma("cache_size", "-4096")
        .pragma("secure_delete", "FAST")
        .pragma("journal_size_limit", (64 << 20).to_string())
        // SQLite would not say that one of its own checkpoints had failed.
        .pragma("wal_autocheckpoint", "0");
    let cannot_open = || format!("cannot open the store {}", path.display());
    let mut writer = writing.connect().await.map_err(Error::from).with_context(cannot_open)?;
    // The log may hold a commit whose fsync failed. That is only in the kernel's cache, so nothing may be added after it.
    if let Err(error @ Error::Unsynced) = run(&mut writer, "PRAGMA wal_checkpoint(RESTART)", &[]).await {
        std::mem::forget(writer);
        return Err(error).with_context(cannot_open);
    }
    raincheck_migrations::sqlite().run(&mut writer).await.map_err(migration_failed)?;
    // Every connection is made now and kept. So it still works when descriptors run out, and is never to another file.
    let pool = |size, options| {
        let pool = SqlitePoolOptions::new().min_connections(size).max_connections(size).test_before_acquire(false);
        pool.idle_timeout(None).max_lifetime(None).connect_with(options)
    };
    let reading = options.clone().pragma("query_only", "ON").pragma("cache_size", "-1024");
    reserve.take();
    Ok(File {
        _lock: lock,
        writer: Mutex::new(Some(RawConnection::new(writer, &beside(&path, "-wal")).await.with_context(cannot_open)?)),
        readers: pool(4, reading.clone()).await?,
        housekeepers: pool(1, reading).await?,
        checkpointer: pool(1, options.busy_timeout(Duration::from_millis(200))).await?,
        opened: files::Opened::new(&path).with_context(cannot_open)?,
        path,
        tampering: OnceLock::new(),
        overwritten,
        is_sealed: false.into(),
        reserve,
        backlog: Backlog::default(),
        refusal: None.into(),
        is_tight: false.into(),
        logged: 0.into(),
        log_is_long: Notify::new(),
    })
}

fn list_as_json(list: Arg<'_>) -> String {
    match list {
        Arg::Ints(numbers) => format!("{numbers:?}"),
        Arg::Digests(digests) => format!("{:?}", digests.iter().map(hex::encode).collect::<Vec<_>>()),
        _ => String::new(),
    }
}

/// Runs a statement through sqlx, on its connection's own thread.
pub async fn run(connection: impl SqliteExecutor<'_>, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
    let query = args.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, arg| match *arg {
        Arg::Int(number) => query.bind(number),
        Arg::Text(text) => query.bind(text),
        Arg::Blob(bytes) => query.bind(bytes),
        list => query.bind(list_as_json(list)),
    });
    let value = |row: &SqliteRow, column| {
        let raw = row.try_get_raw(column)?;
        Ok(match raw.type_info().name() {
            _ if raw.is_null() => Value::Null,
            "INTEGER" => Value::Int(row.try_get_unchecked(column)?),
            "TEXT" => Value::Text(row.try_get_unchecked::<&str, _>(column)?.into()),
            "BLOB" => Value::Blob(row.try_get_unchecked(column)?),
            _ => return Err(unexpected()),
        })
    };
    let rows = query.fetch_all(connection).await?;
    rows.into_iter().map(|row| (0..row.len()).map(|column| value(&row, column)).collect()).collect()
}

/// The right to write, with a transaction open. Dropping it before its commit rolls the transaction back.
pub struct Transaction<'a> {
    file: &'a File,
    connection: tokio::sync::MappedMutexGuard<'a, RawConnection>,
    /// About how much it has written to the log.
    bytes: usize,
    has_failed: bool,
}

impl Transaction<'_> {
    pub fn run(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        let rows = blocking(|| Statement::new(&self.connection, sql)?.query(args.iter().copied()));
        rows.inspect_err(|_| self.has_failed = true)
    }

    pub fn write(&mut self, changes: &Changes<'_>) -> Result<Written> {
        self.bytes += bytes_logged(changes);
        blocking(|| write::write(&self.connection, changes)).inspect_err(|_| self.has_failed = true)
    }

    pub fn commit(mut self, changes: &Changes<'_>) -> Result<Written> {
        // The report of tampering is itself written after the tampering is known.
        let must_check_files = self.file.tampering.get().is_none();
        let written = blocking(|| {
            let written = self.write(changes)?;
            self.run("COMMIT", &[]).map_err(Error::while_committing).map(|_| written)
        })?;
        written.effects.lanes.iter().for_each(|(lane, effects)| self.file.backlog.add(lane, effects.depth_change()));
        // A commit to a file that has been deleted is not on disk in any way that counts.
        if must_check_files {
            self.file.check_files().map_err(Error::while_committing)?;
        }
        Ok(written)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.connection.roll_back();
        self.file.note_write(self.bytes, self.has_failed);
    }
}

fn bytes_logged(changes: &Changes<'_>) -> usize {
    /// An idempotency key or an ordering key lands on a page of its own, somewhere in its index.
    const PAGE: usize = 4096;
    let requests =
        changes.requests.iter().map(|item| item.head.len() + item.size + item.header.dedupe.map_or(0, |_| PAGE));
    let states = changes.states.iter().map(|change| match change.after {
        Some(after) => after.progress_bytes() + after.order.map_or(200, |_| PAGE / 2),
        None => 800,
    });
    requests.chain(states).sum()
}

impl File {
    pub async fn read(&self, pool: Pool, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        run(if pool == Pool::Readers { &self.readers } else { &self.housekeepers }, sql, args).await
    }

    pub async fn begin(&self) -> Result<Transaction<'_>> {
        let connection = MutexGuard::try_map(self.writer.lock().await, Option::as_mut).ok();
        let connection = connection.filter(|_| !self.is_sealed.load(Relaxed));
        let connection = connection.ok_or_else(|| Error::Unavailable("the daemon is stopping".into()))?;
        let mut transaction = Transaction { file: self, connection, bytes: 0, has_failed: false };
        transaction.run("BEGIN IMMEDIATE", &[])?;
        Ok(transaction)
    }

    /// A failure may be for want of space, which starting the log over gives.
    fn note_write(&self, bytes: usize, has_failed: bool) {
        if has_failed {
            self.reserve.write_failed();
        }
        let limit = if self.is_tight.load(Relaxed) { TIGHT_CHECKPOINT_BYTES } else { CHECKPOINT_BYTES };
        if self.logged.fetch_add(bytes + BYTES_PER_COMMIT, Relaxed) > limit || has_failed {
            self.logged.store(0, Relaxed);
            self.log_is_long.notify_one();
        }
    }

    pub fn note_counts(&self, counts: &Counts) {
        counts.iter().for_each(|(lane, count)| self.backlog.set(lane, count.depth()));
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
    pub async fn checkpoint(&self) -> Result<()> {
        self.opened.expect_change();
        let copied = self.copy_log().await;
        self.opened.note_change();
        copied
    }

    async fn copy_log(&self) -> Result<()> {
        const PASSIVE: &str = "PRAGMA wal_checkpoint(PASSIVE)";
        let mut connection = self.checkpointer.acquire().await?;
        run(&mut *connection, PASSIVE, &[]).await?;
        let logged = decode::<(i64, i64)>(run(&mut *connection, PASSIVE, &[]).await?)?;
        let is_long = logged.iter().any(|(_, pages)| *pages > LONG_LOG_PAGES);
        let _turn = self.writer.lock().await;
        run(&mut *connection, if is_long { "PRAGMA wal_checkpoint(RESTART)" } else { PASSIVE }, &[]).await.map(drop)
    }

    /// Returns why new items must be refused, if they must. It fails if there is no room for the backlog either.
    pub async fn check_room(&self, writes: &[Box<Write>]) -> Result<Option<Error>> {
        let mut need = Need { to_accept: self.backlog.bytes(), to_drain: 0 };
        for write in writes {
            let bytes = write.size() as i64;
            if let Some(end) = &write.end {
                self.backlog.note_outcome(&end.before.lane, bytes);
                need.to_drain += bytes;
            } else {
                need.to_accept += bytes;
            }
        }
        let (mut room, mut refusal) = (Room::Enough, None);
        let is_tight = !self.reserve.has_plenty(need);
        self.is_tight.store(is_tight, Relaxed);
        if is_tight {
            let space = self.space().await?;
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

    async fn space(&self) -> Result<Space> {
        let rows = run(&self.housekeepers, STATEMENTS.get("read_space"), &[]).await?;
        let (used, freed) = decode::<(i64, i64)>(rows)?.pop().unwrap_or_default();
        let only_in_log = (used - files::size(&self.path).cast_signed()).max(0);
        Ok(Space { spare: self.reserve.free_bytes().unwrap_or(0) - only_in_log, freed })
    }

    pub fn vitals(&self) -> Vitals {
        let bytes = files::size(&self.path) + files::size(&beside(&self.path, "-wal"));
        Vitals { bytes, free_bytes: self.reserve.free_bytes().map(i64::unsigned_abs), ..Vitals::default() }
    }

    pub async fn close(&self) {
        if self.is_sealed.load(Relaxed) {
            return;
        }
        if let Some(writer) = self.writer.lock().await.take() {
            writer.close().await;
        }
        self.reserve.remove();
        for pool in [&self.readers, &self.housekeepers, &self.checkpointer] {
            pool.close().await;
        }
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
        run(&self.checkpointer, "VACUUM INTO ?1", &[(&*path.to_string_lossy()).into()]).await.map(drop)
    }
}
