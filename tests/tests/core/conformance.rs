//! What every store must do alike. Each test runs on the model store, and on the one that `RAINCHECK_STORE` chooses.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use raincheck_common::item::Status;
use raincheck_common::select::Filter;
use raincheck_tests::{Database, block_on, until_equal};
use raincheckd::config::StoreAddress;
use raincheckd::model::{Lane, Target};
use raincheckd::store::{self, Admission, Claim, Error, Phase, Placed, Query, State, Store, StoredItem, Turn, Write};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::any_store::{
    AnyStore, NOW, accept, find, finish, item, item_in, lane, parked_lane, transact, with_each_store, with_sql_store,
};

#[test]
fn any_bytes_come_back_as_they_went_in_and_can_be_searched() {
    with_each_store(async |store| {
        let body = Bytes::from_static(b"\0\xff\\000 Caf\xc3\xa9 100%_");
        let mut odd = StoredItem { size: body.len(), body: Some(body), ..item(1, None) };
        (odd.header.order_key, odd.state.error) = (Some("a\0b".into()), Some("it said \0 No".into()));
        let empty = StoredItem { body: Some("".into()), size: 0, ..item(1, None) };
        store.commit(&[accept(&odd), accept(&empty)]).await;
        assert_eq!(store.items().await.into_values().collect::<Vec<_>>(), [odd.clone(), empty]);
        let AnyStore::Sql(store) = store else { return };
        for (text, found) in [("café", 1), ("\0 no", 1), ("%_", 1), ("1%", 0), ("c_f", 0)] {
            assert_eq!(
                find(store, Filter { search: Some(text.into()), ..Filter::default() }).await.len(),
                found,
                "{text}"
            );
        }
        assert_eq!(find(store, Filter { key: Some("a\0b".into()), ..Filter::default() }).await, [odd.state.seq]);
        assert_eq!(find(store, Filter { queue: Some("\0".into()), ..Filter::default() }).await, [0; 0]);
    });
}

