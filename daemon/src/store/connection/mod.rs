//! One way to run a statement on either database.
//!
//! Statements are the store's own text, with `$1` placeholders. Users' text is only ever bound.
//!
//! PostgreSQL's statistics may say that a table is empty a moment before it has a million rows, and it would then read
//! all of them for each statement. So a statement leaves it no choice. A join of a batch that is to find `a` by its index is
//! written `a == b`, a list of keys is written with [`Connection::among`], and the end of an index is read with
//! `ORDER BY` and `LIMIT`, not `min` or `max`.
//!
//! A trip to the database and back, even to SQLite's thread, costs more than most statements do. So a transaction's
//! writes are held until something must be read, and then sent together. An ordinary commit is one trip.

mod postgres;
mod rows;
mod sqlite;
mod values;

use std::sync::Arc;

pub use postgres::Sessions;
use rows::Rows;
pub use values::{Arg, Ran, Row};

use super::Result;
use crate::model::Millis;

/// SQL for the database's clock: SQLite's, then PostgreSQL's.
pub const NOW: [&str; 2] =
    ["CAST(unixepoch('subsec') * 1000 AS INTEGER)", "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"];

#[derive(Clone)]
pub enum Pool {
    Sqlite(sqlx::SqlitePool),
    Postgres(sqlx::PgPool, Arc<Sessions>),
}

impl Pool {
    /// The wait is boxed, or every read would carry the room that connecting needs.
    pub async fn connection(&self) -> Result<Connection> {
        Ok(match self {
            Self::Sqlite(pool) => Connection::Sqlite(sqlite::Link::new(Box::pin(pool.acquire()).await?)),
            Self::Postgres(pool, sessions) => {
                let connection = Box::pin(pool.acquire()).await.map_err(|error| sessions.explain(error))?;
                Connection::Postgres(postgres::Link::new(connection, sessions.clone()))
            }
        })
    }

    pub async fn fetch(&self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        self.connection().await?.fetch(sql, args).await
    }

    pub async fn close(&self) {
        match self {
            Self::Sqlite(pool) => pool.close().await,
            Self::Postgres(pool, _) => pool.close().await,
        }
    }

    /// The first for SQLite, the second for PostgreSQL.
    pub fn either<T>(&self, sqlite: T, postgres: T) -> T {
        if matches!(self, Self::Sqlite(_)) { sqlite } else { postgres }
    }
}

/// A statement that reads and changes only the rows of `table` whose keys are in its batch's first column.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub table: &'static str,
    pub sql: &'a str,
    /// Unless it changes one row for each of the batch's, the transaction fails with [`super::Error::Fenced`].
    pub fenced: bool,
}

impl<'a> Change<'a> {
    pub fn to(table: &'static str, sql: &'a str) -> Self {
        Self { table, sql, fenced: false }
    }
}

fn around_batch(sql: &str) -> (&str, &str) {
    let at = memchr::memmem::find(sql.as_bytes(), b"{batch}").expect("a statement that is given rows reads them");
    (&sql[..at], &sql[at + "{batch}".len()..])
}

pub enum Connection {
    Sqlite(sqlite::Link),
    Postgres(postgres::Link),
}

impl Connection {
    /// The first for SQLite, the second for PostgreSQL.
    pub fn either<T>(&self, sqlite: T, postgres: T) -> T {
        if matches!(self, Self::Sqlite(_)) { sqlite } else { postgres }
    }

    /// Any failure rolls the whole transaction back, so SQLite need keep no journal to undo one statement.
    pub fn insert(&self) -> &'static str {
        self.either("INSERT OR ROLLBACK", "INSERT")
    }

    /// As [`Self::insert`].
    pub fn update(&self) -> &'static str {
        self.either("UPDATE OR ROLLBACK", "UPDATE")
    }

    /// What follows a column whose values are to be found by its index, from those that a query gives.
    pub fn among(&self, query: &str) -> String {
        self.either(["IN (", query, ")"], ["= ANY (ARRAY(", query, "))"]).concat()
    }

    pub fn closing_on_drop(mut self) -> Self {
        match &mut self {
            Self::Sqlite(link) => link.connection.close_on_drop(),
            Self::Postgres(link) => link.connection.close_on_drop(),
        }
        self
    }

    pub async fn now(&mut self) -> Result<Millis> {
        let rows = self.fetch(&format!("SELECT {}", self.either(NOW[0], NOW[1])), &[]).await?;
        rows.first().map_or(Ok(0), |row| row.get(0))
    }

    pub fn begin(&mut self) {
        match self {
            Self::Sqlite(link) => link.begin(),
            Self::Postgres(link) => link.begin(),
        }
    }

    pub async fn commit(&mut self) -> Result<()> {
        match self {
            Self::Sqlite(link) => link.commit().await,
            Self::Postgres(link) => link.commit().await,
        }
    }

    /// Gives whether the connection can be used again.
    pub async fn roll_back(&mut self) -> bool {
        match self {
            Self::Sqlite(link) => link.roll_back().await,
            Self::Postgres(link) => link.roll_back().await,
        }
    }

    /// Holds these locks until the transaction ends. SQLite's one writer holds them all already.
    pub async fn lock(&mut self, keys: impl Iterator<Item = i64>) -> Result<()> {
        match self {
            Self::Sqlite(_) => Ok(()),
            Self::Postgres(link) => link.lock(keys, "").await,
        }
    }

    /// As [`Self::lock`], but the transaction fails with [`super::Error::Contended`] rather than wait long for anything.
    pub async fn lock_soon(&mut self, keys: impl Iterator<Item = i64>) -> Result<()> {
        match self {
            Self::Sqlite(_) => Ok(()),
            Self::Postgres(link) => link.lock(keys, "SET LOCAL lock_timeout = '200ms';").await,
        }
    }

    pub async fn execute(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<u64> {
        Ok(self.run(sql, args).await?.changed)
    }

    pub async fn fetch(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        Ok(self.run(sql, args).await?.rows)
    }

    async fn run(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Ran> {
        match self {
            Self::Sqlite(link) => link.run(sql, args).await,
            Self::Postgres(link) => link.run(sql, args).await,
        }
    }

    /// Runs a statement in which the one `{batch}` is a table of these rows, named `batch`, with columns `column1`,
    /// `column2`, … The first column is never null. With no rows, nothing is run.
    pub async fn batch<const N: usize>(&mut self, sql: &str, rows: Vec<[Arg<'_>; N]>) -> Result<Ran> {
        match self {
            _ if rows.is_empty() => Ok(Ran::default()),
            Self::Sqlite(link) => link.batch(sql, Rows::new(&rows)).await,
            Self::Postgres(link) => link.batch(sql, Rows::new(&rows)).await,
        }
    }

    /// As [`Self::batch`], in a transaction. It may be held back until a later call, which then gives any error.
    pub async fn write<const N: usize>(&mut self, change: Change<'_>, rows: Vec<[Arg<'_>; N]>) -> Result<()> {
        match self {
            _ if rows.is_empty() => Ok(()),
            Self::Sqlite(link) => link.write(change, Rows::new(&rows)).await,
            Self::Postgres(link) => link.write(change, Rows::new(&rows)).await,
        }
    }
}
