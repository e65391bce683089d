//! Statements on PostgreSQL, where a batch is one array for each column.

use std::time::Duration;

use futures::TryStreamExt;
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Executor, Postgres};

use super::values::{Arg, Ran, Row, bind};
use crate::store::{Error, Result};

/// A link that goes silent must not hold the writer, and its callers, for the minutes that TCP would take to notice.
const SILENCE: Duration = Duration::from_secs(10);
/// Keys share locks, to stay well inside PostgreSQL's lock table.
const STRIPES: i64 = 2048;
/// The first half of each advisory lock's key, which sets Raincheck's apart from any other program's.
const LOCK_SPACE: i32 = i32::from_be_bytes(*b"RAIN");

pub struct Link {
    pub connection: PoolConnection<Postgres>,
    silent: bool,
}

impl Link {
    pub fn new(connection: PoolConnection<Postgres>) -> Self {
        Self { connection, silent: false }
    }

    pub async fn lock(&mut self, keys: impl Iterator<Item = i64>) -> Result<()> {
        // In order, so that two nodes cannot deadlock.
        let stripes: std::collections::BTreeSet<_> = keys.map(|key| key.rem_euclid(STRIPES)).collect();
        if !stripes.is_empty() {
            let sql = format!("SELECT count(pg_advisory_xact_lock({LOCK_SPACE}, column1::int)) FROM {{batch}}");
            self.batch(&sql, &stripes.into_iter().map(Arg::from).collect::<Vec<_>>(), 1).await?;
        }
        Ok(())
    }

    pub async fn run(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Ran> {
        let mut bound = PgArguments::default();
        bind(&mut bound, args)?;
        self.send(sqlx::query_with(AssertSqlSafe(sql), bound)).await
    }

    pub async fn batch(&mut self, sql: &str, args: &[Arg<'_>], width: usize) -> Result<Ran> {
        let list = |prefix: &str| (1..=width).map(|n| format!("{prefix}{n}")).collect::<Vec<_>>().join(",");
        let table = format!("unnest({}) AS batch({})", list("$"), list("column"));
        let query = (0..width).fold(sqlx::query(AssertSqlSafe(sql.replace("{batch}", &table))), |query, at| {
            let column = args[at..].iter().step_by(width).copied();
            match args[at] {
                Arg::Int(_) => query.bind(column.map(int).collect::<Vec<_>>()),
                Arg::Blob(_) => query.bind(column.map(blob).collect::<Vec<_>>()),
                Arg::Name(_) | Arg::Text(_) => query.bind(column.map(text).collect::<Vec<_>>()),
            }
        });
        self.send(query).await
    }

    async fn send(&mut self, query: Query<'_, Postgres, PgArguments>) -> Result<Ran> {
        let read = async {
            let (mut ran, mut results) = (Ran::default(), self.connection.fetch_many(query));
            while let Some(result) = results.try_next().await? {
                result.either(|done| ran.changed += done.rows_affected(), |row| ran.rows.push(Row::Postgres(row)));
            }
            Ok(ran)
        };
        if let Ok(result) = tokio::time::timeout(if self.silent { Duration::ZERO } else { SILENCE }, read).await {
            return result;
        }
        self.silent = true;
        self.connection.close_on_drop();
        Err(Error::Unavailable(format!("the database has not answered for {} s", SILENCE.as_secs())))
    }
}

fn int(arg: Arg<'_>) -> Option<i64> {
    if let Arg::Int(number) = arg { number } else { None }
}

fn blob(arg: Arg<'_>) -> Option<&[u8]> {
    if let Arg::Blob(bytes) = arg { bytes } else { None }
}

fn text(arg: Arg<'_>) -> Option<&str> {
    match arg {
        Arg::Name(name) => name.map(|name| &**name),
        Arg::Text(text) => Some(text),
        Arg::Int(_) | Arg::Blob(_) => None,
    }
}