#[test]
fn a_few_scans_get_through_a_key_with_thousands_of_items() {
    with_sql_store(async |store| {
        let mut items: Vec<_> = (0..6000).map(|_| item(1, None)).collect();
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
fn a_claim_takes_what_has_been_due_longest_in_its_own_lane_and_says_when_more_is() {
    with_each_store(async |store| {
        let both = [lane(), parked_lane()];
        let writes =
            both.each_ref().map(|lane| [30, 10, 5000, 20].map(|due| accept(&item_in(lane.clone(), due, None))));
        store.commit(writes.as_flattened()).await;
        for lane in both {
            for (count, dues, next_due) in [(2, &[10, 20][..], 20), (5, &[30], 5000)] {
                let claims = vec![Claim { lane: lane.clone(), count, from: 0 }];
                let claimed = store.commit_claiming(&[], claims).await.unwrap().claimed.remove(0);
                assert_eq!(claimed.items.iter().map(|item| item.state.at).collect::<Vec<_>>(), dues);
                assert_eq!((claimed.next_due, &claimed.items[0].state.lane), (Some(next_due), &lane));
                assert_eq!(store.items().await[&claimed.items[0].state.seq], claimed.items[0]);
            }
        }
    });
}

#[test]
fn a_long_item_is_claimed_without_its_bytes_and_is_put_back_whole() {
    with_each_store(async |store| {
        let mut long = StoredItem { size: StoredItem::SHORT + 4, ..item(1, None) };
        long.state.progress = Some(vec![7; StoredItem::SHORT].into());
        let claimed = store.claim(&[accept(&long)], 1).await.remove(0);
        assert_eq!(claimed.progress, None);
        store.commit(&[Write::unclaim(claimed)]).await;
        assert_eq!(store.states().await[&long.state.seq], State { fence: 2, ..long.state });
    });
}

#[test]
fn lanes_that_are_claimed_together_each_get_their_own_count() {
    with_each_store(async |store| {
        let lane = |nth: usize| Lane::new(format!("q{}", nth % 7).into(), Target(format!("agent {nth}").into()));
        let writes: Vec<_> = (0..300)
            .flat_map(|nth| [30, 10, 2000 + nth as i64].map(|due| accept(&item_in(lane(nth), due, None))))
            .collect();
        store.commit(&writes).await;
        let count = |nth| [1, 1, 2, 3][nth % 4];
        let claims = (0..300).map(|nth| Claim { lane: lane(nth), count: count(nth), from: 0 }).collect();
        for (nth, claimed) in store.commit_claiming(&[], claims).await.unwrap().claimed.into_iter().enumerate() {
            assert_eq!(claimed.next_due, Some([10, 30, 2000 + nth as i64][count(nth) - 1]));
            let own = [1, 0].map(|at| writes[3 * nth + at].item.as_ref().unwrap().state.seq);
            assert_eq!(claimed.items.iter().map(|item| item.state.seq).collect::<Vec<_>>(), own[..count(nth).min(2)]);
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
    let keyed = |nth: i64| {
        let mut item = item(1, Some(nth));
        item.header.dedupe = Some(i128::from(nth).to_be_bytes());
        item
    };
    let fill = |count| {
        block_on(async {
            let store = open().await;
            let mut any = AnyStore::Sql(store.clone());
            any.commit(&(0..count).map(|nth| accept(&keyed(nth))).collect::<Vec<_>>()).await;
            // Not yet due: half in one chain, and half that have failed.
            let later = (0..count).map(|nth| {
                let mut item = item(2 * NOW, (nth % 2 == 0).then_some(-1));
                (item.state.cause, item.state.failed_at) = (Some("failed".into()), Some(nth));
                accept(&item)
            });
            any.commit(&later.collect::<Vec<_>>()).await;
            let mut done = any.claim(&[], count as usize / 2).await;
            done.iter_mut().for_each(|state| state.expires_at = Some(0));
            any.commit(&done.iter().map(|state| finish(state, Phase::Succeeded)).collect::<Vec<_>>()).await;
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
        let mut any = AnyStore::Sql(store.clone());
        let running = any.claim(&[accept(&keyed(2 * BACKLOG)), accept(&keyed(0))], 8).await;
        let follower = item(1, running[0].order.map(|order| order.chain));
        let ends =
            running.iter().zip([Phase::Succeeded, Phase::Waiting].repeat(4)).map(|(state, to)| finish(state, to));
        any.commit(&ends.chain([accept(&follower)]).collect::<Vec<_>>()).await;
        let seqs: Vec<_> = running.iter().map(|state| state.seq).collect();
        assert_eq!(store.load_some(&seqs, 1 << 20).await.unwrap().found.len(), 8);
        assert_eq!(store.still_pending(&seqs).await.unwrap().len(), 4);
        assert!(any.set_phase(seqs[1], Some(Phase::Cancelled), false).await);
        assert!(any.set_phase(seqs[3], None, false).await);
        any.commit(&[accept(&item(1, Some(-1)))]).await;
        assert_eq!(store.counts().await.unwrap()[&lane()].earliest_due, Some(1));
        assert_eq!(store.causes(1).await.unwrap()[0].last_at, 2 * BACKLOG - 1);
        assert_eq!(store.import(&[follower]).await.unwrap().changed, 0);
        assert_eq!(store.prune(NOW, 8).await.unwrap(), 8);
        store.close().await;
    });
    let read = rows_read() - before;
    assert!(read < BACKLOG / 5, "{read} rows were read");
}

#[test]
fn a_late_end_is_skipped_with_all_that_it_would_have_stored() {
    for calls in [0, 1] {
        with_each_store(async |store| {
            let first = store.claim(&[accept(&item(1, None))], 1).await.remove(0);
            let second = store.claim(&[finish(&first, Phase::Waiting)], 1).await.remove(0);
            let late = Write { calls: vec![item(1, None); calls], ..finish(&first, Phase::Succeeded) };
            let (other, current) = (item(1, None), finish(&second, Phase::Broken));
            let placed = store.commit(&[late, accept(&other), current.clone(), current.clone()]).await;
            assert!(matches!(&placed[..2], [Placed::Stale, Placed::Stored(_)]), "{placed:?}");
            assert!(placed[2..].contains(&Placed::Done) && placed[2..].contains(&Placed::Stale), "{placed:?}");
            assert_eq!(store.commit(&[current]).await, [Placed::Stale]);
            let phases: Vec<_> = store.states().await.into_values().map(|state| state.phase).collect();
            assert_eq!((phases, store.counts().await[&lane()].total()), (vec![Phase::Broken, Phase::Waiting], 2));
        });
    }
}

#[test]
fn a_thousand_late_ends_take_one_commit() {
    with_each_store(async |store| {
        let finish_all = |states: &[State], phase| Vec::from_iter(states.iter().map(|state| finish(state, phase)));
        let first = store.claim(&Vec::from_iter((0..1000).map(|_| accept(&item(1, None)))), 1000).await;
        store.claim(&finish_all(&first, Phase::Waiting), 1000).await;
        assert_eq!(store.commit(&finish_all(&first, Phase::Succeeded)).await, vec![Placed::Stale; 1000]);
        let counts = &store.counts().await[&lane()];
        assert_eq!((counts.by_phase[Phase::Running as usize], counts.total()), (1000, 1000));
    });
}

#[test]
fn a_late_end_does_not_unblock_the_next_item_of_its_key() {
    with_each_store(async |store| {
        let first = store.claim(&[accept(&item(1, Some(7))), accept(&item(1, Some(7)))], 1).await.remove(0);
        store.claim(&[finish(&first, Phase::Waiting)], 1).await;
        assert_eq!(store.commit(&[finish(&first, Phase::Succeeded)]).await, [Placed::Stale]);
        let phases: Vec<_> = store.states().await.into_values().map(|state| state.phase).collect();
        assert_eq!(phases, [Phase::Running, Phase::Blocked]);
    });
}

#[test]
fn a_commit_of_any_size_and_mix_stores_exactly_its_rows() {
    with_each_store(async |store| {
        let (mut random, mut running, mut expected) = (StdRng::seed_from_u64(1), Vec::new(), BTreeMap::new());
        for size in [1, 3, 40, 33, 5, 100, 300, 600, 0] {
            let mut writes = vec![finish(&item(1, None).state, Phase::Succeeded)];
            // In some commits every row has the same columns filled, and in others not.
            let oddity = [0.0, 0.1, 1.0][random.random_range(0..3)];
            for state in running.drain(..) {
                let write = finish(&state, if random.random_bool(oddity) { Phase::Broken } else { Phase::Succeeded });
                expected.extend(write.end.clone().and_then(|end| end.after).map(|after| (after.seq, after)));
                writes.push(write);
            }
            for _ in 0..size {
                let mut new = item(1, None);
                new.state.error = random.random_bool(oddity).then(|| format!("{}", new.state.seq));
                writes.push(Write { admission: Admission::Start, ..accept(&new) });
            }
            for placed in store.commit(&writes).await {
                if let Placed::Stored(state) = placed {
                    expected.insert(state.seq, State::clone(&state));
                    running.push(*state);
                }
            }
            assert_eq!((running.len(), &store.states().await), (size, &expected));
        }
    });
}

#[test]
fn a_bad_row_stores_nothing_and_spoils_nothing() {
    with_each_store(async |store| {
        let (twice, other) = (item(1, None), item(1, None));
        let refused = store.commit_claiming(&[accept(&other), accept(&twice), accept(&twice)], Vec::new()).await;
        assert!(matches!(refused, Err(Error::Duplicate)), "{refused:?}");
        store.commit(&[accept(&twice)]).await;
        assert_eq!(store.states().await.into_keys().collect::<Vec<_>>(), [twice.state.seq]);
    });
}

#[test]
fn a_key_is_taken_once_and_is_freed_with_its_item() {
    with_each_store(async |store| {
        let keyed = || {
            let mut keyed = item(1, None);
            keyed.header.dedupe = Some([7; 16]);
            keyed
        };
        let first = keyed();
        assert_eq!(store.commit(&[accept(&first), accept(&keyed())]).await[1], Placed::Duplicate(first.state.seq));
        let placed = store.commit(&[Write { admission: Admission::Refuse, ..accept(&keyed()) }]).await;
        assert_eq!(placed, [Placed::Duplicate(first.state.seq)]);
        assert!(store.set_phase(first.state.seq, None, false).await);
        assert!(matches!(store.commit(&[accept(&keyed())]).await[0], Placed::Stored(_)));
    });
}

#[test]
fn only_finished_items_whose_time_is_up_are_pruned() {
    with_each_store(async |store| {
        let items = [(Phase::Succeeded, NOW), (Phase::Cancelled, NOW), (Phase::Succeeded, NOW + 1), (Phase::Broken, 0)];
        let items = items.map(|(phase, expires_at)| {
            let mut item = item(1, None);
            (item.state.phase, item.state.expires_at) = (phase, Some(expires_at));
            item
        });
        assert_eq!(transact!(store, |tx| store::import(tx, &items)).unwrap().changed, 4);
        assert_eq!(transact!(store, |tx| store::prune(tx, NOW, 10)), Ok(2));
        assert_eq!(store.states().await.into_keys().collect::<Vec<_>>(), [items[2].state.seq, items[3].state.seq]);
        assert_eq!(store.counts().await[&lane()].total(), 2);
    });
}

#[test]
fn a_cancelled_item_gets_its_place_back_until_it_is_overtaken() {
    with_each_store(async |store| {
        let items = [(); 3].map(|()| item(1, Some(9)));
        let [a, b, c] = items.each_ref().map(|item| item.state.seq);
        store.commit(&items.each_ref().map(accept)).await;
        assert!(store.set_phase(a, Some(Phase::Cancelled), false).await);
        assert!(store.set_phase(a, Some(Phase::Waiting), false).await);
        assert_eq!(store.states().await[&b].phase, Phase::Blocked);
        assert!(store.set_phase(a, Some(Phase::Cancelled), false).await);
        let running = store.claim(&[], 5).await;
        assert!(!store.set_phase(a, Some(Phase::Waiting), false).await);
        let next = store.claim(&[finish(&running[0], Phase::Succeeded)], 5).await;
        assert!(!store.set_phase(a, Some(Phase::Waiting), false).await);
        assert!(store.set_phase(a, Some(Phase::Waiting), true).await);
        let last = store.claim(&[finish(&next[0], Phase::Succeeded)], 5).await;
        assert_eq!([running, next, last].concat().iter().map(|state| state.seq).collect::<Vec<_>>(), [b, c, a]);
    });
}

#[test]
fn of_those_who_take_one_turn_one_gets_it() {
    with_sql_store(async |store| {
        for (at, won) in [(5, true), (5, false), (4, false), (6, true)] {
            assert_eq!(matches!(store.take_turn("nightly", at, Some(&item(1, None))).await, Ok(Turn::Ours(_))), won);
        }
        assert_eq!(find(&store, Filter::default()).await.len(), 2);
    });
}

#[test]
fn whatever_is_done_the_counts_are_true_and_each_chain_has_one_head() {
    for seed in 0..3 {
        with_each_store(async |store| {
            let (mut random, mut running) = (StdRng::seed_from_u64(seed), Vec::new());
            for _ in 0..60 {
                let new =
                    |random: &mut StdRng| accept(&item(1, random.random_bool(0.6).then(|| random.random_range(0..6))));
                let mut writes: Vec<_> = (0..random.random_range(0..8)).map(|_| new(&mut random)).collect();
                let phases = [Phase::Succeeded, Phase::Parked, Phase::Waiting, Phase::Broken];
                writes.extend(running.iter().map(|state| finish(state, phases[random.random_range(0..4)])));
                running = store.claim(&writes, random.random_range(1..6)).await;
                for seq in store.states().await.into_keys() {
                    if random.random_bool(0.02) {
                        let phase = [None, Some(Phase::Cancelled), Some(Phase::Waiting)][random.random_range(0..3)];
                        store.set_phase(seq, phase, random.random()).await;
                    }
                }
            }
            let (states, counts): (Vec<_>, _) = (store.states().await.into_values().collect(), store.counts().await);
            for (lane, phase) in [lane(), parked_lane()].iter().flat_map(|lane| Phase::ALL.map(|phase| (lane, phase))) {
                let counted = states.iter().filter(|state| (&state.lane, state.phase) == (lane, phase)).count();
                assert_eq!(counts[lane].of(phase), counted as u64, "{phase:?} with seed {seed}");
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
