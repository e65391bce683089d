//! One way to drive the model store and the real ones, and the items that tests put in them.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use raincheck_common::select::Filter;
use raincheck_tests::{Database, block_on, on_postgres};
use raincheckd::config::StoreAddress;
use raincheckd::model::{Lane, Minter, Target, TargetKind};
use raincheckd::store::{
    self, Batch, Claim, Claimant, Committed, Counts, Error, Header, Order, Phase, Placed, Query, Revision, State,
    Store, StoredItem, Write,
};

use crate::model_store::ModelStore;

pub const NOW: i64 = 1000;

pub enum AnyStore {
    Sql(Arc<Store>),
    Model(ModelStore),
}

/// Runs the code with a new transaction, of whichever type the store has.
macro_rules! transact {
    ($store:expr, |$tx:ident| $work:expr) => {
        match $store {
            AnyStore::Sql(store) => {
                let $tx = store.begin().await.unwrap();
                $work.await
            }
            AnyStore::Model(store) => {
                let $tx = store.begin();
                $work.await
            }
        }
    };
}
pub(crate) use transact;

impl AnyStore {
    pub async fn commit_claiming(&mut self, writes: &[Write], claims: Vec<Claim>) -> Result<Committed, Error> {
        let claimant = Claimant { run: 1, claimed_at: NOW };
        let batch = Batch { writes: writes.iter().cloned().map(Box::new).collect(), claims, claimant };
        transact!(self, |tx| store::commit(tx, &batch, None))
    }

    pub async fn commit(&mut self, writes: &[Write]) -> Vec<Placed> {
        self.commit_claiming(writes, Vec::new()).await.unwrap().placed.into_iter().map(Result::unwrap).collect()
    }

    /// Commits the writes, and then claims.
    pub async fn claim(&mut self, writes: &[Write], count: usize) -> Vec<State> {
        self.commit(writes).await;
        let claimed = self.commit_claiming(&[], vec![Claim { lane: lane(), count, from: 0 }]).await.unwrap().claimed;
        claimed.into_iter().flat_map(|claimed| claimed.items).map(|item| item.state).collect()
    }

    /// Returns whether the item was changed.
    pub async fn set_phase(&mut self, seq: i64, phase: Option<Phase>, force: bool) -> bool {
        let decide = |_: &Header, before: &State| {
            let blocked = before.phase == Phase::Blocked && phase == Some(Phase::Waiting);
            let after = phase.map(|phase| State { phase, lane: lane(), ..before.clone() });
            (before.phase != Phase::Succeeded && !blocked).then(|| Revision { after, force, ..Revision::default() })
        };
        let seqs = [seq];
        transact!(self, |tx| store::revise(tx, &seqs, decide)).unwrap().changed == 1
    }

    pub async fn items(&self) -> BTreeMap<i64, StoredItem> {
        match self {
            Self::Sql(store) => {
                let loaded = store.load_some(&find(store, Filter::default()).await, i64::MAX).await.unwrap();
                loaded.found.into_iter().map(|item| (item.state.seq, item)).collect()
            }
            Self::Model(store) => store.items.clone(),
        }
    }

    pub async fn states(&self) -> BTreeMap<i64, State> {
        self.items().await.into_iter().map(|(seq, item)| (seq, item.state)).collect()
    }

    pub async fn counts(&self) -> Counts {
        match self {
            Self::Sql(store) => {
                store.compact_counts().await.unwrap();
                store.counts().await.unwrap()
            }
            Self::Model(store) => store.counts(),
        }
    }
}

pub fn with_sql_store(test: impl AsyncFnOnce(Arc<Store>)) {
    let (folder, database) = (tempfile::tempdir().unwrap(), on_postgres().then(Database::create));
    let address = match &database {
        Some(database) => StoreAddress::Postgres(database.url()),
        None => StoreAddress::Sqlite(folder.path().join("store.db").into()),
    };
    block_on(async {
        let store = Store::open(&address, "test", Duration::from_secs(60)).await.unwrap();
        test(store.clone()).await;
        store.close().await;
    });
}

pub fn with_each_store(test: impl AsyncFn(&mut AnyStore)) {
    block_on(test(&mut AnyStore::Model(ModelStore::default())));
    with_sql_store(async |store| test(&mut AnyStore::Sql(store)).await);
}

pub fn lane() -> Lane {
    Lane::new("q".into(), Target::new(TargetKind::Service, "s"))
}

pub fn parked_lane() -> Lane {
    Lane { waits_for: Some("core".into()), ..lane() }
}

pub fn item_in(lane: Lane, due: i64, chain: Option<i64>) -> StoredItem {
    static MINTER: LazyLock<Minter> = LazyLock::new(|| Minter::new(0, 0));
    let id = MINTER.mint(0);
    let state = State { order: chain.map(|chain| Order { chain, place: None }), ..State::new(id.seq, lane, due) };
    let header = Header { id, created_at: due, dedupe: None, order_key: None };
    StoredItem {
        header,
        state,
        head: "head".into(),
        body: Some("body".into()),
        checksum: Some(7),
        size: 4,
        blocked_by: None,
    }
}

pub fn item(due: i64, chain: Option<i64>) -> StoredItem {
    item_in(lane(), due, chain)
}

pub fn accept(item: &StoredItem) -> Write {
    Write::new_item(item.clone())
}

pub fn finish(before: &State, phase: Phase) -> Write {
    let order = before.order.map(|order| Order { place: order.place.filter(|_| phase != Phase::Succeeded), ..order });
    let cause = (phase != Phase::Succeeded).then(|| "failed".into());
    let (wait, lane) =
        (before.wait.filter(|_| phase.is_pending()), if phase == Phase::Parked { parked_lane() } else { lane() });
    Write::end(before.clone(), Some(State { phase, lane, claimant: None, order, cause, wait, ..before.clone() }))
}

pub async fn find(store: &Store, filter: Filter) -> Vec<i64> {
    let query = Query { filter: &filter, search_bodies: true, after: None, oldest_first: true, limit: 10_000 };
    store.scan(query).await.unwrap().seqs
}
