//! Statements on SQLite, where a batch is `VALUES` rows, and held writes are sent as one script with the next read.
//!
//! Each script is prepared as a whole and kept, so there must be few ways to make one. Statements come in only a few
//! sizes, made up with null rows, and the long ones in a script all have the same.

use std::fmt::Write;

use futures::TryStreamExt;
use sqlx::pool::PoolConnection;
use sqlx::sqlite::SqliteArguments;
use sqlx::{Arguments, AssertSqlSafe, Executor, Sqlite};

use super::values::{Arg, Ran, Row, bind};
use super::{Change, Rows, around_batch};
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
        let ((before, after), layout) = (around_batch(sql), rows.layout());
        self.sql.extend([before, "(SELECT"]);
        layout.select(&mut self.sql, |sql, value| {
            *sql += if value.is_null() { "NULL" } else { "?" };
            bind(&mut self.bound, [value], (!value.is_null()).into())
        })?;
        let values = [",(?", &",?".repeat(layout.varying.len() - 1), ")"].concat().repeat(size);
        self.sql.extend([" FROM (VALUES ", &values[1..], ") sent WHERE sent.column1 NOTNULL) batch", after, ";"]);
        self.long = self.long.or((size > SHORT).then_some(size));
        let given = rows.iter().flat_map(|row| layout.varying.iter().map(|at| row[*at]));
        bind(&mut self.bound, given.chain(std::iter::repeat(Arg::Int(None))), size * layout.varying.len())
    }

    /// A script's numbered placeholders count from its start. Nothing may be added after this.
    fn end_with(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<()> {
        let mut pieces = sql.split('$');
        self.sql.extend(pieces.next());
        for piece in pieces {
            let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
            let number: usize = piece[..piece.len() - rest.len()].parse().expect("the store's own SQL is sound");
            _ = write!(self.sql, "${}{rest}", self.bound.len() + number);
        }
        bind(&mut self.bound, args.iter().copied(), args.len())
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
        self.send(&mut Ran::default()).await
    }

    /// It is refused only if SQLite has rolled back by itself, so the connection is always fit to use again.
    pub async fn roll_back(&mut self) -> bool {
        *self.held = Script::default();
        _ = self.run("ROLLBACK", &[]).await;
        true
    }

    pub async fn write(&mut self, change: Change<'_>, rows: Rows<'_, '_>) -> Result<()> {
        for (nth, chunk) in rows.chunks(LONGEST).enumerate() {
            if nth > 0 {
                self.send(&mut Ran::default()).await?;
            }
            self.hold(change.sql, chunk).await?;
            if change.fenced {
                self.held.sql += "INSERT OR ROLLBACK INTO fenced SELECT 1 WHERE changes() <> ?;";
                bind(&mut self.held.bound, [(chunk.count() as i64).into()], 1)?;
            }
        }
        Ok(())
    }

    pub async fn run(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Ran> {
        let mut ran = Ran::default();
        self.held.end_with(sql, args)?;
        self.send(&mut ran).await?;
        Ok(ran)
    }

    pub async fn batch(&mut self, sql: &str, rows: Rows<'_, '_>) -> Result<Ran> {
        let mut ran = Ran::default();
        for chunk in rows.chunks(LONGEST) {
            self.hold(sql, chunk).await?;
            self.send(&mut ran).await?;
        }
        Ok(ran)
    }

    async fn hold(&mut self, sql: &str, rows: Rows<'_, '_>) -> Result<()> {
        let fit = self.held.fit(rows.count());
        if fit.is_none() {
            self.send(&mut Ran::default()).await?;
        }
        self.held.add(sql, rows, fit.unwrap_or_else(|| size_for(rows.count())))
    }

    /// Runs what is held, of which only the last statement may read, and adds what that did to `ran`. None is run after
    /// one that fails.
    async fn send(&mut self, ran: &mut Ran) -> Result<()> {
        let (script, mut changed) = (std::mem::take(&mut *self.held), 0);
        let mut results = self.connection.fetch_many(sqlx::query_with(AssertSqlSafe(script.sql), script.bound));
        while let Some(result) = results.try_next().await? {
            result.either(|done| changed = done.rows_affected(), |row| ran.rows.push(Row::Sqlite(row)));
        }
        ran.changed += changed;
        Ok(())
    }
}
