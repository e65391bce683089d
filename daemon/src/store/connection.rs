//! One way to run a statement on either database.
//!
//! Statements are the store's own text, with `$1` placeholders. Users' text is only ever bound.

use std::sync::Arc;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{AssertSqlSafe, Decode, Executor, Postgres, Row as _, Sqlite, Type};

use super::{Error, Result};
use crate::model::Millis;

/// A link that goes silent must not hold the writer, and its callers, for the minutes that TCP would take to notice.
const SILENCE: Duration = Duration::from_secs(10);

/// SQLite binds a batch as `VALUES` rows, in statements of a few sizes so that they stay prepared.
const SQLITE_ROWS: [usize; 14] = [1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256];

#[derive(Clone, Copy, Debug)]
pub enum Arg<'a> {
    Int(Option<i64>),
    Name(Option<&'a Arc<str>>),
    Text(&'a str),
    Blob(Option<&'a [u8]>),
}

macro_rules! into_arg {
    ($($from:ty => $make:expr),*) => {$(
        impl<'a> From<$from> for Arg<'a> {
            fn from(value: $from) -> Self {
                $make(value.into())
            }
        }
    )*};
}
into_arg!(
    i64 => Arg::Int, Option<i64> => Arg::Int, &'a str => Arg::Text, &'a Arc<str> => Arg::Name,
    Option<&'a Arc<str>> => Arg::Name, &'a [u8] => Arg::Blob, Option<&'a [u8]> => Arg::Blob
);

/// Binding needs a bound for each type on each database, which is longer than saying it twice.
macro_rules! bound {
    ($sql:expr, $args:expr) => {
        $args.fold(sqlx::query(AssertSqlSafe($sql)), |query, arg| match *arg {
            Arg::Int(value) => query.bind(value),
            Arg::Name(value) => query.bind(value.cloned()),
            Arg::Text(value) => query.bind(value),
            Arg::Blob(value) => query.bind(value),
        })
    };
}

pub enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub fn get<'r, T>(&'r self, column: usize) -> Result<T>
    where
        T: Decode<'r, Sqlite> + Type<Sqlite> + Decode<'r, Postgres> + Type<Postgres>,
    {
        Ok(match self {
            Self::Sqlite(row) => row.try_get_unchecked(column),
            Self::Postgres(row) => row.try_get_unchecked(column),
        }?)
    }
}

#[derive(Clone)]
pub enum Pool {
    Sqlite(sqlx::SqlitePool),
    Postgres(sqlx::PgPool),
}

impl Pool {
    pub async fn connection(&self) -> Result<Connection> {
        Ok(match self {
            Self::Sqlite(pool) => Connection::Sqlite(pool.acquire().await?),
            Self::Postgres(pool) => Connection::Postgres { link: pool.acquire().await?, silent: false },
        })
    }

    pub async fn fetch(&self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        self.connection().await?.fetch(sql, args).await
    }

    pub async fn close(&self) {
        match self {
            Self::Sqlite(pool) => pool.close().await,
            Self::Postgres(pool) => pool.close().await,
        }
    }

    /// The first for SQLite, the second for PostgreSQL.
    pub fn either<T>(&self, sqlite: T, postgres: T) -> T {
        if matches!(self, Self::Sqlite(_)) { sqlite } else { postgres }
    }
}

pub enum Connection {
    Sqlite(PoolConnection<Sqlite>),
    Postgres { link: PoolConnection<Postgres>, silent: bool },
}

/// The rows that a statement gave, and how many it changed.
#[derive(Default)]
pub struct Ran {
    pub rows: Vec<Row>,
    pub changed: u64,
}

/// SQL for the database's clock.
pub const NOW: [&str; 2] =
    ["CAST(unixepoch('subsec') * 1000 AS INTEGER)", "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"];

impl Connection {
    /// The first for SQLite, the second for PostgreSQL.
    pub fn either<T>(&self, sqlite: T, postgres: T) -> T {
        if matches!(self, Self::Sqlite(_)) { sqlite } else { postgres }
    }

    pub fn closing_on_drop(mut self) -> Self {
        match &mut self {
            Self::Sqlite(link) => link.close_on_drop(),
            Self::Postgres { link, .. } => link.close_on_drop(),
        }
        self
    }

    pub async fn now(&mut self) -> Result<Millis> {
        let rows = self.fetch(&format!("SELECT {}", self.either(NOW[0], NOW[1])), &[]).await?;
        rows.first().map_or(Ok(0), |row| row.get(0))
    }

    pub async fn begin(&mut self) -> Result<()> {
        self.execute(self.either("BEGIN IMMEDIATE", "BEGIN"), &[]).await.map(drop)
    }

    /// Whether the connection can be used again. SQLite's can: it refuses only if it has rolled back by itself.
    pub async fn roll_back(&mut self) -> bool {
        self.execute("ROLLBACK", &[]).await.is_ok() || self.either(true, false)
    }

