//! All SQL. The store offers whole atomic operations and hands out no transaction.
//!
//! Invariants, which every operation keeps:
//! - An item has one row in `items`, and one in either `unfinished` or `finished`.
//! - `counts` changes in the transaction that changes those rows.
//! - Of the unfinished items with one ordering key, only the first may be anything but blocked. Whoever adds to such a
//!   chain or takes from it holds the chain's lock.
//! - The end of an attempt is written only if its fence still matches, so it is safe to write again.
//!
//! What differs between SQLite and PostgreSQL is in `sqlite`, `postgres` and `connection`, or is marked by `either`.

mod batch;
mod chains;
mod claim;
mod clock;
mod connection;
mod counts;
mod effects;
mod error;
mod item;
mod nodes;
mod postgres;
mod read;
mod reserve;
mod revise;
mod scan;
mod settings;
mod sqlite;
mod transaction;
mod turns;
mod upgrade;

use std::sync::Arc;
use std::time::Duration;

pub use batch::{Batch, Committed, Finish, Placed, Write};
pub use claim::{Claim, Claimed};
pub use clock::Clock;
use connection::{Connection, Pool};
pub use counts::{CauseCount, Counts, LaneCount};
pub use effects::Effects;
pub use error::Error;
pub use item::{Header, Item, Order, Phase, State, Stored};
pub use nodes::NodeRow;
pub use postgres::Wakeups;
pub use revise::Revision;
pub use scan::{Query, Scan};
pub use settings::Setting;
use tokio::sync::Mutex;
use tokio::time::Instant;
use transaction::Transaction;
use turns::Turns;

use crate::config::StoreAddress;
use crate::model::{ItemId, Minter};

pub type Result<T> = std::result::Result<T, Error>;

pub struct Store {
    backend: Backend,
    readers: Pool,
    /// For leases and settings, which must not wait behind a long read.
    housekeepers: Pool,
    writers: Pool,
    /// Items are changed on this one connection, by turns, in the order asked.
    writer: Mutex<Option<Connection>>,
    turns: Turns,
    /// This start of this node.
    pub run: i64,
    slot: i64,
    minter: Minter,
    pub clock: Clock,
}

enum Backend {
    Sqlite(sqlite::File),
    Postgres(Box<postgres::Server>),
}

struct Opened {
    backend: Backend,
    readers: Pool,
    housekeepers: Pool,
    writers: Pool,
}

/// How the store itself is doing.
#[derive(Clone, Debug, Default)]
pub struct Vitals {
    pub bytes: u64,
    pub free_bytes: Option<u64>,
    /// The age of the transaction that has held vacuum back longest, and whose it is.
    pub oldest_transaction: Option<(Duration, String)>,
}

impl Store {
    /// Opens the store, brings its schema up to date, and registers this node in it.
    pub async fn open(address: &StoreAddress, node: &str, lease: Duration) -> anyhow::Result<Arc<Self>> {
        let run = rand::random_range(1..i64::MAX);
        let Opened { backend, readers, housekeepers, writers } = match address {
            StoreAddress::Sqlite(path) => sqlite::open(path).await?,
            StoreAddress::Postgres(url) => postgres::open(url, node, run, lease).await?,
        };
        let mut connection = writers.connection().await?.closing_on_drop();
        let clock = Clock::new(connection.now().await?);
        let (slot, highest) = nodes::register(&mut connection, run, node, lease).await?;
        let minter = Minter::new(slot, highest);
        let writer = Mutex::new(Some(connection));
        Ok(Arc::new(Self {
            backend,
            readers,
            housekeepers,
            writers,
            writer,
            turns: Turns::default(),
            run,
            slot,
            minter,
            clock,
        }))
    }

    pub fn mint(&self) -> ItemId {
        self.minter.mint(self.clock.now())
    }

    /// Whether other nodes may be using it.
    pub fn is_shared(&self) -> bool {
        matches!(self.backend, Backend::Postgres(_))
    }

    /// Its kind, and where it is.
    pub fn describe(&self) -> (&'static str, String) {
        match &self.backend {
            Backend::Sqlite(file) => ("sqlite", file.path.display().to_string()),
            Backend::Postgres(server) => ("postgres", server.location.clone()),
        }
    }

