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
    /// Nothing was changed, because an attempt in this call is no longer its item's latest.
    #[error("another node has taken over the attempt")]
    Fenced,
}

impl Error {
    pub(super) fn while_committing(self) -> Self {
        match self {
            Self::Unavailable(cause) => Self::Unconfirmed(cause),
            other => other,
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match &error {
            // The schema has one check, on the table `fenced`.
            sqlx::Error::Database(cause) if cause.is_check_violation() => Self::Fenced,
            sqlx::Error::Database(cause) => {
                let code = cause.code().unwrap_or_default();
                let about_the_data = match cause.try_downcast_ref::<sqlx::sqlite::SqliteError>() {
                    // SQLITE_TOOBIG, SQLITE_CONSTRAINT and SQLITE_MISMATCH, in the low byte of the extended code.
                    Some(_) => code.parse().is_ok_and(|code: u32| matches!(code & 0xff, 18..=20)),
                    // Data exception, integrity violation, and program limit exceeded.
                    None => ["22", "23", "54"].iter().any(|class| code.starts_with(class)),
                };
                if about_the_data {
                    Self::Refused(cause.message().into())
                } else {
                    Self::Unavailable(cause.message().into())
                }
            }
            sqlx::Error::PoolTimedOut => Self::Unavailable("no connection to the database".into()),
            _ => Self::Unavailable(error.to_string()),
        }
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
