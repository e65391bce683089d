//! Reading a store that may be damaged, with no daemon and no change to it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};
use bytes::Bytes;
use hashbrown::HashMap;
use sqlx::postgres::PgPoolOptions;
use sqlx::sqlite::SqlitePoolOptions;
use sqlx::{PgPool, SqlitePool};

use super::error::unless_damaged;
use super::sql::{Arg, FromRow, decode};
use super::sqlite::files::{self, beside};
use super::{Draft, Error, Header, Result, State, StoredItem, postgres, sqlite};
use crate::config::StoreAddress;
use crate::model::{Lane, Target};

const STATE_TABLES: [&str; 2] = ["unfinished", "finished"];

/// What is left of one item.
pub enum Finding {
    Whole(StoredItem),
    /// Only its request can be read, so its `state` means nothing.
    Request(StoredItem),
    /// Its request cannot be read. Its state is here if that can be.
    Unreadable(i64, Option<State>),
}

pub struct Inspection {
    source: Source,
    /// If only a log is left, this stands in for the store that it belonged to.
    _stand_in: Option<Draft>,
}

enum Source {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

/// The columns of `items`.
type Request = (Header, (Bytes, Bytes, Option<i64>));

impl Inspection {
    /// For a process that does not have the store open.
    pub async fn open(address: &StoreAddress) -> anyhow::Result<Self> {
        let path = match address {
            StoreAddress::Sqlite(path) => files::resolved(path)?,
            StoreAddress::Postgres(url) => {
                let (options, location) = postgres::options(url)?;
                let pool = PgPoolOptions::new().max_connections(1).connect_with(options).await.map_err(Error::from);
                let pool = pool.with_context(|| format!("cannot connect to the store at {location}"))?;
                return Self::of(Source::Postgres(pool), None).await;
            }
        };
        if !files::has_stray_log(&path) {
            ensure!(path.exists(), "there is no store at {}", path.display());
            return Self::of_file(&path, None).await;
        }
        // An empty store has the schema, and the log's pages are laid over it.
        let stand_in = Draft::beside(&path)?;
        sqlite::open(stand_in.path(), files::Lock::take(&stand_in.path())?, None).await?.close().await;
        std::fs::copy(beside(&path, "-wal"), beside(&stand_in.path(), "-wal"))?;
        Self::of_file(&stand_in.path(), Some(stand_in)).await
    }

    pub(super) async fn of_file(path: &Path, stand_in: Option<Draft>) -> anyhow::Result<Self> {
        // Without the pragma, SQLite reads nothing of a file that is shorter than its header says.
        let options = sqlite::options(path).read_only(true).pragma("writable_schema", "ON");
        let pool = SqlitePoolOptions::new().max_connections(1).connect_with(options).await.map_err(Error::from);
        let opened = async { Self::of(Source::Sqlite(pool?), stand_in).await };
        opened.await.with_context(|| format!("cannot read {}", path.display()))
    }

    async fn of(source: Source, stand_in: Option<Draft>) -> anyhow::Result<Self> {
        let inspection = Self { source, _stand_in: stand_in };
        inspection.run::<()>("SELECT seq FROM items LIMIT 0", &[]).await.context("it is not a Raincheck store")?;
        Ok(inspection)
    }

    pub(super) async fn run<T: FromRow>(&self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<T>> {
        decode(match &self.source {
            Source::Sqlite(pool) => sqlite::run(pool, sql, args).await?,
            Source::Postgres(pool) => postgres::fetch(pool, sql, args).await?,
        })
    }

    /// Runs a named statement on each of the tables at one moment. Returns `None` if they cannot be read.
    pub(super) async fn read<T: FromRow>(
        &self,
        name: &str,
        tables: &[&str],
        args: &[Arg<'_>],
    ) -> Result<Option<Vec<T>>> {
        let statements = if let Source::Sqlite(_) = self.source { &sqlite::STATEMENTS } else { &postgres::STATEMENTS };
        let parts: Vec<_> = tables.iter().map(|table| statements.get(name).replace("{table}", table)).collect();
        unless_damaged(self.run(&parts.join(" UNION ALL "), args).await)
    }

    /// Returns what SQLite finds wrong with its own pages and indexes. PostgreSQL has tools of its own for that.
    pub async fn structural_faults(&self) -> Result<Vec<String>> {
        let Source::Sqlite(_) = self.source else { return Ok(Vec::new()) };
        match self.run::<String>("PRAGMA integrity_check(20)", &[]).await {
            Ok(lines) => Ok(lines.into_iter().filter(|line| line != "ok").collect()),
            Err(Error::Damaged(cause)) => Ok(vec![cause]),
            Err(error) => Err(error),
        }
    }

    /// Returns every item of which any table has a trace, oldest first.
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

    async fn keys(&self, table: &str, from: i64, limit: i64) -> Result<Option<Vec<i64>>> {
        self.read("inspect_seqs", &[table], &[from.into(), limit.into()]).await
    }

    /// Returns the first key after `bad` from which the table can be read again. A search for a key reads only the pages
    /// that lead to it, so this takes ever longer strides until one works, and then halves its way back.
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

    /// Returns the short items among `seqs`, if all of them can be read. [`Self::find`] is for the rest.
    pub async fn find_short(&self, seqs: &[i64]) -> Result<HashMap<i64, Finding>> {
        let args = [seqs.into(), (StoredItem::SHORT as i64).into()];
        let states = self.read::<State>("inspect_states", &STATE_TABLES, &args).await?.unwrap_or_default();
        let mut states: HashMap<_, _> = states.into_iter().map(|state| (state.seq, state)).collect();
        let requests = self.read::<Request>("inspect_requests", &["items"], &args).await?.unwrap_or_default();
        let whole = requests.into_iter().filter_map(|request| Some(join(states.remove(&request.0.id.seq)?, request)));
        Ok(whole.map(|item| (item.state.seq, Finding::Whole(item))).collect())
    }

    /// Returns `None` if the item has been deleted meanwhile.
    pub async fn find(&self, seq: i64) -> Result<Option<Finding>> {
        let (seqs, mut state) = ([seq], None);
        let args = [seqs[..].into(), i64::MAX.into()];
        // Both tables at once, for an item that is moving between them. Then each alone, in case the other is damaged.
        for tables in [&STATE_TABLES[..], &STATE_TABLES[..1], &STATE_TABLES[1..]] {
            if state.is_none() {
                state = self.read::<State>("inspect_states", tables, &args).await?.and_then(|mut found| found.pop());
            }
        }
        let request = self.read::<Request>("inspect_requests", &["items"], &args).await?.map(|mut found| found.pop());
        let has_no_state =
            async || Ok::<_, Error>(self.read("inspect_states", &STATE_TABLES, &args).await? == Some(Vec::<()>::new()));
        Ok(match (request, state) {
            (Some(Some(request)), Some(state)) => Some(Finding::Whole(join(state, request))),
            (Some(Some(request)), None) => {
                Some(Finding::Request(join(State::new(seq, Lane::new("".into(), Target("".into())), 0), request)))
            }
            (Some(None), _) if has_no_state().await? => None,
            (_, state) => Some(Finding::Unreadable(seq, state)),
        })
    }

    pub async fn close(self) {
        match self.source {
            Source::Sqlite(pool) => pool.close().await,
            Source::Postgres(pool) => pool.close().await,
        }
    }
}

fn join(mut state: State, (header, (head, body, checksum)): Request) -> StoredItem {
    let size = body.len() + state.progress.get_or_insert_default().len();
    StoredItem { header, state, head, body: Some(body), checksum, size, blocked_by: None }
}
