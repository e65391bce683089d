//! Statements on PostgreSQL, where a batch is one array for each column, and held writes are sent as one statement.
//!
//! The parts of one statement run in no set order and cannot see each other's work. So a write that may touch the
//! same rows as a held one waits for that to be sent. A transaction that comes to one statement needs no `BEGIN`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::TryStreamExt;
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgArguments;
use sqlx::{Arguments, AssertSqlSafe, Executor, Postgres};

use super::values::{Arg, Ran, Row, bind, unbindable};
use super::{Change, Rows, around_batch};
use crate::store::error::READ_ONLY;
use crate::store::{Error, Result};

/// A link that goes silent must not hold the writer, and its callers, for the minutes that TCP would take to notice.
const SILENCE: Duration = Duration::from_secs(10);
/// Keys share locks, to stay well inside PostgreSQL's lock table.
const STRIPES: i64 = 2048;
/// The first half of each advisory lock's key, which sets Raincheck's apart from any other program's.
const LOCK_SPACE: i32 = i32::from_be_bytes(*b"RAIN");

/// What the connections of one pool have in common.
#[derive(Default)]
pub struct Sessions {
    /// Behind a pooler in transaction mode, a session keeps no settings. So every statement is in a transaction that
    /// starts with this.
    pub begin: Option<String>,
    /// The latest connection was to a server that cannot be written.
    pub is_read_only: AtomicBool,
}

impl Sessions {
    /// A pool tries again until its time is up, and then says only that.
    pub(super) fn explain(&self, error: sqlx::Error) -> Error {
        if self.is_read_only.load(Relaxed) { Error::Unavailable(READ_ONLY.into()) } else { error.into() }
    }
}

pub struct Link {
    pub connection: PoolConnection<Postgres>,
    sessions: Arc<Sessions>,
    /// Why it must not be used again.
    defect: Option<Error>,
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
    /// For each part, its table and the keys that it may touch there, in order.
    touched: Vec<(&'static str, Vec<i64>)>,
    /// For each fenced part, a condition that holds if it fell short.
    shortfalls: Vec<String>,
}

impl Held {
    fn touches(&self, table: &str, rows: Rows<'_, '_>) -> bool {
        let mut same_table = self.touched.iter().filter(|(name, _)| *name == table);
        same_table.any(|(_, held)| rows.keys().any(|key| held.binary_search(&key).is_ok()))
    }

    fn add(&mut self, change: Change<'_>, rows: Rows<'_, '_>) -> Result<()> {
        let (name, sql) = (format!("part{}", self.parts.len()), with_arrays(change.sql, rows, &mut self.bound)?);
        self.parts.push(format!("{name} AS ({sql} {})", if change.fenced { "RETURNING 1" } else { "" }));
        let mut keys: Vec<_> = rows.keys().collect();
        keys.sort_unstable();
        self.touched.push((change.table, keys));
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

/// Rewrites each `a == b`. A join on plain equality could be merged, so the planner weighs reading a whole index in
/// order. One on `ANY` can only look `a` up.
fn with_look_ups(sql: &str) -> String {
    let mut pieces = sql.split(" == ");
    let mut sql = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '.' || c == '_');
        sql.extend([" = ANY (ARRAY[", &piece[..piece.len() - rest.len()], "])", rest]);
    }
    sql
}

/// Binds the rows, and gives the statement that reads them.
fn with_arrays(sql: &str, rows: Rows<'_, '_>, bound: &mut PgArguments) -> Result<String> {
    let sql = with_look_ups(sql);
    let ((before, after), layout) = (around_batch(&sql), rows.layout());
    let mut sql = [before, "(SELECT"].concat();
    layout.select(&mut sql, |sql, value| {
        match value {
            Arg::Int(_) => *sql += "NULL::bigint",
            Arg::Blob(_) => *sql += "NULL::bytea",
            Arg::Name(_) | Arg::Text(_) => {
                bind(bound, [value], 1)?;
                _ = write!(sql, "${}", bound.len());
            }
        }
        Ok(())
    })?;
    for (nth, at) in layout.varying.iter().enumerate() {
        let column = rows.column(*at);
        match column.clone().next() {
            Some(Arg::Int(_)) => bound.add(column.map(Arg::int).collect::<Vec<_>>()),
            Some(Arg::Blob(_)) => bound.add(column.map(Arg::blob).collect::<Vec<_>>()),
            _ => bound.add(column.map(Arg::text).collect::<Vec<_>>()),
        }
        .map_err(unbindable)?;
        // In a `FROM`, `unnest` would first copy each array to a table of its own.
        let joint = if nth == 0 { " FROM (SELECT" } else { "," };
        _ = write!(sql, "{joint} unnest(${}) AS column{}", bound.len(), nth + 1);
    }
    Ok(sql + ") AS sent) AS batch" + after)
}

impl Link {
    pub fn new(connection: PoolConnection<Postgres>, sessions: Arc<Sessions>) -> Self {
        Self { connection, sessions, defect: None, transaction: Transaction::None, held: Box::default() }
    }

