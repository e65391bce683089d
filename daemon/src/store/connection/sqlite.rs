//! Statements on SQLite, where a batch is `VALUES` rows.
//!
//! The connection has a thread of its own, and the trip to it and back costs more than a small statement does. So
//! small writes are held, and sent together: a lone request's whole commit is one trip.

use futures::TryStreamExt;
use sqlx::pool::PoolConnection;
use sqlx::sqlite::SqliteArguments;
use sqlx::{AssertSqlSafe, Executor, Sqlite};

use super::values::{Arg, Ran, Row, bind};
use crate::store::Result;

/// Statements come in only these numbers of rows, so that they stay prepared.
const SIZES: [usize; 12] = [1, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256];
/// Each run of held statements is prepared as a whole, so there must be few ways to make one.
pub const MOST_HELD_ROWS: usize = 4;

pub struct Link {
    pub connection: PoolConnection<Sqlite>,
    held: Box<(String, SqliteArguments)>,
}

/// The statement for so many rows or a few more, and how many that is. A row left null is passed over.
fn with_values(sql: &str, rows: usize, width: usize) -> (String, usize) {
    let size = SIZES[SIZES.partition_point(|size| *size < rows)];
    let values = format!(",(?{})", ",?".repeat(width - 1)).repeat(size);
    let table = format!("(SELECT * FROM (VALUES {}) WHERE column1 IS NOT NULL) AS batch", &values[1..]);
    (sql.replace("{batch}", &table), size)
}

impl Link {
    pub fn new(connection: PoolConnection<Sqlite>) -> Self {
        Self { connection, held: Box::default() }
    }

    pub fn begin(&mut self) {
        self.held.0 += "BEGIN IMMEDIATE;";
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.held.0 += "COMMIT";
        self.send_held().await
    }

    /// It is refused only if SQLite has rolled back by itself, so the connection is always fit to use again.
    pub async fn roll_back(&mut self) -> bool {
        *self.held = Default::default();
        _ = self.run("ROLLBACK", &[]).await;
        true
    }

    pub fn hold(&mut self, sql: &str, args: &[Arg<'_>], width: usize) -> Result<()> {
        let (sql, size) = with_values(sql, args.len() / width, width);
        self.held.0.extend([&sql, ";"]);
        bind(&mut self.held.1, args)?;
        bind(&mut self.held.1, &vec![Arg::Int(None); size * width - args.len()])
    }

    pub async fn run(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Ran> {
        let mut ran = Ran::default();
        self.send_held().await?;
        self.bind_and_send(sql.to_owned(), args, &mut ran).await?;
        Ok(ran)
    }

    pub async fn batch(&mut self, sql: &str, args: &[Arg<'_>], width: usize) -> Result<Ran> {
        let mut ran = Ran::default();
        self.send_held().await?;
        for chunk in args.chunks(SIZES[SIZES.len() - 1] * width) {
            // What is left unbound is null.
            self.bind_and_send(with_values(sql, chunk.len() / width, width).0, chunk, &mut ran).await?;
        }
        Ok(ran)
    }

    async fn send_held(&mut self) -> Result<()> {
        match std::mem::take(&mut *self.held) {
            (sql, _) if sql.is_empty() => Ok(()),
            (sql, bound) => self.send(sql, bound, &mut Ran::default()).await,
        }
    }

    async fn bind_and_send(&mut self, sql: String, args: &[Arg<'_>], ran: &mut Ran) -> Result<()> {
        let mut bound = SqliteArguments::default();
        bind(&mut bound, args)?;
        self.send(sql, bound, ran).await
    }

    /// Of several statements, none is run after one that fails.
    async fn send(&mut self, sql: String, bound: SqliteArguments, ran: &mut Ran) -> Result<()> {
        let mut results = self.connection.fetch_many(sqlx::query_with(AssertSqlSafe(sql), bound));
        while let Some(result) = results.try_next().await? {
            result.either(|done| ran.changed += done.rows_affected(), |row| ran.rows.push(Row::Sqlite(row)));
        }
        Ok(())
    }
}
