//! One connection to PostgreSQL: its transaction, and what is done when it fails or goes silent.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{Arguments, AssertSqlSafe, Executor, PgExecutor, PgPool, Postgres, Row as _, TypeInfo, ValueRef};

use crate::store::error::READ_ONLY;
use crate::store::sql::{Arg, Row, Value};
use crate::store::{Error, Result};

/// A connection that goes silent must not hold the writer, and its callers, for the minutes that TCP would take to notice.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Connections {
    pub pool: PgPool,
    pub sessions: Arc<Sessions>,
}

/// What the connections of one pool have in common.
#[derive(Default)]
pub struct Sessions {
    /// Behind a pooler in transaction mode, a session keeps no settings. So every statement is in a transaction that
    /// starts with this.
    pub begin: Option<String>,
    /// The latest connection was to a server that cannot be written.
    pub is_read_only: AtomicBool,
}

impl Connections {
    pub async fn get(&self) -> Result<Connection> {
        match Box::pin(self.pool.acquire()).await {
            Ok(inner) => Ok(Connection { inner: Some(inner), sessions: self.sessions.clone(), status: Status::Ready }),
            // A pool tries again until its time is up, and then says only that.
            Err(_) if self.sessions.is_read_only.load(Relaxed) => Err(Error::Unavailable(READ_ONLY.into())),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn run(&self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        self.get().await?.run_and_commit(Some((sql, bind(args)?))).await
    }
}

pub struct Connection {
    /// `None` once it has been closed.
    inner: Option<PoolConnection<Postgres>>,
    sessions: Arc<Sessions>,
    status: Status,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Ready,
    InTransaction,
    /// It has failed, or is in the middle of a statement.
    Unknown,
}

impl Connection {
    pub fn closing_on_drop(mut self) -> Self {
        self.inner.iter_mut().for_each(PoolConnection::close_on_drop);
        self
    }

    pub fn is_ready(&self) -> bool {
        self.status == Status::Ready
    }

    /// sqlx does not know of an open transaction, and would lend the connection out again in the middle of it.
    pub fn close_unless_ready(&mut self) {
        if let Some(mut inner) = self.inner.take_if(|_| self.status != Status::Ready) {
            inner.close_on_drop();
        }
    }

    /// Runs statements that have no parameters, in one trip with the `BEGIN` if that has not been sent.
    pub async fn begin_with(&mut self, statements: &str) -> Result<()> {
        let begin = if self.is_ready() { self.sessions.begin.as_deref().unwrap_or("BEGIN;") } else { "" };
        self.send(&format!("{begin} {statements}"), None, Status::InTransaction).await.map(drop)
    }

    pub async fn run_in_transaction(&mut self, sql: &str, args: PgArguments) -> Result<Vec<Row>> {
        if self.is_ready() {
            self.begin_with("").await?;
        }
        self.send(sql, Some(args), Status::InTransaction).await
    }

    pub async fn run_and_commit(&mut self, last: Option<(&str, PgArguments)>) -> Result<Vec<Row>> {
        let rows = match last {
            None => Vec::new(),
            Some((sql, args)) if self.is_ready() && self.sessions.begin.is_none() => {
                self.send(sql, Some(args), Status::Ready).await?
            }
            Some((sql, args)) => self.run_in_transaction(sql, args).await?,
        };
        if !self.is_ready() {
            self.send("COMMIT", None, Status::Ready).await?;
        }
        Ok(rows)
    }

    /// A failure ends the transaction. With no arguments, the text is not prepared, and may be several statements.
    async fn send(&mut self, sql: &str, args: Option<PgArguments>, then: Status) -> Result<Vec<Row>> {
        let inner = self.inner.as_mut().filter(|_| self.status != Status::Unknown);
        let inner = inner.ok_or_else(|| Error::Unavailable("the connection to the database has failed".into()))?;
        let was_open = std::mem::replace(&mut self.status, Status::Unknown) == Status::InTransaction;
        let send = async {
            let result = match args {
                Some(args) => rows(sqlx::query_with(AssertSqlSafe(sql), args).fetch_all(&mut **inner).await),
                None => inner.execute(sqlx::raw_sql(AssertSqlSafe(sql))).await.map(|_| Vec::new()).map_err(Error::from),
            };
            // With nothing to undo, the server is still asked something, to learn whether it is there.
            let undo = if was_open || then == Status::InTransaction { "ROLLBACK" } else { "SELECT" };
            self.status = match &result {
                Ok(_) => then,
                // A new connection may reach the primary.
                Err(Error::Unavailable(cause)) if cause == READ_ONLY => Status::Unknown,
                Err(_) => inner.execute(sqlx::raw_sql(undo)).await.map_or(Status::Unknown, |_| Status::Ready),
            };
            result
        };
        let silent = |_| Error::Unavailable(format!("the database has not answered for {} s", SILENCE.as_secs()));
        tokio::time::timeout(SILENCE, send).await.map_err(silent)?
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close_unless_ready();
    }
}

pub fn bind(args: &[Arg<'_>]) -> Result<PgArguments> {
    let mut bound = PgArguments::default();
    let added = args.iter().try_for_each(|arg| match *arg {
        Arg::Int(number) => bound.add(number),
        Arg::Text(text) => bound.add(text),
        Arg::Blob(bytes) => bound.add(bytes),
        Arg::Ints(numbers) => bound.add(numbers),
        Arg::Digests(digests) => bound.add(digests),
    });
    added.map(|()| bound).map_err(|cause| Error::Refused(cause.to_string()))
}

/// Runs a statement with no time limit, on a connection that has none of the daemon's settings.
pub async fn fetch(connection: impl PgExecutor<'_>, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
    rows(sqlx::query_with(AssertSqlSafe(sql), bind(args)?).fetch_all(connection).await)
}

fn rows(fetched: sqlx::Result<Vec<PgRow>>) -> Result<Vec<Row>> {
    let value = |row: &PgRow, column| {
        let raw = row.try_get_raw(column)?;
        Ok(match raw.type_info().name() {
            _ if raw.is_null() => Value::Null,
            "INT8" => Value::Int(row.try_get_unchecked(column)?),
            "BYTEA" => Value::Blob(row.try_get_unchecked(column)?),
            _ => Value::Text(row.try_get_unchecked::<&str, _>(column)?.into()),
        })
    };
    fetched?.into_iter().map(|row| (0..row.len()).map(|column| value(&row, column)).collect()).collect()
}
