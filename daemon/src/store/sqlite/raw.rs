//! The calls to SQLite's C library that sqlx does not offer. They are the store's only `unsafe` code.
#![expect(unsafe_code, reason = "each use says why it is sound")]

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::ErrorKind;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Once;

use anyhow::Context;
use rusqlite::ffi;
use sqlx::{Connection as _, SqliteConnection};

use super::files::folder_of;

/// A connection that sqlx has opened, whose statements run on the calling thread.
///
/// sqlx passes each statement to a thread of its own, which costs more than most statements do. Without that trip, a
/// commit can be one plain statement for each row.
pub struct RawConnection {
    /// It is declared first, so its prepared statements are dropped before the connection is closed.
    raw: rusqlite::Connection,
    owner: SqliteConnection,
    /// sqlx closes a dropped connection later, on its own thread, so only `close` may free these.
    log_methods: ManuallyDrop<Box<LogMethods>>,
}

impl RawConnection {
    /// The connection has read the store, so it has the log at `log` open.
    pub async fn new(mut owner: SqliteConnection, log: &Path) -> anyhow::Result<Self> {
        let handle = owner.lock_handle().await?.as_raw_handle();
        // SAFETY: `owner` keeps the handle open for longer than `raw` lives. sqlx uses the handle only when it is told
        // to, and nothing but `close` tells it anything from now on.
        let raw = unsafe { rusqlite::Connection::from_handle(handle.as_ptr()) }?;
        raw.set_prepared_statement_cache_capacity(128);
        // SQLite would otherwise prepare a statement again whenever a new parameter might suit a partial index.
        raw.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        // SQLite would sync the folder with its first sync of the log, so that the log's name is on disk too.
        File::open(folder_of(log))?.sync_all()?;
        let log = File::options().read(true).write(true).open(log)?;
        // SAFETY: the handle is used by nothing else, and `close` keeps the order that this asks for.
        let log_methods = ManuallyDrop::new(unsafe { LogMethods::install(handle.as_ptr(), log) }?);
        Ok(Self { raw, owner, log_methods })
    }

    /// Ends any open transaction, and drops whatever it has not yet written to the log.
    pub fn roll_back(&self) {
        if !self.raw.is_autocommit() {
            _ = self.raw.execute_batch("ROLLBACK");
        }
        self.log_methods.unwritten.borrow_mut().1.clear();
    }

    pub async fn close(self) {
        drop(self.raw);
        if self.owner.close().await.is_ok() {
            drop(ManuallyDrop::into_inner(self.log_methods));
        }
    }
}

impl Deref for RawConnection {
    type Target = rusqlite::Connection;

    fn deref(&self) -> &Self::Target {
        &self.raw
    }
}

/// Stops SQLite from taking a global lock to count each allocation. Call it before any connection is opened.
pub fn configure() {
    static ONCE: Once = Once::new();
    // SAFETY: this option takes one int. If SQLite is already in use, the call is refused and changes nothing.
    ONCE.call_once(|| _ = unsafe { ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0 as c_int) });
}

/// The methods of the log's file, with two changes that make a commit cheaper.
///
/// - It is synced with `fdatasync`. `fsync` also writes a file's times, which can double the cost of a commit. SQLite uses
///   `fdatasync` only if it is compiled with a flag that a crate cannot set, and that `cargo install` would not read.
/// - SQLite writes each page with two system calls. Here a commit's pages are gathered, and written just before the sync.
///   No other connection reads them before then, because SQLite lists a commit in the log's index only after its sync.
#[repr(C)]
struct LogMethods {
    /// It is first, so that SQLite's pointer to it is also a pointer to the whole struct.
    methods: ffi::sqlite3_io_methods,
    usual: ffi::sqlite3_io_methods,
    log: File,
    /// An offset in the file, and the bytes that are yet to be written there.
    unwritten: RefCell<(u64, Vec<u8>)>,
}

/// Past this, gathering saves nothing more.
const MOST_UNWRITTEN: usize = 256 << 10;

