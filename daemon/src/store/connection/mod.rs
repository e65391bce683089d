//! One way to run a statement on either database.
//!
//! Statements are the store's own text, with `$1` placeholders. Users' text is only ever bound.

mod postgres;
mod sqlite;
mod values;

pub use values::{Arg, Ran, Row};

use super::Result;
use crate::model::Millis;

/// SQL for the database's clock: SQLite's, then PostgreSQL's.
pub const NOW: [&str; 2] =
    ["CAST(unixepoch('subsec') * 1000 AS INTEGER)", "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"];

#[derive(Clone)]
pub enum Pool {
    Sqlite(sqlx::SqlitePool),
    Postgres(sqlx::PgPool),
}

impl Pool {
    pub async fn connection(&self) -> Result<Connection> {
        Ok(match self {
            Self::Sqlite(pool) => Connection::Sqlite(sqlite::Link::new(pool.acquire().await?)),
            Self::Postgres(pool) => Connection::Postgres(postgres::Link::new(pool.acquire().await?)),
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
    Sqlite(sqlite::Link),
    Postgres(postgres::Link),
}

impl Connection {
    /// The first for SQLite, the second for PostgreSQL.
    pub fn either<T>(&self, sqlite: T, postgres: T) -> T {
        if matches!(self, Self::Sqlite(_)) { sqlite } else { postgres }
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

    pub async fn begin(&mut self) -> Result<()> {
        match self {
            Self::Sqlite(link) => {
                link.begin();
                Ok(())
            }
            Self::Postgres(link) => link.run("BEGIN", &[]).await.map(drop),
        }
    }

    pub async fn commit(&mut self) -> Result<()> {
        match self {
            Self::Sqlite(link) => link.commit().await,
            Self::Postgres(link) => link.run("COMMIT", &[]).await.map(drop),
        }
    }

    /// Gives whether the connection can be used again.
    pub async fn roll_back(&mut self) -> bool {
        match self {
            Self::Sqlite(link) => link.roll_back().await,
            Self::Postgres(link) => link.run("ROLLBACK", &[]).await.is_ok(),
        }
    }

    /// Holds these locks until the transaction ends. SQLite's one writer holds them all already.
    pub async fn lock(&mut self, keys: impl Iterator<Item = i64>) -> Result<()> {
        match self {
            Self::Sqlite(_) => Ok(()),
            Self::Postgres(link) => link.lock(keys).await,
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

    /// Runs a statement in which `{batch}` is a table of these rows, named `batch`, with columns `column1`,
    /// `column2`, … The first column is never null. With no rows, nothing is run.
    pub async fn batch<const N: usize>(&mut self, sql: &str, rows: Vec<[Arg<'_>; N]>) -> Result<Ran> {
        match self {
            _ if rows.is_empty() => Ok(Ran::default()),
            Self::Sqlite(link) => link.batch(sql, rows.as_flattened(), N).await,
            Self::Postgres(link) => link.batch(sql, rows.as_flattened(), N).await,
        }
    }

    /// As [`Self::batch`], in a transaction, for a statement whose result is not needed. It may be held back until
    /// the next call, which then gives any error.
    pub async fn write<const N: usize>(&mut self, sql: &str, rows: Vec<[Arg<'_>; N]>) -> Result<()> {
        match self {
            Self::Sqlite(link) if (1..=sqlite::MOST_HELD_ROWS).contains(&rows.len()) => {
                link.hold(sql, rows.as_flattened(), N)
            }
            _ => self.batch(sql, rows).await.map(drop),
        }
    }
}