    /// Holds these locks until the transaction ends. SQLite's one writer holds them all already.
    pub async fn lock(&mut self, keys: impl Iterator<Item = i64>) -> Result<()> {
        /// Keys share locks, to stay well inside PostgreSQL's lock table.
        const STRIPES: i64 = 2048;
        let mut stripes: Vec<_> = keys.map(|key| key.rem_euclid(STRIPES)).collect();
        // In order, so that two nodes cannot deadlock.
        stripes.sort_unstable();
        stripes.dedup();
        if matches!(self, Self::Postgres { .. }) {
            let sql = "SELECT count(pg_advisory_xact_lock(1380009294, column1::int)) FROM {batch}";
            self.batch(sql, stripes.into_iter().map(|stripe| [stripe.into()]).collect()).await?;
        }
        Ok(())
    }

    pub async fn execute(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<u64> {
        Ok(self.run(sql, args).await?.changed)
    }

    pub async fn fetch(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        Ok(self.run(sql, args).await?.rows)
    }

    async fn run(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Ran> {
        let mut ran = Ran::default();
        match self {
            Self::Sqlite(link) => on_sqlite(link, bound!(sql, args.iter()), &mut ran).await?,
            Self::Postgres { link, silent } => on_postgres(link, silent, bound!(sql, args.iter()), &mut ran).await?,
        }
        Ok(ran)
    }

    /// Runs a statement in which `{batch}` is a table of these rows, named `batch`, with columns `column1`,
    /// `column2`, … The first column is never null. With no rows, nothing is run.
    pub async fn batch<const N: usize>(&mut self, sql: &str, rows: Vec<[Arg<'_>; N]>) -> Result<Ran> {
        let mut ran = Ran::default();
        match self {
            _ if rows.is_empty() => {}
            Self::Sqlite(link) => {
                for chunk in rows.chunks(SQLITE_ROWS[SQLITE_ROWS.len() - 1]) {
                    let size = SQLITE_ROWS[SQLITE_ROWS.partition_point(|size| *size < chunk.len())];
                    let values = format!(",(?{})", ",?".repeat(N - 1)).repeat(size);
                    // The rows left unbound are null.
                    let table = format!("(SELECT * FROM (VALUES {}) WHERE column1 IS NOT NULL) AS batch", &values[1..]);
                    on_sqlite(link, bound!(sql.replace("{batch}", &table), chunk.iter().flatten()), &mut ran).await?;
                }
            }
            Self::Postgres { link, silent } => on_postgres(link, silent, unnested(sql, &rows), &mut ran).await?,
        }
        Ok(ran)
    }
}

/// PostgreSQL binds a batch as one array for each column.
fn unnested<const N: usize>(sql: &str, rows: &[[Arg<'_>; N]]) -> Query<'static, Postgres, PgArguments> {
    let list = |prefix: &str| (1..=N).map(|n| format!("{prefix}{n}")).collect::<Vec<_>>().join(",");
    let table = format!("unnest({}) AS batch({})", list("$"), list("column"));
    (0..N).fold(sqlx::query(AssertSqlSafe(sql.replace("{batch}", &table))), |query, at| {
        let column = rows.iter().map(|row| row[at]);
        match rows[0][at] {
            Arg::Int(_) => {
                query.bind(column.map(|arg| if let Arg::Int(n) = arg { n } else { None }).collect::<Vec<_>>())
            }
            Arg::Blob(_) => {
                query.bind(column.map(|arg| if let Arg::Blob(b) = arg { b } else { None }).collect::<Vec<_>>())
            }
            Arg::Name(_) | Arg::Text(_) => query.bind(column.map(Arg::text).collect::<Vec<_>>()),
        }
    })
}

impl<'a> Arg<'a> {
    fn text(self) -> Option<&'a str> {
        match self {
            Self::Name(name) => name.map(|name| &**name),
            Self::Text(text) => Some(text),
            Self::Int(_) | Self::Blob(_) => None,
        }
    }
}

async fn on_sqlite(
    link: &mut PoolConnection<Sqlite>,
    query: Query<'_, Sqlite, SqliteArguments>,
    ran: &mut Ran,
) -> Result<()> {
    let mut results = link.fetch_many(query);
    while let Some(result) = futures::TryStreamExt::try_next(&mut results).await? {
        result.either(|done| ran.changed += done.rows_affected(), |row| ran.rows.push(Row::Sqlite(row)));
    }
    Ok(())
}

async fn on_postgres(
    link: &mut PoolConnection<Postgres>,
    silent: &mut bool,
    query: Query<'_, Postgres, PgArguments>,
    ran: &mut Ran,
) -> Result<()> {
    let read = async {
        let mut results = link.fetch_many(query);
        while let Some(result) = futures::TryStreamExt::try_next(&mut results).await? {
            result.either(|done| ran.changed += done.rows_affected(), |row| ran.rows.push(Row::Postgres(row)));
        }
        Ok(())
    };
    if let Ok(result) = tokio::time::timeout(if *silent { Duration::ZERO } else { SILENCE }, read).await {
        return result;
    }
    *silent = true;
    link.close_on_drop();
    Err(Error::Unavailable(format!("the database has not answered for {} s", SILENCE.as_secs())))
}
