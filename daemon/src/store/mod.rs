//! Where items are kept. The store offers whole atomic operations.
//!
//! Every operation keeps these invariants:
//! - An item has one row in `items`, and one in either `unfinished` or `finished`.
//! - `counts` changes in the transaction that changes those rows.
//! - Of the unfinished items with one ordering key, only the first may be anything but blocked. Whoever adds to such a
//!   chain or takes from it holds the chain's lock.
//! - The end of an attempt is written only if its fence still matches, so it is safe to write again.
//!
//! `commit`, `chains` and `revise` decide what to change, above the trait in `transaction`. Below it, `sqlite` and
//! `postgres` each have their own `queries.sql`. The other files run those statements by name, through `database`.

mod chains;
mod clock;
mod commit;
mod copies;
mod counts;
mod damage;
mod database;
mod effects;
mod error;
mod incidents;
mod inspect;
mod item;
mod nodes;
mod postgres;
mod read;
mod revise;
mod scan;
mod settings;
mod sql;
mod sqlite;
mod transaction;
mod turns;
mod upkeep;

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use clock::{Clock, STEP};
pub use commit::{Admission, Batch, Committed, End, Placed, Write, commit};
pub use copies::Stopped;
pub use counts::{CauseCount, Counts, LaneCount};
pub use database::SqlTransaction;
use database::{Database, Engine};
pub use effects::Effects;
pub use error::Error;
pub use incidents::Incident;
pub use inspect::{Finding, Inspection};
pub use item::{Claimant, Header, Order, Phase, State, StoredItem};
pub use nodes::{NodeRow, Orphan, Renewal};
pub use postgres::Wakeups;
pub use read::Loaded;
pub use revise::{Revised, Revision, import, prune, revise};
pub use scan::{Query, Scan};
pub use settings::{Setting, Turn};
use sql::Pool;
pub use sqlite::draft::Draft;
use sqlite::files;
pub use transaction::{Chain, Change, Changes, Claim, ClaimResult, Outline, Patience, Transaction, Written};
use turns::Turns;
pub use upkeep::Halt;

use crate::config::StoreAddress;
use crate::model::{ItemId, Millis, Minter, duration};

pub type Result<T> = std::result::Result<T, Error>;

pub struct Store {
    database: Database,
    turns: Turns,
    /// This start of this node.
    pub run: i64,
    renewals: AtomicI64,
    minter: Minter,
    pub clock: Clock,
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
        let engine = match address {
            StoreAddress::Sqlite(path) => Engine::Sqlite(Box::new(upkeep::open_checked(path).await?)),
            StoreAddress::Postgres(url) => Engine::Postgres(Box::new(postgres::open(url, node, run, lease).await?)),
        };
        let database = Database { engine, damage: OnceLock::new() };
        let clock = Clock::new(database.now().await?);
        let minter = Minter::new(database.register(run, node, lease).await?, database.highest_seq().await?);
        Ok(Arc::new(Self { database, turns: Turns::default(), run, renewals: 0.into(), minter, clock }))
    }

    pub fn mint(&self) -> ItemId {
        self.minter.mint(self.clock.now())
    }

    /// Whether other nodes may be using it.
    pub fn is_shared(&self) -> bool {
        self.file().is_none()
    }

    /// Returns its kind, and where it is.
    pub fn describe(&self) -> (&'static str, String) {
        match &self.database.engine {
            Engine::Sqlite(file) => ("sqlite", file.path.display().to_string()),
            Engine::Postgres(server) => ("postgres", server.location.clone()),
        }
    }

    fn file(&self) -> Option<&sqlite::File> {
        if let Engine::Sqlite(file) = &self.database.engine { Some(file) } else { None }
    }

    pub async fn begin(&self) -> Result<SqlTransaction<'_>> {
        self.database.begin().await
    }

    /// See [`commit`]. If the disk is nearly full, writes that would add work are refused.
    pub async fn commit(&self, batch: &Batch) -> Result<Committed> {
        let refusal = self.check_room(&batch.writes).await?;
        self.turns.note_live();
        commit(self.begin().await?, batch, refusal).await
    }

    /// Returns once all that has been committed is as safe as a commit can make it.
    pub async fn confirm(&self) -> Result<()> {
        self.begin().await?.commit(&Changes { must_be_durable: true, ..Changes::default() }).await.map(drop)
    }

    /// See [`revise`].
    pub async fn revise(
        &self,
        seqs: &[i64],
        decide: impl FnMut(&Header, &State) -> Option<Revision>,
    ) -> Result<Revised> {
        let (tx, _turn) = self.turns.take(self.begin()).await?;
        revise(tx, seqs, decide).await
    }

    /// See [`import`].
    pub async fn import(&self, items: &[StoredItem]) -> Result<Revised> {
        let (tx, _turn) = self.turns.take(self.begin()).await?;
        import(tx, items).await
    }

    /// See [`prune`].
    pub async fn prune(&self, now: Millis, limit: usize) -> Result<usize> {
        let (tx, _turn) = self.turns.take(self.begin()).await?;
        prune(tx, now, limit).await
    }

    pub async fn vitals(&self) -> Result<Vitals> {
        let mut vitals = self.file().map(sqlite::File::vitals).unwrap_or_default();
        if self.is_shared() {
            let read = self.database.read::<(_, Option<i64>, _)>(Pool::Readers, "read_vitals", &[]).await?;
            for (bytes, age, owner) in read {
                (vitals.bytes, vitals.oldest_transaction) = (bytes, age.map(duration).zip(owner));
            }
        }
        Ok(Vitals { damage: self.known_damage().await?, ..vitals })
    }

    /// Fails for as long as the end of an attempt would.
    pub async fn probe(&self) -> Result<()> {
        self.check_room(&[]).await?;
        self.set("probe", "").await
    }

    /// Whether nothing more will ever be written by this start.
    pub fn is_sealed(&self) -> bool {
        self.file().is_some_and(|file| file.is_sealed.load(Relaxed))
    }

    /// Why it takes no new items just now, though those that it has go on.
    pub fn refusal(&self) -> Option<String> {
        self.file()?.refusal()
    }

    async fn check_room(&self, writes: &[Box<Write>]) -> Result<Option<Error>> {
        match self.file() {
            Some(file) => file.check_room(writes).await,
            None => Ok(None),
        }
    }

    /// Hints between nodes. `None` where there can be only one node.
    pub fn wakeups(&self) -> Option<Wakeups> {
        if let Engine::Postgres(server) = &self.database.engine { Some(server.wakeups(self.run)) } else { None }
    }

    /// Leaves the cluster and closes every connection, which leaves a SQLite store as one file.
    pub async fn close(&self) {
        match &self.database.engine {
            Engine::Sqlite(file) => file.close().await,
            Engine::Postgres(server) => {
                if let Err(error) = self.database.execute::<()>("remove_node", &[self.run.into()]).await {
                    tracing::debug!("could not sign off: {error}");
                }
                server.close().await;
            }
        }
    }
}
