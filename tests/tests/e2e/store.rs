//! What both stores must do alike, asked of the store directly. `RAINCHECK_STORE` chooses which.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use raincheck_common::item::Status;
use raincheck_common::select::Filter;
use raincheck_tests::{Database, block_on, on_postgres, until_equal};
use raincheckd::config::StoreAddress;
use raincheckd::model::{Lane, Target, TargetKind};
use raincheckd::store::{
    Batch, Claim, Committed, Error, Finish, Header, Item, Order, Phase, Placed, Query, Revision, State, Store, Write,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const NOW: i64 = 1000;

fn with_store(test: impl AsyncFnOnce(Arc<Store>)) {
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

fn lane() -> Lane {
    Lane { queue: "q".into(), target: Target::new(TargetKind::Service, "s") }
}

fn item(store: &Store, due: i64, chain: Option<i64>) -> Item {
    let id = store.mint();
    let state = State { order: chain.map(|chain| Order { chain, place: None }), ..State::waiting(id.seq, lane(), due) };
    let header = Header { id, created_at: due, dedupe: None, order_key: None };
    Item { header, state, head: "head".into(), body: "body".into() }
}

fn accept(item: &Item) -> Write {
    Write { item: Some(item.clone()), ..Write::default() }
}

fn finish(before: &State, phase: Phase) -> Write {
    let order = before.order.map(|order| Order { place: order.place.filter(|_| phase != Phase::Succeeded), ..order });
    let cause = (phase != Phase::Succeeded).then(|| "failed".into());
    let wait = before.wait.filter(|_| phase.is_pending());
    let after = State { phase, runner: None, order, cause, wait, ..before.clone() };
    Write { finish: Some(Finish { before: before.clone(), after: Some(after) }), ..Write::default() }
}

async fn commit(store: &Store, writes: &[Write], claim: usize) -> Result<Committed, Error> {
    let claims: Vec<_> = (claim > 0).then(|| Claim { lane: lane(), count: claim, from: 0 }).into_iter().collect();
    store.commit(Batch { writes: &writes.iter().collect::<Vec<_>>(), claims: &claims, now: NOW }).await
}

async fn claim(store: &Store, writes: &[Write], count: usize) -> Vec<State> {
    let claimed = commit(store, writes, count).await.unwrap().claimed;
    claimed.into_iter().flat_map(|(claimed, _)| claimed).map(|claimed| claimed.item.state).collect()
}

async fn find(store: &Store, filter: Filter) -> Vec<i64> {
    let query = Query { filter: &filter, search_bodies: true, after: None, oldest_first: true, limit: 10_000 };
    store.scan(query).await.unwrap().seqs
}

async fn set_phase(store: &Store, seq: i64, phase: Option<Phase>, force: bool) -> bool {
    let decide = |_: &Header, before: &State| {
        let blocked = before.phase == Phase::Blocked && phase == Some(Phase::Waiting);
        let after = phase.map(|phase| State { phase, ..before.clone() });
        (before.phase != Phase::Succeeded && !blocked).then(|| Revision { after, force, ..Revision::default() })
    };
    store.revise(&[seq], decide).await.unwrap().0.1 == 1
}

#[test]
fn any_bytes_come_back_as_they_went_in_and_can_be_searched() {
    with_store(async |store| {
        let mut odd = item(&store, 1, Some(i64::MIN));
        odd.body = b"\0\xff\\000 Caf\xc3\xa9 100%_".as_slice().into();
        (odd.header.order_key, odd.state.error) = (Some("a\0b".into()), Some("it said \0 No".into()));
        let empty = Item { body: "".into(), ..item(&store, 1, None) };
        commit(&store, &[accept(&odd), accept(&empty)], 0).await.unwrap();
        let read = store.load(odd.state.seq).await.unwrap().unwrap().item;
        assert_eq!((&read.header, &read.body, &read.state.error), (&odd.header, &odd.body, &odd.state.error));
        assert_eq!(store.load(empty.state.seq).await.unwrap().unwrap().item, empty);
        for (text, found) in [("café", 1), ("\0 no", 1), ("%_", 1), ("1%", 0), ("c_f", 0)] {
            assert_eq!(
                find(&store, Filter { search: Some(text.into()), ..Filter::default() }).await.len(),
                found,
                "{text}"
            );
        }
        assert_eq!(find(&store, Filter { key: Some("a\0b".into()), ..Filter::default() }).await, [odd.state.seq]);
        assert_eq!(find(&store, Filter { queue: Some("\0".into()), ..Filter::default() }).await, [0; 0]);
    });
}

#[test]
fn a_few_scans_get_through_a_key_with_thousands_of_items() {
    with_store(async |store| {
        let mut items: Vec<_> = (0..6000).map(|_| item(&store, 1, None)).collect();
        items.iter_mut().for_each(|item| item.header.order_key = Some("busy".into()));
        let mut broken = [0, 999, 1000, 4999, 5000, 5999].map(|nth| {
            items[nth].state.phase = Phase::Broken;
            items[nth].state.seq
        });
        store.import(&items).await.unwrap();
        let filter = Filter { key: Some("busy".into()), status: Some(Status::Broken), ..Filter::default() };
        for oldest_first in [true, false] {
            let mut query = Query { filter: &filter, search_bodies: true, after: None, oldest_first, limit: 5 };
            let first = store.scan(query).await.unwrap();
            query.after = first.next;
            let second = store.scan(query).await.unwrap();
            assert_eq!(([first.seqs, second.seqs].concat(), second.next), (broken.to_vec(), None));
            broken.reverse();
        }
    });
}

#[test]
fn a_claim_takes_what_has_been_due_longest_and_says_when_more_is() {
    with_store(async |store| {
        let writes: Vec<_> = [30, 10, 5000, 20].iter().map(|due| accept(&item(&store, *due, None))).collect();
        assert_eq!(claim(&store, &writes, 2).await.iter().map(|state| state.at).collect::<Vec<_>>(), [10, 20]);
        let (claimed, next) = commit(&store, &[], 5).await.unwrap().claimed.remove(0);
        assert_eq!((claimed.len(), claimed[0].item.state.attempts, next), (1, 1, Some(5000)));
    });
}

#[test]
fn lanes_that_are_claimed_together_each_get_their_own_count() {
    with_store(async |store| {
        let lane =
            |nth: usize| Lane { queue: format!("q{}", nth % 7).into(), target: Target(format!("agent {nth}").into()) };
        let in_lane = |nth, due| {
            let mut item = item(&store, due, None);
            item.state.lane = lane(nth);
            accept(&item)
        };
        let writes: Vec<_> =
            (0..600).flat_map(|nth| [30, 10, 2000 + nth as i64].map(|due| in_lane(nth, due))).collect();
        let count = |nth| [1, 1, 2, 3][nth % 4];
        let claims: Vec<_> = (0..600).map(|nth| Claim { lane: lane(nth), count: count(nth), from: 0 }).collect();
        let batch = Batch { writes: &writes.iter().collect::<Vec<_>>(), claims: &claims, now: NOW };
        for (nth, (claimed, next)) in store.commit(batch).await.unwrap().claimed.into_iter().enumerate() {
            let dues = [10, 30, 2000 + nth as i64];
            assert_eq!(next, Some(dues[count(nth) - 1]));
            let taken = claimed.iter().map(|claimed| claimed.item.state.seq);
            let own = [1, 0].map(|at| writes[3 * nth + at].item.as_ref().unwrap().state.seq);
            assert_eq!(taken.collect::<Vec<_>>(), own[..count(nth).min(2)]);
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn statistics_that_say_it_is_empty_do_not_make_postgres_read_a_whole_table() {
    const BACKLOG: i64 = 5000;
    let database = Database::create();
    let open =
        async || Store::open(&StoreAddress::Postgres(database.url()), "test", Duration::from_secs(60)).await.unwrap();
    let keyed = |store: &Store, nth: i64| {
        let mut item = item(store, 1, Some(nth));
        item.header.dedupe = Some(i128::from(nth).to_be_bytes());
        item
    };
    let fill = |count| {
        block_on(async {
            let store = open().await;
            commit(&store, &(0..count).map(|nth| accept(&keyed(&store, nth))).collect::<Vec<_>>(), 0).await.unwrap();
            // Not yet due: half in one chain, and half that have failed.
            let later = (0..count).map(|nth| {
                let mut item = item(&store, 2 * NOW, (nth % 2 == 0).then_some(-1));
                (item.state.cause, item.state.failed_at) = (Some("failed".into()), Some(nth));
                accept(&item)
            });
            commit(&store, &later.collect::<Vec<_>>(), 0).await.unwrap();
            let mut done = claim(&store, &[], count as usize / 2).await;
            done.iter_mut().for_each(|state| state.expires_at = Some(0));
            commit(&store, &done.iter().map(|state| finish(state, Phase::Succeeded)).collect::<Vec<_>>(), 0)
                .await
                .unwrap();
            store.close().await;
        });
    };
    // A connection's counts are in by the time that it has gone.
    let rows_read = || {
        until_equal(|| database.sql("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"), "1");
        database.sql("SELECT sum(idx_tup_fetch + seq_tup_read) FROM pg_stat_user_tables").parse::<i64>().unwrap()
    };
    fill(200);
    for table in ["items", "unfinished", "finished"] {
        database.sql(&format!("ALTER TABLE {table} SET (autovacuum_enabled = off, vacuum_truncate = off)"));
        database.sql(&format!("DELETE FROM {table}"));
        database.sql(&format!("VACUUM ANALYZE {table}"));
    }
    fill(2 * BACKLOG);
    let before = rows_read();
    block_on(async {
        let store = open().await;
        let running = claim(&store, &[accept(&keyed(&store, 2 * BACKLOG)), accept(&keyed(&store, 0))], 8).await;
        let follower = item(&store, 1, running[0].order.map(|order| order.chain));
        let ends =
            running.iter().zip([Phase::Succeeded, Phase::Waiting].repeat(4)).map(|(state, to)| finish(state, to));
        commit(&store, &ends.chain([accept(&follower)]).collect::<Vec<_>>(), 0).await.unwrap();
        let seqs: Vec<_> = running.iter().map(|state| state.seq).collect();
        assert_eq!(store.load_some(&seqs, 1 << 20).await.unwrap().found.len(), 8);
        assert_eq!(store.still_pending(&seqs).await.unwrap().len(), 4);
        assert!(set_phase(&store, seqs[1], Some(Phase::Cancelled), false).await);
        assert!(set_phase(&store, seqs[3], None, false).await);
        commit(&store, &[accept(&item(&store, 1, Some(-1)))], 0).await.unwrap();
        assert_eq!(store.counts().await.unwrap()[&lane()].earliest_due, Some(1));
        assert_eq!(store.causes(1).await.unwrap()[0].last_at, 2 * BACKLOG - 1);
        assert_eq!(store.import(&[follower]).await.unwrap().0, 0);
        assert_eq!(store.prune(NOW, 8).await.unwrap(), 8);
        store.close().await;
    });
    let read = rows_read() - before;
    assert!(read < BACKLOG / 5, "{read} rows were read");
}

#[test]
fn a_late_end_is_fenced_out_with_all_that_it_would_have_stored() {
    with_store(async |store| {
        let first = claim(&store, &[accept(&item(&store, 1, None))], 1).await.remove(0);
        let second = claim(&store, &[finish(&first, Phase::Waiting)], 1).await.remove(0);
        let late = Write { calls: vec![item(&store, 1, None)], ..finish(&first, Phase::Succeeded) };
        assert_eq!(commit(&store, &[accept(&item(&store, 1, None)), late], 0).await.unwrap_err(), Error::Fenced);
        commit(&store, &[finish(&second, Phase::Broken)], 0).await.unwrap();
        assert_eq!(commit(&store, &[finish(&second, Phase::Broken)], 0).await.unwrap_err(), Error::Fenced);
        assert_eq!(find(&store, Filter::default()).await, [first.seq]);
    });
}

#[test]
fn a_commit_of_any_size_and_mix_stores_exactly_its_rows_or_none() {
    with_store(async |store| {
        let (mut random, mut running, mut expected) = (StdRng::seed_from_u64(1), Vec::new(), BTreeMap::new());
        for size in [1, 3, 40, 33, 5, 100, 300, 600, 256, 0] {
            let mut writes = Vec::new();
            // In some commits every row has the same columns filled, and in others not.
            let oddity = [0.0, 0.1, 1.0][random.random_range(0..3)];
            for state in running.drain(..) {
                let write = finish(&state, if random.random_bool(oddity) { Phase::Broken } else { Phase::Succeeded });
                expected.extend(write.finish.clone().and_then(|finish| finish.after).map(|after| (after.seq, after)));
                writes.push(write);
            }
            for _ in 0..size {
                let mut new = item(&store, 1, None);
                new.state.error = random.random_bool(oddity).then(|| format!("{}", new.state.seq));
                writes.push(Write { start: true, ..accept(&new) });
            }
            let never_claimed = finish(&item(&store, 1, None).state, Phase::Succeeded);
            assert_eq!(commit(&store, &[&writes[..], &[never_claimed]].concat(), 0).await.unwrap_err(), Error::Fenced);
            for placed in commit(&store, &writes, 0).await.unwrap().placed {
                if let Placed::Stored(state) = placed {
                    expected.insert(state.seq, State::clone(&state));
                    running.push(*state);
                }
            }
            let stored = store.list(&find(&store, Filter::default()).await).await.unwrap();
            let stored: BTreeMap<_, _> = stored.into_iter().map(|one| (one.item.state.seq, one.item.state)).collect();
            assert_eq!((running.len(), &stored), (size, &expected));
        }
    });
}

#[test]
fn a_bad_row_stores_nothing_and_spoils_nothing() {
    with_store(async |store| {
        let (twice, other) = (item(&store, 1, None), item(&store, 1, None));
        let refused = commit(&store, &[accept(&other), accept(&twice), accept(&twice)], 0).await;
        assert!(matches!(refused, Err(Error::Duplicate)), "{refused:?}");
        commit(&store, &[accept(&twice)], 0).await.unwrap();
        assert_eq!(find(&store, Filter::default()).await, [twice.state.seq]);
    });
}

#[test]
fn a_key_is_taken_once_and_is_freed_with_its_item() {
    with_store(async |store| {
        let keyed = || {
            let mut keyed = item(&store, 1, None);
            keyed.header.dedupe = Some([7; 16]);
            keyed
        };
        let first = keyed();
        let placed = commit(&store, &[accept(&first), accept(&keyed())], 0).await.unwrap().placed;
        assert_eq!(placed[1], Placed::Duplicate(first.state.seq));
        let placed = commit(&store, &[Write { full: true, ..accept(&keyed()) }], 0).await.unwrap().placed;
        assert_eq!(placed, [Placed::Duplicate(first.state.seq)]);
        assert!(set_phase(&store, first.state.seq, None, false).await);
        assert!(matches!(commit(&store, &[accept(&keyed())], 0).await.unwrap().placed[0], Placed::Stored(_)));
    });
}

#[test]
fn a_cancelled_item_gets_its_place_back_until_it_is_overtaken() {
    with_store(async |store| {
        let items = [(); 3].map(|()| item(&store, 1, Some(9)));
        let [a, b, c] = items.each_ref().map(|item| item.state.seq);
        commit(&store, &items.each_ref().map(accept), 0).await.unwrap();
        assert!(set_phase(&store, a, Some(Phase::Cancelled), false).await);
        assert!(set_phase(&store, a, Some(Phase::Waiting), false).await);
        assert_eq!(store.peek(b).await.unwrap().unwrap().blocked_by, Some(items[0].header.id));
        assert!(set_phase(&store, a, Some(Phase::Cancelled), false).await);
        let running = claim(&store, &[], 5).await;
        assert!(!set_phase(&store, a, Some(Phase::Waiting), false).await);
        let next = claim(&store, &[finish(&running[0], Phase::Succeeded)], 5).await;
        assert!(!set_phase(&store, a, Some(Phase::Waiting), false).await);
        assert!(set_phase(&store, a, Some(Phase::Waiting), true).await);
        let last = claim(&store, &[finish(&next[0], Phase::Succeeded)], 5).await;
        assert_eq!([running, next, last].concat().iter().map(|state| state.seq).collect::<Vec<_>>(), [b, c, a]);
    });
}

#[test]
fn of_those_who_take_one_turn_one_gets_it() {
    with_store(async |store| {
        for (at, won) in [(5, true), (5, false), (4, false), (6, true)] {
            assert_eq!(store.take_turn("nightly", at, Some(&item(&store, 1, None))).await.unwrap().0, won);
        }
        assert_eq!(find(&store, Filter::default()).await.len(), 2);
    });
}

#[test]
fn whatever_is_done_the_counts_are_true_and_each_chain_has_one_head() {
    for seed in 0..3 {
        with_store(async |store| {
            let (mut random, mut running) = (StdRng::seed_from_u64(seed), Vec::new());
            for _ in 0..60 {
                let new = |random: &mut StdRng| {
                    accept(&item(&store, 1, random.random_bool(0.6).then(|| random.random_range(0..6))))
                };
                let mut writes: Vec<_> = (0..random.random_range(0..8)).map(|_| new(&mut random)).collect();
                let phases = [Phase::Succeeded, Phase::Succeeded, Phase::Waiting, Phase::Broken];
                writes.extend(running.iter().map(|state| finish(state, phases[random.random_range(0..4)])));
                running = claim(&store, &writes, random.random_range(0..6)).await;
                for seq in find(&store, Filter::default()).await {
                    if random.random_bool(0.02) {
                        let phase = [None, Some(Phase::Cancelled), Some(Phase::Waiting)][random.random_range(0..3)];
                        set_phase(&store, seq, phase, random.random()).await;
                    }
                }
            }
            store.compact_counts().await.unwrap();
            let all = store.list(&find(&store, Filter::default()).await).await.unwrap();
            let states: Vec<_> = all.into_iter().map(|stored| stored.item.state).collect();
            let counts = store.counts().await.unwrap();
            for phase in Phase::ALL {
                let counted = states.iter().filter(|state| state.phase == phase).count();
                assert_eq!(counts[&lane()].of(phase), counted as u64, "{phase:?} with seed {seed}");
            }
            let mut chains = BTreeMap::<i64, BTreeMap<_, _>>::new();
            for (state, order) in
                states.iter().filter(|state| !state.phase.is_finished()).filter_map(|s| Some((s, s.order?)))
            {
                chains.entry(order.chain).or_default().insert(order.place, state.phase);
            }
            for (nth, phase) in chains.values().flat_map(|chain| chain.values().enumerate()) {
                assert_eq!(*phase == Phase::Blocked, nth > 0, "{chains:?} with seed {seed}");
            }
        });
    }
}