    pub fn begin(&mut self) {
        self.transaction = Transaction::Unsent;
    }

    pub async fn commit(&mut self) -> Result<()> {
        if self.transaction == Transaction::Unsent && (self.sessions.begin.is_none() || self.held.parts.is_empty()) {
            self.transaction = Transaction::None;
        }
        self.send_held().await?;
        if self.transaction == Transaction::Open {
            self.send("COMMIT", None).await?;
        }
        self.transaction = Transaction::None;
        Ok(())
    }

    /// With nothing to undo, the server is still asked something, to learn whether it is there.
    pub async fn roll_back(&mut self) -> bool {
        *self.held = Held::default();
        let was_open = std::mem::replace(&mut self.transaction, Transaction::None) == Transaction::Open;
        self.send(if was_open { "ROLLBACK" } else { "SELECT" }, None).await.is_ok()
    }

    fn begin_sql(&self) -> &str {
        self.sessions.begin.as_deref().unwrap_or("BEGIN;")
    }

    /// `settings` are statements to run first.
    pub async fn lock(&mut self, keys: impl Iterator<Item = i64>, settings: &str) -> Result<()> {
        // In order, so that two nodes cannot deadlock.
        let stripes: BTreeSet<_> = keys.map(|key| key.rem_euclid(STRIPES)).collect();
        if stripes.is_empty() {
            return Ok(());
        }
        // With nothing bound, it can share a trip with `BEGIN`.
        let begin = if self.transaction == Transaction::Unsent { self.begin_sql() } else { "" };
        let stripes = stripes.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
        let locks = format!("count(pg_advisory_xact_lock({LOCK_SPACE}, stripe))");
        let sql = format!("{begin} {settings} SELECT {locks} FROM unnest('{{{stripes}}}'::int[]) AS stripe");
        self.transaction = Transaction::Open;
        self.send(&sql, None).await.map(drop)
    }

    pub async fn write(&mut self, change: Change<'_>, rows: Rows<'_, '_>) -> Result<()> {
        if self.held.touches(change.table, rows) {
            self.send_held().await?;
        }
        self.held.add(change, rows)
    }

    pub async fn run(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Ran> {
        let mut bound = PgArguments::default();
        bind(&mut bound, args.iter().copied(), args.len())?;
        self.read(sql, bound).await
    }

    pub async fn batch(&mut self, sql: &str, rows: Rows<'_, '_>) -> Result<Ran> {
        let mut bound = PgArguments::default();
        let sql = with_arrays(sql, rows, &mut bound)?;
        self.read(&sql, bound).await
    }

    async fn read(&mut self, sql: &str, bound: PgArguments) -> Result<Ran> {
        let needs_own_transaction = self.transaction == Transaction::None && self.sessions.begin.is_some();
        if needs_own_transaction {
            self.begin();
        }
        self.send_held().await?;
        let ran = self.send(sql, Some(bound)).await;
        if needs_own_transaction {
            // After a failure, this rolls back.
            self.commit().await?;
        }
        ran
    }

    async fn send_held(&mut self) -> Result<()> {
        if self.transaction == Transaction::Unsent {
            self.transaction = Transaction::Open;
            let begin = self.begin_sql().to_owned();
            self.send(&begin, None).await?;
        }
        if !self.held.parts.is_empty() {
            let held = std::mem::take(&mut *self.held);
            self.send(&held.sql(), Some(held.bound)).await?;
        }
        Ok(())
    }

    /// With no arguments, it is not prepared and kept, and may be several statements.
    async fn send(&mut self, sql: &str, bound: Option<PgArguments>) -> Result<Ran> {
        if let Some(defect) = &self.defect {
            return Err(defect.clone());
        }
        let read = async {
            let mut ran = Ran::default();
            let mut results = match bound {
                Some(bound) => self.connection.fetch_many(sqlx::query_with(AssertSqlSafe(sql), bound)),
                None => self.connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(sql))),
            };
            while let Some(result) = results.try_next().await? {
                result.either(|done| ran.changed += done.rows_affected(), |row| ran.rows.push(Row::Postgres(row)));
            }
            Ok(ran)
        };
        let defect = match tokio::time::timeout(SILENCE, read).await {
            Err(_) => format!("the database has not answered for {} s", SILENCE.as_secs()),
            // A new connection may reach the primary.
            Ok(Err(Error::Unavailable(cause))) if cause == READ_ONLY => cause,
            Ok(result) => return result,
        };
        self.connection.close_on_drop();
        Err(self.defect.insert(Error::Unavailable(defect)).clone())
    }
}

impl Drop for Link {
    /// sqlx does not know of the transaction, and would lend the connection out again in the middle of it.
    fn drop(&mut self) {
        if self.transaction == Transaction::Open {
            self.connection.close_on_drop();
        }
    }
}
