//! The one place that chooses between SQLite and PostgreSQL. It runs a statement by its name on either.

use std::collections::HashMap;
use std::sync::OnceLock;

use bytes::Bytes;

use super::sql::{Arg, FromRow, Pool, Row, decode};
use super::{
    Chain, Changes, Error, Header, Order, Outline, Patience, Result, State, Transaction, Written, postgres, sqlite,
};
use crate::model::{Digest, Millis};

pub struct Database {
    pub engine: Engine,
    /// The first sign of damage that this start has met.
    pub damage: OnceLock<String>,
}

pub enum Engine {
    Sqlite(Box<sqlite::File>),
    Postgres(Box<postgres::Server>),
}

impl Database {
    pub fn statement(&self, name: &str) -> &'static str {
        match &self.engine {
            Engine::Sqlite(_) => sqlite::STATEMENTS.get(name),
            Engine::Postgres(_) => postgres::STATEMENTS.get(name),
        }
    }

    pub async fn read<T: FromRow>(&self, pool: Pool, name: &str, args: &[Arg<'_>]) -> Result<Vec<T>> {
        self.read_sql(pool, self.statement(name), args).await
    }

    /// For a statement that is put together from named parts.
    pub async fn read_sql<T: FromRow>(&self, pool: Pool, sql: &str, args: &[Arg<'_>]) -> Result<Vec<T>> {
        // The futures are boxed, or every request that might read the store would carry the room that they need.
        let rows = match &self.engine {
            Engine::Sqlite(file) => Box::pin(file.read(pool, sql, args)).await,
            Engine::Postgres(server) => Box::pin(server.run(pool, sql, args)).await,
        };
        self.noting_damage(rows.and_then(decode))
    }

    /// Runs one small statement that changes no counts. SQLite has a single writer, so there it waits its turn.
    pub async fn execute<T: FromRow>(&self, name: &str, args: &[Arg<'_>]) -> Result<Vec<T>> {
        if let Engine::Postgres(_) = self.engine {
            return self.read(Pool::Housekeepers, name, args).await;
        }
        let mut tx = self.begin().await?;
        let rows = tx.run(name, args).await?;
        tx.commit(&Changes::default()).await.map(|_| rows)
    }

    /// Items are changed on one connection. Transactions get it in the order in which they ask.
    pub async fn begin(&self) -> Result<SqlTransaction<'_>> {
        let connection = match &self.engine {
            Engine::Sqlite(file) => Connection::Sqlite(file.begin().await?),
            Engine::Postgres(server) => Connection::Postgres(server.begin().await?),
        };
        Ok(SqlTransaction { database: self, connection })
    }

    pub fn noting_damage<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(Error::Damaged(cause)) = &result {
            _ = self.damage.set(cause.clone());
        }
        result
    }
}

pub struct SqlTransaction<'a> {
    database: &'a Database,
    connection: Connection<'a>,
}

enum Connection<'a> {
    Sqlite(sqlite::Transaction<'a>),
    Postgres(postgres::Transaction<'a>),
}

impl SqlTransaction<'_> {
    pub async fn run<T: FromRow>(&mut self, name: &str, args: &[Arg<'_>]) -> Result<Vec<T>> {
        // A statement about a list of things has nothing to do if the list is empty.
        if matches!(args, [Arg::Ints([]) | Arg::Digests([]), ..]) {
            return Ok(Vec::new());
        }
        let sql = self.database.statement(name);
        let rows = match &mut self.connection {
            Connection::Sqlite(tx) => tx.run(sql, args),
            Connection::Postgres(tx) => tx.run(sql, args).await,
        };
        self.database.noting_damage(rows.and_then(decode))
    }
}

impl Transaction for SqlTransaction<'_> {
    async fn lock_keys(&mut self, keys: &[i64], patience: Patience) -> Result<()> {
        match &mut self.connection {
            // Its one writer holds every lock already.
            Connection::Sqlite(_) => Ok(()),
            Connection::Postgres(tx) => tx.lock(keys, patience).await,
        }
    }

    async fn find_keys(&mut self, keys: &[Digest]) -> Result<HashMap<Digest, i64>> {
        let found = self.run::<(Bytes, i64)>("find_keys", &[keys.into()]).await?;
        Ok(found.into_iter().map(|(key, seq)| (key[..].try_into().unwrap_or_default(), seq)).collect())
    }

    async fn chains(&mut self, chains: &[i64]) -> Result<HashMap<i64, Chain>> {
        let mut found = HashMap::<_, Chain>::with_capacity(chains.len());
        for mut row in self.run::<Row>("read_chains", &[chains.into()]).await? {
            let chain = found.entry(row.take()?).or_default();
            (chain.last_place, chain.last_cancelled_place) = row.take()?;
            chain.front.extend(row.take_if_present()?);
            chain.front.sort_by_key(|state| (state.order.map(|order| order.place), state.seq));
        }
        Ok(found)
    }

    async fn next_in_chain(&mut self, order: Order) -> Result<Option<State>> {
        Ok(self.run("lock_next_in_chain", &[order.chain.into(), order.place.into()]).await?.pop())
    }

    async fn outlines(&mut self, seqs: &[i64]) -> Result<HashMap<i64, Outline>> {
        let found = self.run::<(_, _, u64)>("read_outlines", &[seqs.into()]).await?.into_iter();
        Ok(found.map(|(seq, chain, bytes)| (seq, Outline { chain, progress_bytes: bytes as usize })).collect())
    }

    async fn lock_states(&mut self, seqs: &[i64]) -> Result<Vec<State>> {
        self.run("lock_states", &[seqs.into()]).await
    }

    async fn lock_items(&mut self, seqs: &[i64]) -> Result<Vec<(Header, State)>> {
        let mut found: Vec<(Header, State)> = self.run("lock_items", &[seqs.into()]).await?;
        // The column is null for an item to which nothing has happened.
        found.iter_mut().for_each(|(_, state)| _ = state.progress.get_or_insert_default());
        Ok(found)
    }

    async fn lock_expired(&mut self, now: Millis, limit: usize) -> Result<Vec<State>> {
        self.run("lock_expired", &[now.into(), (limit as i64).into()]).await
    }

    async fn claimed_by(&mut self, run: i64) -> Result<Vec<State>> {
        self.run("read_claimed_by", &[run.into()]).await
    }

    async fn clear_places_before(&mut self, orders: &[Order]) -> Result<()> {
        for order in orders {
            self.run::<()>("clear_places_before", &[order.chain.into(), order.place.into()]).await?;
        }
        Ok(())
    }

    async fn replace_body(&mut self, seq: i64, body: &[u8], checksum: u32) -> Result<()> {
        self.run::<()>("replace_body", &[seq.into(), body.into(), i64::from(checksum).into()]).await.map(drop)
    }

    async fn write(&mut self, changes: &Changes<'_>) -> Result<Written> {
        self.database.noting_damage(match &mut self.connection {
            Connection::Sqlite(tx) => tx.write(changes),
            Connection::Postgres(tx) => tx.write(changes).await,
        })
    }

    async fn commit(self, changes: &Changes<'_>) -> Result<Written> {
        self.database.noting_damage(match self.connection {
            Connection::Sqlite(tx) => tx.commit(changes),
            Connection::Postgres(tx) => tx.commit(changes).await,
        })
    }
}
