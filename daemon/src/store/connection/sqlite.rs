//! Statements on SQLite, where a batch is `VALUES` rows, and held writes are sent as one script.
//!
//! Each script is prepared as a whole and kept, so there must be few ways to make one. Statements come in only a few
//! sizes, made up with null rows, and the long ones in a script all have the same.

use futures::TryStreamExt;
use sqlx::pool::PoolConnection;
use sqlx::sqlite::SqliteArguments;
use sqlx::{AssertSqlSafe, Executor, Sqlite};

use super::values::{Arg, Ran, Row, bind};
use super::{Change, Rows};
use crate::store::Result;

const SIZES: [usize; 12] = [1, SHORT, 8, 12, 16, 24, 32, 48, 64, 96, 128, LONGEST];
const SHORT: usize = 4;
const LONGEST: usize = 256;
/// Binding more null rows than this costs more than the trip that it saves.
const MOST_NULL_ROWS: usize = 48;

pub struct Link {
    pub connection: PoolConnection<Sqlite>,
    held: Box<Script>,
}

#[derive(Default)]
struct Script {
    sql: String,
    bound: SqliteArguments,
    /// The size of its long statements, once it has one.
    long: Option<usize>,
}

impl Script {
    /// The size at which a statement of so many rows can join it, if one can.
    fn fit(&self, rows: usize) -> Option<usize> {
        match self.long {
            Some(long) if rows > SHORT => Some(long).filter(|long| (rows..=rows + MOST_NULL_ROWS).contains(long)),
            _ => Some(size_for(rows)),
        }
    }

    fn add(&mut self, sql: &str, rows: Rows<'_, '_>, size: usize) -> Result<()> {
        let filled = rows.filled();
        let values = format!(",(?{})", ",?".repeat(filled.len() - 1)).repeat(size);
        let columns = rows.select_list(&filled, |_| "NULL");
        let batch = format!("(SELECT {columns} FROM (VALUES {}) sent WHERE sent.column1 NOTNULL) batch", &values[1..]);
        self.sql.extend([&sql.replace("{batch}", &batch), ";"]);
        self.long = self.long.or((size > SHORT).then_some(size));
        let given = rows.iter().flat_map(|row| filled.iter().map(|at| row[*at]));
        bind(&mut self.bound, given.chain(std::iter::repeat(Arg::Int(None))), size * filled.len())
    }
}

fn size_for(rows: usize) -> usize {
    SIZES[SIZES.partition_point(|size| *size < rows)]
}

impl Link {
    pub fn new(connection: PoolConnection<Sqlite>) -> Self {
        Self { connection, held: Box::default() }
    }

    pub fn begin(&mut self) {
        self.held.sql += "BEGIN IMMEDIATE;";
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.held.sql += "COMMIT";
        self.send_held().await
    }

    /// It is refused only if SQLite has rolled back by itself, so the connection is always fit to use again.
    pub async fn roll_back(&mut self) -> bool {
        *self.held = Script::default();
        _ = self.run("ROLLBACK", &[]).await;
        true
    }

    pub async fn write(&mut self, change: Change<'_>, rows: Rows<'_, '_>) -> Result<()> {
        for (nth, chunk) in rows.chunks(LONGEST).enumerate() {
            let fit = self.held.fit(chunk.count()).filter(|_| nth == 0);
            if fit.is_none() {
                self.send_held().await?;
            }
            self.held.add(change.sql, chunk, fit.unwrap_or_else(|| size_for(chunk.count())))?;
            if change.fenced {
                self.held.sql += "INSERT INTO fenced SELECT 1 WHERE changes() <> ?;";
                bind(&mut self.held.bound, [(chunk.count() as i64).into()], 1)?;
            }
        }
        Ok(())
    }

    pub async fn run(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Ran> {
        let (mut script, mut ran) = (Script { sql: sql.to_owned(), ..Script::default() }, Ran::default());
        bind(&mut script.bound, args.iter().copied(), args.len())?;
        self.send_held().await?;
        self.send(script, &mut ran).await?;
        Ok(ran)
    }

    pub async fn batch(&mut self, sql: &str, rows: Rows<'_, '_>) -> Result<Ran> {
        let mut ran = Ran::default();
        self.send_held().await?;
        for chunk in rows.chunks(LONGEST) {
            let mut script = Script::default();
            script.add(sql, chunk, size_for(chunk.count()))?;
            self.send(script, &mut ran).await?;
        }
        Ok(ran)
    }

    async fn send_held(&mut self) -> Result<()> {
        if self.held.sql.is_empty() {
            return Ok(());
        }
        let script = std::mem::take(&mut *self.held);
        self.send(script, &mut Ran::default()).await
    }

    /// Of several statements, none is run after one that fails.
    async fn send(&mut self, script: Script, ran: &mut Ran) -> Result<()> {
        let mut results = self.connection.fetch_many(sqlx::query_with(AssertSqlSafe(script.sql), script.bound));
        while let Some(result) = results.try_next().await? {
            result.either(|done| ran.changed += done.rows_affected(), |row| ran.rows.push(Row::Sqlite(row)));
        }
        Ok(())
    }
}
