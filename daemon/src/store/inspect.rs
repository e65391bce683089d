//! Reading a store that may be damaged, with no daemon and no change to it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use sqlx::postgres::PgPoolOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};

use super::connection::{Pool, Row};
use super::copies::Draft;
use super::damage::unless_damaged;
use super::files::{self, beside};
use super::item::read_bytes;
use super::{Error, Header, Item, Result, State, postgres};
use crate::config::StoreAddress;
use crate::model::{Lane, Target};

/// Items up to this size are read many at a time.
const SHORT_BYTES: usize = 64 << 10;

/// What is left of one item.
pub enum Finding {
    Whole(Item),
    /// Its request fails its checksum.
    Altered(Item),
    /// Only its request can be read, so its `state` means nothing.
    Request(Item),
    /// With its state, if that can be read and it is unfinished.
    Unreadable(i64, Option<State>),
}

pub struct Inspection {
    pub(super) db: Pool,
    /// The columns of a state and of a request, with nulls for those that format 1 lacks.
    state: String,
    request: String,
    /// If only a log is left, this stands in for the store that it belonged to.
    _stand_in: Option<Draft>,
}

impl Inspection {
    /// For a process that does not have the store open.
    pub async fn open(address: &StoreAddress) -> anyhow::Result<Self> {
        let path = match address {
            StoreAddress::Sqlite(path) => files::resolved(path)?,
            StoreAddress::Postgres(url) => {
                let (options, location) = postgres::options(url)?;
                let pool = PgPoolOptions::new().max_connections(1).connect_with(options).await.map_err(Error::from);
                let pool = pool.with_context(|| format!("cannot connect to the store at {location}"))?;
                return Self::of(Pool::Postgres(pool, Arc::default()), None).await;
            }
        };
        if !files::has_stray_log(&path) {
            ensure!(path.exists(), "there is no store at {}", path.display());
            return Self::of_file(&path, None).await;
        }
        // An empty store has the schema, and the log's pages are laid over it.
        let stand_in = Draft::beside(&path)?;
        stand_in.open().await?.close().await;
        std::fs::copy(beside(&path, "-wal"), beside(&stand_in.path(), "-wal"))?;
        Self::of_file(&stand_in.path(), Some(stand_in)).await
    }

    pub(super) async fn of_file(path: &Path, stand_in: Option<Draft>) -> anyhow::Result<Self> {
        // Without the pragma, SQLite reads nothing of a file that is shorter than its header says.
        let options = SqliteConnectOptions::new().filename(path).read_only(true).pragma("writable_schema", "ON");
        let pool = SqlitePoolOptions::new().max_connections(1).connect_with(options).await.map_err(Error::from);
        let opened = async { Self::of(Pool::Sqlite(pool?), stand_in).await };
        opened.await.with_context(|| format!("cannot read {}", path.display()))
    }

    async fn of(db: Pool, stand_in: Option<Draft>) -> anyhow::Result<Self> {
        db.fetch("SELECT seq FROM items LIMIT 0", &[]).await.context("it is not a Raincheck store")?;
        let has_format_2 = db.fetch("SELECT checksum FROM items LIMIT 0", &[]).await.is_ok();
        let (wait, checksum) = if has_format_2 { ("s.wait", "i.checksum") } else { ("NULL", "NULL") };
        let state = format!("{}, s.progress", State::COLUMNS.replace("s.wait", wait));
        Ok(Self { db, state, request: format!("{}, i.head, i.body, {checksum}", Header::COLUMNS), _stand_in: stand_in })
    }

    /// What SQLite finds wrong with its own pages and indexes. PostgreSQL has tools of its own for that.
    pub async fn structural_faults(&self) -> Result<Vec<String>> {
        if !matches!(self.db, Pool::Sqlite(_)) {
            return Ok(Vec::new());
        }
        match self.db.fetch("PRAGMA integrity_check(20)", &[]).await {
            Ok(rows) => {
                rows.iter().map(|row| row.get::<String>(0)).filter(|text| text.as_deref() != Ok("ok")).collect()
            }
            Err(Error::Damaged(cause)) => Ok(vec![cause]),
            Err(error) => Err(error),
        }
    }

    /// Every item of which any table has a trace, oldest first.
    pub async fn seqs(&self) -> Result<Vec<i64>> {
        let mut all = BTreeSet::new();
        for table in ["items", "unfinished", "finished"] {
            let (mut from, mut limit) = (0, 1000);
            loop {
                match self.keys(table, from, limit).await? {
                    Some(keys) => {
                        let Some(last) = keys.last().filter(|last| (from..i64::MAX).contains(last)) else { break };
                        from = last + 1;
                        all.extend(keys);
                    }
                    None if limit > 1 => limit /= 10,
                    None => {
                        let Some(next) = self.past_damage(table, from).await? else { break };
                        (from, limit) = (next, 1000);
                    }
                }
            }
        }
        Ok(all.into_iter().collect())
    }

