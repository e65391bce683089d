//! The ways that the store fails, sorted by what the caller should do next.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Nothing was changed, and the same call may work later.
    #[error("{0}")]
    Unavailable(String),
    /// The commit may or may not have happened.
    #[error("{0}")]
    Unconfirmed(String),
    /// Nothing was changed, and something in this call will always be refused.
    #[error("{0}")]
    Refused(String),
    /// Nothing was changed, because a row in this call has the key of one that is already stored.
    #[error("the store already has an item with that number")]
    Duplicate,
    /// Nothing was changed, because someone else has held a lock that this call needs for too long.
    #[error("another session holds a lock that is needed")]
    Contended,
    /// Nothing was changed, because something that this call reads is not as it was written.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// The disk has reported that it lost a write. As with `Unconfirmed`, a commit may or may not have happened.
    #[error("its disk failed to sync a write")]
    Unsynced,
}

impl Error {
    pub(super) fn while_committing(self) -> Self {
        match self {
            Self::Unavailable(cause) => Self::Unconfirmed(cause),
            other => other,
        }
    }

    /// Whether the same call may work without one of the rows that it writes.
    pub fn is_about_one_row(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Duplicate | Self::Damaged(_))
    }

    /// By SQLite's extended result code, whose low byte is the primary one.
    fn of_sqlite(code: u32, message: String) -> Self {
        const CORRUPT: u32 = 11;
        const TOOBIG: u32 = 18;
        const MISMATCH: u32 = 20;
        const NOTADB: u32 = 26;
        const IOERR_READ: u32 = 266;
        const IOERR_FSYNC: u32 = 1034;
        const CONSTRAINT_PRIMARYKEY: u32 = 1555;
        const CONSTRAINT_UNIQUE: u32 = 2067;
        const IOERR_CORRUPTFS: u32 = 8458;
        match (code, code & 0xff) {
            (IOERR_FSYNC, _) => Self::Unsynced,
            (CONSTRAINT_PRIMARYKEY | CONSTRAINT_UNIQUE, _) => Self::Duplicate,
            (IOERR_READ | IOERR_CORRUPTFS, _) | (_, CORRUPT | NOTADB) => Self::Damaged(message),
            (_, TOOBIG..=MISMATCH) => Self::Refused(message),
            _ => Self::Unavailable(message),
        }
    }

    fn of_postgres(state: &str, message: String) -> Self {
        match state {
            "23505" => Self::Duplicate,
            "55P03" => Self::Contended,
            "XX001" | "XX002" => Self::Damaged(message),
            "25006" => Self::Unavailable(READ_ONLY.into()),
            // Data exception, integrity violation, and program limit exceeded.
            _ if ["22", "23", "54"].iter().any(|class| state.starts_with(class)) => Self::Refused(message),
            _ => Self::Unavailable(message),
        }
    }
}

pub(super) const READ_ONLY: &str = "the database is read-only; its address may lead to a standby";

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match &error {
            sqlx::Error::Database(cause) => {
                let (code, message) = (cause.code().unwrap_or_default(), cause.message().to_owned());
                match cause.try_downcast_ref::<sqlx::sqlite::SqliteError>() {
                    Some(_) => Self::of_sqlite(code.parse().unwrap_or(0), message),
                    None => Self::of_postgres(&code, message),
                }
            }
            sqlx::Error::ColumnDecode { .. } => Self::Damaged(error.to_string()),
            sqlx::Error::PoolTimedOut => Self::Unavailable("no connection to the database".into()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::of_sqlite(error.sqlite_extended_error_code().unwrap_or(0).cast_unsigned(), error.to_string())
    }
}

/// Returns `None` in place of [`Error::Damaged`].
pub(super) fn unless_damaged<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Damaged(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// Explains a migration's failure to whoever is starting the daemon.
pub(super) fn migration_failed(error: sqlx::migrate::MigrateError) -> anyhow::Error {
    match error {
        sqlx::migrate::MigrateError::VersionMissing(version) => anyhow::anyhow!(
            "the store is newer than this program: it has format {version}; upgrade raincheckd to the version that wrote it"
        ),
        sqlx::migrate::MigrateError::Execute(cause) | sqlx::migrate::MigrateError::ExecuteMigration(cause, _) => {
            const DUPLICATE_TABLE: &str = "42P07";
            let advice = match cause.as_database_error().and_then(|error| error.code()).as_deref() {
                Some(DUPLICATE_TABLE) => "; give Raincheck a schema of its own, with ?options=-csearch_path%3DNAME",
                _ => "",
            };
            anyhow::anyhow!("cannot bring the store's schema up to date: {}{advice}", Error::from(cause))
        }
        other => anyhow::anyhow!("cannot bring the store's schema up to date: {other}"),
    }
}
