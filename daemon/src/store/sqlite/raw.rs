//! The calls to SQLite's C library that sqlx does not offer. They are the store's only `unsafe` code.
#![expect(unsafe_code, reason = "each use says why it is sound")]

use std::ffi::c_int;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::ops::Deref;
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

/// The methods of the log's file, with `fdatasync` in place of `fsync`.
///
/// `fsync` also writes a file's times, which can double the cost of a commit. SQLite uses `fdatasync` only if it is
/// compiled with a flag that a crate cannot set, and that `cargo install` would not read from a repository.
#[repr(C)]
struct LogMethods {
    /// It is first, so that SQLite's pointer to it is also a pointer to the whole struct.
    methods: ffi::sqlite3_io_methods,
    log: File,
}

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
        let own = Box::new(Self { methods: ffi::sqlite3_io_methods { xSync: Some(Self::sync), ..*usual }, log });
        file.pMethods = (&raw const *own).cast();
        Ok(own)
    }

    unsafe extern "C" fn sync(file: *mut ffi::sqlite3_file, _flags: c_int) -> c_int {
        // SAFETY: SQLite calls this only through the pointer that `install` gave it.
        let own = unsafe { &*(*file).pMethods.cast::<Self>() };
        if own.log.sync_data().is_ok() { ffi::SQLITE_OK } else { ffi::SQLITE_IOERR_FSYNC }
    }
}
