//! Statements on PostgreSQL, where a batch is one array for each column, and held writes are sent as one statement.
//!
//! The parts of one statement run in no set order and cannot see each other's work. So a write that may touch the
//! same rows as a held one waits for that to be sent. A transaction that comes to one statement needs no `BEGIN`.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures::TryStreamExt;
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgArguments;
use sqlx::{Arguments, AssertSqlSafe, Executor, Postgres};

use super::values::{Arg, Ran, Row, bind, unbindable};
use super::{Change, Rows};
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
    transaction: Transaction,
    held: Box<Held>,
}

#[derive(Clone, Copy, PartialEq)]
enum Transaction {
    None,
    /// The server has yet to hear of it.
    Unsent,
    Open,
}

#[derive(Default)]
struct Held {
    parts: Vec<String>,
    bound: PgArguments,
    /// For each part, its table and the keys that it may touch there.
    touched: Vec<(&'static str, RangeInclusive<i64>)>,
    /// For each fenced part, a condition that holds if it fell short.
    shortfalls: Vec<String>,
}

impl Held {
    fn touches(&self, table: &str, keys: &RangeInclusive<i64>) -> bool {
        let overlaps = |held: &RangeInclusive<i64>| held.start() <= keys.end() && keys.start() <= held.end();
        self.touched.iter().any(|(name, held)| *name == table && overlaps(held))
    }

    fn add(&mut self, change: Change<'_>, rows: Rows<'_, '_>) -> Result<()> {
        let (name, sql) = (format!("part{}", self.parts.len()), with_arrays(change.sql, rows, &mut self.bound)?);
        self.parts.push(format!("{name} AS ({sql} {})", if change.fenced { "RETURNING 1" } else { "" }));
        self.touched.push((change.table, rows.keys()));
        if change.fenced {
            bind(&mut self.bound, [(rows.count() as i64).into()], 1)?;
            self.shortfalls.push(format!("(SELECT count(*) FROM {name}) <> ${}", self.bound.len()));
        }
        Ok(())
    }

    /// The main query runs first, so a fenced part fails before another can clash with what has overtaken it.
    fn sql(&self) -> String {
        let parts = self.parts.join(", ");
        match self.shortfalls.join(" OR ").as_str() {
            "" => format!("WITH {parts} SELECT WHERE false"),
            shortfall => format!("WITH {parts} INSERT INTO fenced SELECT 1 WHERE {shortfall}"),
        }
    }
}

/// Binds the rows, and gives the statement that reads them.
fn with_arrays(sql: &str, rows: Rows<'_, '_>, bound: &mut PgArguments) -> Result<String> {
    let (filled, mut arrays) = (rows.filled(), Vec::new());
    for at in &filled {
        let column = rows.column(*at);
        match column.clone().next() {
            Some(Arg::Int(_)) => bound.add(column.map(Arg::int).collect::<Vec<_>>()),
            Some(Arg::Blob(_)) => bound.add(column.map(Arg::blob).collect::<Vec<_>>()),
            _ => bound.add(column.map(Arg::text).collect::<Vec<_>>()),
        }
        .map_err(unbindable)?;
        // In a `FROM`, `unnest` would first copy each array to a table of its own.
        arrays.push(format!("unnest(${}) AS column{}", bound.len(), arrays.len() + 1));
    }
    let columns = rows.select_list(&filled, |arg| match arg {
        Arg::Int(_) => "NULL::bigint",
        Arg::Blob(_) => "NULL::bytea",
        Arg::Name(_) | Arg::Text(_) => "NULL::text",
    });
    Ok(sql.replace("{batch}", &format!("(SELECT {columns} FROM (SELECT {}) AS sent) AS batch", arrays.join(","))))
}

impl Link {
    pub fn new(connection: PoolConnection<Postgres>) -> Self {
        Self { connection, silent: false, transaction: Transaction::None, held: Box::default() }
    }

    pub fn begin(&mut self) {
        self.transaction = Transaction::Unsent;
    }

    pub async fn commit(&mut self) -> Result<()> {
        match self.transaction {
            Transaction::Open => drop(self.run("COMMIT", &[]).await?),
            _ => {
                self.transaction = Transaction::None;
                self.send_held().await?;
            }
        }
        self.transaction = Transaction::None;
        Ok(())
    }

    /// With nothing to undo, the server is still asked something, to learn whether it is there.
    pub async fn roll_back(&mut self) -> bool {
        *self.held = Held::default();
        let was_open = std::mem::replace(&mut self.transaction, Transaction::None) == Transaction::Open;
        self.run(if was_open { "ROLLBACK" } else { "SELECT" }, &[]).await.is_ok()
    }

    pub async fn lock(&mut self, keys: impl Iterator<Item = i64>) -> Result<()> {
        // In order, so that two nodes cannot deadlock.
        let stripes: std::collections::BTreeSet<_> = keys.map(|key| key.rem_euclid(STRIPES)).collect();
        if !stripes.is_empty() {
            let sql = format!("SELECT count(pg_advisory_xact_lock({LOCK_SPACE}, column1::int)) FROM {{batch}}");
            let stripes: Vec<_> = stripes.into_iter().map(|stripe| [stripe.into()]).collect();
            self.batch(&sql, Rows::new(&stripes)).await?;
        }
        Ok(())
    }

    pub async fn write(&mut self, change: Change<'_>, rows: Rows<'_, '_>) -> Result<()> {
        if self.held.touches(change.table, &rows.keys()) {
            self.send_held().await?;
        }
        self.held.add(change, rows)
    }

    pub async fn run(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Ran> {
        let mut bound = PgArguments::default();
        bind(&mut bound, args.iter().copied(), args.len())?;
        self.send_held().await?;
        self.send(sql, bound).await
    }

    pub async fn batch(&mut self, sql: &str, rows: Rows<'_, '_>) -> Result<Ran> {
        let mut bound = PgArguments::default();
        let sql = with_arrays(sql, rows, &mut bound)?;
        self.send_held().await?;
        self.send(&sql, bound).await
    }

    async fn send_held(&mut self) -> Result<()> {
        if self.transaction == Transaction::Unsent {
            self.transaction = Transaction::Open;
            self.send("BEGIN", PgArguments::default()).await?;
        }
        if !self.held.parts.is_empty() {
            let held = std::mem::take(&mut *self.held);
            self.send(&held.sql(), held.bound).await?;
        }
        Ok(())
    }

    async fn send(&mut self, sql: &str, bound: PgArguments) -> Result<Ran> {
        let read = async {
            let mut ran = Ran::default();
            let mut results = self.connection.fetch_many(sqlx::query_with(AssertSqlSafe(sql), bound));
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
