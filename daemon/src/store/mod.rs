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

mod backlog;
mod batch;
mod chains;
mod claim;
mod clock;
mod connection;
mod copies;
mod counts;
mod damage;
mod effects;
mod error;
mod files;
mod incidents;
mod inspect;
mod item;
mod nodes;
mod pooler;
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
mod upkeep;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use backlog::Backlog;
pub use batch::{Batch, Committed, Finish, Placed, Write};
pub use claim::{Claim, Claimed};
pub use clock::{Clock, STEP};
use connection::{Connection, Pool};
pub use copies::{Draft, Stopped};
pub use counts::{CauseCount, Counts, LaneCount};
pub use effects::Effects;
pub use error::Error;
pub use incidents::Incident;
pub use inspect::{Finding, Inspection};
pub use item::{ALTERED, Header, Item, Order, Phase, State, Stored};
pub use nodes::{NodeRow, Renewal, Running};
pub use postgres::Wakeups;
pub use read::Loaded;
use reserve::Need;
pub use revise::Revision;
pub use scan::{Query, Scan};
pub use settings::Setting;
use tokio::sync::Mutex;
use tokio::time::Instant;
use transaction::Transaction;
use turns::Turns;
pub use upkeep::Halt;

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
    renewals: AtomicI64,
    minter: Minter,
    pub clock: Clock,
    backlog: Backlog,
    /// The first sign of damage that this start has met.
    damage: OnceLock<String>,
    /// It must be neither written nor closed; see [`Halt`].
    is_sealed: AtomicBool,
}

enum Backend {
    Sqlite(Box<sqlite::File>),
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
    pub damage: Option<String>,
}

impl Store {
    /// Fails if [`Self::open`] would find the store's files in disorder. It changes nothing.
    pub fn require_whole(address: &StoreAddress) -> anyhow::Result<()> {
        match address {
            StoreAddress::Sqlite(path) => files::require_whole(&files::resolved(path)?),
            StoreAddress::Postgres(_) => Ok(()),
        }
    }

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
            renewals: 0.into(),
            minter,
            clock,
            backlog: Backlog::default(),
            damage: OnceLock::new(),
            is_sealed: false.into(),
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

    fn file(&self) -> Option<&sqlite::File> {
        if let Backend::Sqlite(file) = &self.backend { Some(file) } else { None }
    }

    pub async fn vitals(&self) -> Result<Vitals> {
        let vitals = match self.file() {
            Some(file) => file.vitals(),
            None => postgres::vitals(&mut self.readers.connection().await?).await?,
        };
        Ok(Vitals { damage: self.known_damage().await?, ..vitals })
    }

    /// Fails for as long as the end of an attempt would.
    pub async fn probe(&self) -> Result<()> {
        self.check_room(&[]).await?;
        self.set("probe", "").await
    }

    /// Whether nothing more will ever be written by this start.
    pub fn is_sealed(&self) -> bool {
        self.is_sealed.load(Relaxed)
    }

    /// Why it takes no new items just now, though those that it has go on.
    pub fn refusal(&self) -> Option<String> {
        self.file()?.refusal()
    }

    /// Returns why new items must be refused, if they must. It fails if there is no room for the backlog either.
    async fn check_room(&self, writes: &[&Write]) -> Result<Option<Error>> {
        let Some(file) = self.file() else { return Ok(None) };
        let mut need = Need { to_accept: self.backlog.bytes(), to_drain: 0 };
        for write in writes {
            let bytes = write.size() as i64;
            if let Some(finish) = &write.finish {
                self.backlog.note_outcome(&finish.before.lane, bytes);
                need.to_drain += bytes;
            } else {
                need.to_accept += bytes;
            }
        }
        file.check_room(&self.housekeepers, need).await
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
        if self.is_sealed.load(Relaxed) {
            return;
        }
        if self.is_shared()
            && let Err(error) = self.leave().await
        {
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
        if self.is_sealed.load(Relaxed) {
            return Err(Error::Unavailable("the daemon is stopping".into()));
        }
        let file = self.file().filter(|file| file.tampering.get().is_none());
        // Out of its slot until the transaction has ended: if this future is dropped, the connection closes.
        let connection = match turn.take() {
            Some(connection) => connection,
            None => self.writers.connection().await?.closing_on_drop(),
        };
        let mut transaction = Transaction::new(connection);
        let result = async {
            transaction.db.begin();
            let value = work(&mut transaction).await?;
            counts::add(&mut transaction, self.minter.slot()).await?;
            transaction.db.commit().await.map_err(Error::while_committing)?;
            // A commit to a file that has been deleted is not on disk in any way that counts.
            file.map_or(Ok(()), sqlite::File::check_files).map_err(Error::while_committing)?;
            Ok(value)
        }
        .await;
        let Transaction { mut db, effects, bytes_written } = transaction;
        if result.is_ok() || db.roll_back().await {
            *turn = Some(db);
        }
        self.file().into_iter().for_each(|file| file.note_write(bytes_written, result.is_ok()));
        match &result {
            Ok(_) => effects.lanes.iter().for_each(|(lane, effects)| self.backlog.add(lane, effects.depth_change())),
            Err(error) => self.note_damage(error),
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