impl LogMethods {
    /// # Safety
    /// The connection must be open and unused by any other thread, and must be closed before the result is dropped.
    unsafe fn install(connection: *mut ffi::sqlite3, log: File) -> anyhow::Result<Box<Self>> {
        let mut file: *mut ffi::sqlite3_file = std::ptr::null_mut();
        // SAFETY: this operation writes one pointer. That leads to the log's file, which lives as long as the connection.
        let file = unsafe {
            ffi::sqlite3_file_control(
                connection,
                c"main".as_ptr(),
                ffi::SQLITE_FCNTL_JOURNAL_POINTER,
                (&raw mut file).cast(),
            );
            file.as_mut()
        };
        // SAFETY: the methods of a file are null, or else a static table.
        let found = file.and_then(|file| Some((unsafe { file.pMethods.as_ref() }?, file)));
        let (usual, file) = found.context("SQLite has not opened its log")?;
        let methods = ffi::sqlite3_io_methods {
            xRead: Some(Self::read),
            xWrite: Some(Self::write),
            xSync: Some(Self::sync),
            ..*usual
        };
        let own = Box::new(Self { methods, usual: *usual, log, unwritten: RefCell::default() });
        file.pMethods = (&raw const *own).cast();
        Ok(own)
    }

    /// # Safety
    /// `file` must be the one that `install` changed. That holds for the methods below, which only SQLite calls.
    unsafe fn of<'a>(file: *mut ffi::sqlite3_file) -> &'a Self {
        // SAFETY: `install` made its methods point to a whole `Self`.
        unsafe { &*(*file).pMethods.cast::<Self>() }
    }

    /// If it fails, the bytes are dropped. They belong to a transaction that is then rolled back.
    fn flush(&self) -> c_int {
        let (offset, bytes) = &mut *self.unwritten.borrow_mut();
        let written = self.log.write_all_at(bytes, *offset);
        bytes.clear();
        match written {
            Ok(()) => ffi::SQLITE_OK,
            Err(error) if error.kind() == ErrorKind::StorageFull => ffi::SQLITE_FULL,
            Err(_) => ffi::SQLITE_IOERR_WRITE,
        }
    }

    unsafe extern "C" fn write(file: *mut ffi::sqlite3_file, data: *const c_void, length: c_int, at: i64) -> c_int {
        // SAFETY: see `of`. SQLite passes `length` bytes that can be read.
        let (own, data) = unsafe { (Self::of(file), std::slice::from_raw_parts(data.cast::<u8>(), length as usize)) };
        let (offset, gathered) = {
            let (offset, bytes) = &*own.unwritten.borrow();
            (*offset, bytes.len())
        };
        let follows = offset + gathered as u64 == at.cast_unsigned() && gathered < MOST_UNWRITTEN;
        let flushed = if follows { ffi::SQLITE_OK } else { own.flush() };
        if flushed == ffi::SQLITE_OK {
            let (offset, bytes) = &mut *own.unwritten.borrow_mut();
            *offset = at.cast_unsigned() - bytes.len() as u64;
            bytes.extend_from_slice(data);
        }
        flushed
    }

    /// A long transaction reads back pages that it has spilled to the log.
    unsafe extern "C" fn read(file: *mut ffi::sqlite3_file, data: *mut c_void, length: c_int, at: i64) -> c_int {
        // SAFETY: see `of`.
        let own = unsafe { Self::of(file) };
        match (own.flush(), own.usual.xRead) {
            // SAFETY: these are SQLite's own arguments, for the method that it would have called.
            (ffi::SQLITE_OK, Some(read)) => unsafe { read(file, data, length, at) },
            (ffi::SQLITE_OK, None) => ffi::SQLITE_IOERR_READ,
            (failed, _) => failed,
        }
    }

    unsafe extern "C" fn sync(file: *mut ffi::sqlite3_file, _flags: c_int) -> c_int {
        // SAFETY: see `of`.
        let own = unsafe { Self::of(file) };
        match own.flush() {
            ffi::SQLITE_OK if own.log.sync_data().is_err() => ffi::SQLITE_IOERR_FSYNC,
            flushed => flushed,
        }
    }
}