    pub async fn vitals(&self) -> Result<Vitals> {
        match &self.backend {
            Backend::Sqlite(file) => Ok(file.vitals()),
            Backend::Postgres(_) => postgres::vitals(&mut self.readers.connection().await?).await,
        }
    }

    /// Writes a consistent copy of the live store to a new file.
    pub async fn back_up(&self, to: &std::path::Path) -> anyhow::Result<()> {
        match &self.backend {
            Backend::Sqlite(file) => file.back_up(to).await,
            Backend::Postgres(_) => {
                anyhow::bail!("a PostgreSQL store is backed up with PostgreSQL's own tools, such as pg_dump")
            }
        }
    }

    /// Fails for as long as a commit of ordinary traffic would.
    pub async fn probe(&self) -> Result<()> {
        self.require_room(&[]).await?;
        self.set("probe", "").await
    }

    async fn require_room(&self, writes: &[&Write]) -> Result<()> {
        match &self.backend {
            Backend::Sqlite(file) if !file.reserve.hold() => {
                file.require_freed_pages(&self.housekeepers, writes.iter().map(|write| write.size()).sum()).await
            }
            _ => Ok(()),
        }
    }

    /// The store's own upkeep. It never returns.
    pub async fn maintain(&self) {
        match &self.backend {
            Backend::Sqlite(file) => file.checkpoint_forever(&self.writer).await,
            Backend::Postgres(_) => std::future::pending().await,
        }
    }

    /// Hints between nodes; `None` where there can be only one.
    pub fn wakeups(&self) -> Option<Wakeups> {
        match &self.backend {
            Backend::Sqlite(_) => None,
            Backend::Postgres(server) => Some(server.wakeups(self.run)),
        }
    }

    /// Leaves the cluster and closes every connection, which leaves a SQLite store as one file.
    pub async fn close(&self) {
        if let Err(error) = self.leave().await {
            tracing::debug!("could not sign off: {error}");
        }
        drop(self.writer.lock().await.take());
        for pool in [&self.readers, &self.housekeepers, &self.writers] {
            pool.close().await;
        }
        if let Backend::Sqlite(file) = &self.backend {
            file.close().await;
        }
    }

    /// Runs `work` and commits it, or else changes nothing. Only a failed commit leaves the outcome unknown.
    async fn transact<T>(&self, work: impl AsyncFnOnce(&mut Transaction) -> Result<T>) -> Result<(T, Effects)> {
        let mut turn = self.writer.lock().await;
        // Out of its slot until the transaction has ended: if this future is dropped, the connection closes.
        let connection = match turn.take() {
            Some(connection) => connection,
            None => self.writers.connection().await?.closing_on_drop(),
        };
        let mut transaction = Transaction::new(connection);
        let result = async {
            transaction.db.begin();
            let value = work(&mut transaction).await?;
            counts::add(&mut transaction, self.slot).await?;
            transaction.db.commit().await.map_err(Error::while_committing)?;
            Ok(value)
        }
        .await;
        let Transaction { mut db, effects, bytes_written } = transaction;
        if result.is_ok() || db.roll_back().await {
            *turn = Some(db);
        }
        if let Backend::Sqlite(file) = &self.backend {
            file.note_write(bytes_written, result.is_ok());
        }
        result.map(|value| (value, effects))
    }

    /// As [`Self::transact`], for one turn of work that may have very many.
    async fn transact_in_bulk<T>(&self, work: impl AsyncFnOnce(&mut Transaction) -> Result<T>) -> Result<(T, Effects)> {
        self.turns.make_way().await;
        let timed = async |tx: &mut Transaction| Ok((Instant::now(), work(tx).await?));
        let ((began, value), effects) = self.transact(timed).await?;
        self.turns.note_bulk(began);
        Ok((value, effects))
    }

    /// One small statement that changes no item. SQLite has a single writer, so there it waits its turn.
    async fn keep_house(&self, sql: &str, args: &[connection::Arg<'_>]) -> Result<u64> {
        match self.backend {
            Backend::Sqlite(_) => Ok(self.transact(async |tx| tx.db.execute(sql, args).await).await?.0),
            Backend::Postgres(_) => self.housekeepers.connection().await?.execute(sql, args).await,
        }
    }
}