    /// `None` if they cannot be read.
    async fn keys(&self, table: &str, from: i64, limit: i64) -> Result<Option<Vec<i64>>> {
        let sql = format!("SELECT seq FROM {table} WHERE seq >= $1 ORDER BY seq LIMIT $2");
        let rows = unless_damaged(self.db.fetch(&sql, &[from.into(), limit.into()]).await)?;
        rows.map(|rows| rows.iter().map(|row| row.get(0)).collect()).transpose()
    }

    /// The first key after `bad` from which the table can be read again. A search for a key reads only the pages that lead
    /// to it, so this takes ever longer strides until one works, and then halves its way back.
    async fn past_damage(&self, table: &str, mut bad: i64) -> Result<Option<i64>> {
        let mut stride = 1_i64;
        let mut good = loop {
            let tried = bad.saturating_add(stride);
            if self.keys(table, tried, 1).await?.is_some() {
                break tried;
            } else if tried == i64::MAX {
                return Ok(None);
            }
            (bad, stride) = (tried, stride.saturating_mul(2));
        };
        while good - bad > 1 {
            let middle = bad.midpoint(good);
            *(if self.keys(table, middle, 1).await?.is_some() { &mut good } else { &mut bad }) = middle;
        }
        Ok(Some(good))
    }

    /// The short items among `seqs`, if all of them can be read. [`Self::read`] is for the rest.
    pub async fn read_short(&self, seqs: &[i64]) -> Result<Vec<(i64, Finding)>> {
        let is_short = format!("AND length(i.body) + coalesce(length(s.progress), 0) <= {SHORT_BYTES}");
        Ok(unless_damaged(self.read_whole(seqs, &["unfinished", "finished"], &is_short).await)?.unwrap_or_default())
    }

    /// `None` if it has been deleted meanwhile.
    pub async fn read(&self, seq: i64) -> Result<Option<Finding>> {
        // Both tables at once, for an item that is moving between them. Then each alone, in case the other is damaged.
        for tables in [&["unfinished", "finished"][..], &["unfinished"], &["finished"]] {
            if let Some((_, finding)) =
                unless_damaged(self.read_whole(&[seq], tables, "").await)?.into_iter().flatten().next()
            {
                return Ok(Some(finding));
            }
        }
        let sql = format!("SELECT {} FROM items i WHERE seq = $1", self.request);
        let request = |row: &Row| {
            let state = State::waiting(seq, Lane { queue: "".into(), target: Target("".into()) }, 0);
            let item = Item {
                header: Header::read(seq, row, 0)?,
                state,
                head: read_bytes(row, 4)?,
                body: read_bytes(row, 5)?,
            };
            Ok(if item.matches(row.get(6)?) { Finding::Request(item) } else { Finding::Altered(item) })
        };
        let read = self.db.fetch(&sql, &[seq.into()]).await.and_then(|rows| rows.first().map(request).transpose());
        let has_state = "SELECT 1 FROM unfinished WHERE seq = $1 UNION ALL SELECT 1 FROM finished WHERE seq = $1";
        let is_gone = match unless_damaged(read)? {
            Some(Some(finding)) => return Ok(Some(finding)),
            Some(None) => self.db.fetch(has_state, &[seq.into()]).await.is_ok_and(|rows| rows.is_empty()),
            None => false,
        };
        let state =
            self.db.fetch(&format!("SELECT {} FROM unfinished s WHERE seq = $1", self.state), &[seq.into()]).await;
        let state = unless_damaged(state.and_then(|rows| rows.first().map(State::read).transpose()))?.flatten();
        Ok((!is_gone).then_some(Finding::Unreadable(seq, state)))
    }

    async fn read_whole(&self, seqs: &[i64], tables: &[&str], condition: &str) -> Result<Vec<(i64, Finding)>> {
        let Self { state, request, .. } = self;
        let part = |table| {
            format!(
                "SELECT {state}, {request} FROM wanted CROSS JOIN {table} s CROSS JOIN items i
                 WHERE s.seq == column1 AND i.seq == s.seq {condition}"
            )
        };
        let parts: Vec<_> = tables.iter().map(part).collect();
        let sql = format!("WITH wanted AS (SELECT * FROM {{batch}}) {}", parts.join(" UNION ALL "));
        let rows =
            self.db.connection().await?.batch(&sql, seqs.iter().map(|seq| [(*seq).into()]).collect()).await?.rows;
        let read = |row: &Row| {
            let item = Item::read(row)?;
            let is_intact = item.matches(row.get(State::WIDTH + 6)?);
            Ok((item.state.seq, if is_intact { Finding::Whole(item) } else { Finding::Altered(item) }))
        };
        rows.iter().map(read).collect()
    }

    pub async fn close(self) {
        self.db.close().await;
    }
}
