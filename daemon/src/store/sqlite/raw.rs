//! The calls to SQLite's C library that sqlx does not offer. They are the store's only `unsafe` code.
#![expect(unsafe_code, reason = "each use says why it is sound")]

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::Once;

use rusqlite::ffi;
use sqlx::{Connection as _, SqliteConnection};

use crate::store::Result;

/// A connection that sqlx has opened, whose statements run on the calling thread.
///
/// sqlx passes each statement to a thread of its own, which costs more than most statements do. Without that trip, a
/// commit can be one plain statement for each row.
pub struct RawConnection {
    /// It is declared first, so its prepared statements are dropped before the connection is closed.
    raw: rusqlite::Connection,
    owner: SqliteConnection,
}

impl RawConnection {
    pub async fn new(mut owner: SqliteConnection) -> Result<Self> {
        let handle = owner.lock_handle().await?.as_raw_handle();
        // SAFETY: `owner` keeps the handle open for longer than `raw` lives. sqlx uses the handle only when it is told
        // to, and nothing but `close` tells it anything from now on.
        let raw = unsafe { rusqlite::Connection::from_handle(handle.as_ptr()) }?;
        raw.set_prepared_statement_cache_capacity(128);
        // SQLite would otherwise prepare a statement again whenever a new parameter might suit a partial index.
        raw.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        Ok(Self { raw, owner })
    }

    pub async fn close(self) {
        drop(self.raw);
        _ = self.owner.close().await;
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

/// Makes SQLite sync with `fdatasync`, as it does when it is compiled with `HAVE_FDATASYNC`.
///
/// `fsync` also writes a file's times, which doubles the cost of a commit. A crate cannot set the C flags of another, and
/// `cargo install` reads no `.cargo/config.toml` from a repository, so the program defines the symbol itself. On Linux,
/// `fdatasync` makes a file's data and length durable, and a folder's entries, which is all that the daemon relies on.
#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: c_int) -> c_int {
    // SAFETY: it takes no pointer, and it fails with `EBADF` if the descriptor is not open.
    unsafe { nix::libc::fdatasync(descriptor) }
}
