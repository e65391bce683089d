//! Seeded faults under load. The defaults are the short form; these variables size a long run:
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `RAINCHECK_SEED` | Picks the faults and their order |
//! | `RAINCHECK_ITEMS` | How many receipts are collected |
//! | `RAINCHECK_KILLS`, `RAINCHECK_RELOADS` | How many of each the single daemon suffers |
//! | `RAINCHECK_FAULTS` | How many faults the cluster suffers |

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use raincheck_common::item::Record;
use raincheck_common::select::{Filter, Paging};
use raincheck_tests::prelude::*;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

const CALLERS: u64 = 32;
const KEYS_A_CALLER: u64 = 8;

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Every other request has an ordering key and an idempotency key, and every tenth fails once.
fn front(backend: &Backend) -> Front {
    backend.answer(status_for);
    let plain = "[service.plain]\npackage = 'loans'\nrest = 'POST /plain'\nmode = 'async'\nprocessor = 'quick'";
    let front = Front::new(backend, "async").service("order_by = 'request.params.number'");
    front.processor("max_attempts = 1000").and(plain).and("steps = [{ forward = 'core' }]")
}

fn status_for(call: &Call) -> u16 {
    if call.header("raincheck-attempt") == "1" && call.json().as_u64().unwrap() % 10 == 3 { 503 } else { 200 }
}

/// Sends one request until some node gives a receipt for it, as a careful caller would.
fn insist(nodes: &[Daemon], caller: u64, turn: u64) -> String {
    let key = caller * KEYS_A_CALLER + turn / 2 % KEYS_A_CALLER;
    let mut nodes = nodes.iter().cycle().skip(usize::try_from(caller + turn / 2).unwrap() % nodes.len());
    until_within(PATIENCE * 3, "a receipt", || {
        let node = nodes.next().unwrap();
        let request = match turn % 2 {
            0 => node.request("POST", "/plain"),
            _ => node.request("POST", &format!("/loans/{key}")).header("idempotency-key", format!("{caller}-{turn}")),
        };
        let request = request.json(json!(turn));
        let reply = block_on(async { tokio::time::timeout(millis(2000), request.exchange()).await }).ok()?.ok()?;
        (reply.status != 503).then(|| reply.receipt())
    })
}

/// Collects receipts, with the faults spread evenly among them, and then audits what became of each.
fn endure(nodes: &[Daemon], backend: &Backend, faults: u64, mut fault: impl FnMut(u64)) {
    let turns = setting("RAINCHECK_ITEMS", 4000).div_ceil(CALLERS);
    let stretch = (turns * CALLERS).div_ceil(faults + 2);
    let (begun, allowed, start) = (AtomicU64::new(0), AtomicU64::new(2 * stretch), Instant::now());
    let call = |caller, turn| {
        // Callers run at most one stretch past a fault that is under way, so that every fault meets some load.
        let place = begun.fetch_add(1, Relaxed);
        until_within(PATIENCE * 3, "the next stretch", || place < allowed.load(Relaxed));
        insist(nodes, caller, turn)
    };
    let receipts: Vec<String> = scope(|scope| {
        let call = &call;
        let callers: Vec<_> = (0..CALLERS)
            .map(|caller| scope.spawn(move || (0..turns).map(|turn| call(caller, turn)).collect::<Vec<_>>()))
            .collect();
        for number in 0..faults {
            while begun.load(Relaxed) < (number + 1) * stretch && !callers.iter().any(|caller| caller.is_finished()) {
                sleep(millis(1));
            }
            fault(number);
            allowed.fetch_add(stretch, Relaxed);
        }
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    nodes.iter().for_each(Daemon::wait_until_ready);
    let records = drained(&nodes[0], backend);
    let calls = backend.calls();
    audit(&receipts, &records, &calls);
    let unknown = records.values().flat_map(|record| &record.history).filter(|entry| entry.verdict == Verdict::Unknown);
    let (receipts, items, calls, unknown) = (receipts.len(), records.len(), calls.len(), unknown.count());
    println!(
        "{faults} faults, {receipts} receipts, {items} items, {calls} calls, {unknown} unknown, {:.0?}",
        start.elapsed()
    );
}

/// The backlog may take as long as it needs, but not stand still.
fn drained(daemon: &Daemon, backend: &Backend) -> HashMap<String, Record> {
    let mut moved = (backend.count(), Instant::now());
    loop {
        let queue = daemon.queue("service");
        let records = (queue.scheduled + queue.running == 0).then(|| export(daemon));
        if let Some(records) = records.filter(|all| all.values().all(|record| record.item.status.has_ended())) {
            return records;
        }
        if backend.count() > moved.0 {
            moved = (backend.count(), Instant::now());
        }
        assert!(moved.1.elapsed() < PATIENCE, "work has stopped: {queue:?}");
        sleep(millis(250));
    }
}

fn export(daemon: &Daemon) -> HashMap<String, Record> {
    let (mut records, mut cursor) = (HashMap::new(), None);
    loop {
        let paging = Paging { cursor, limit: 1000, ..Paging::default() };
        let page =
            daemon.rpc(async |rpc, context| rpc.export(context, Filter::default().into(), paging).await).unwrap();
        records.extend(page.rows.into_iter().map(|record| (record.item.id.clone(), record)));
        cursor = page.next;
        if cursor.is_none() {
            return records;
        }
    }
}

fn audit(receipts: &[String], records: &HashMap<String, Record>, calls: &[Call]) {
    let (mut made, mut delivered, mut latest) = (HashSet::new(), HashSet::new(), HashMap::new());
    for call in calls {
        let (id, attempt) = (call.header("raincheck-item"), call.header("raincheck-attempt").parse::<u32>().unwrap());
        let record = records.get(id).unwrap_or_else(|| panic!("{id} ran but is not stored"));
        assert!(made.insert((id, attempt)), "attempt {attempt} was made twice: {record:#?}");
        let entry = record.history.iter().find(|entry| entry.attempt == attempt);
        let verdict = entry.unwrap_or_else(|| panic!("attempt {attempt} is not in the history: {record:#?}")).verdict;
        if verdict == Verdict::Unknown {
            continue;
        }
        assert_eq!(verdict == Verdict::Success, status_for(call) == 200, "attempt {attempt}: {record:#?}");
        let turn = call.json().as_u64().unwrap();
        let (last, last_id) = latest.insert(&call.path, (turn, id)).unwrap_or((0, id));
        let in_order = last_id == id || (last < turn && delivered.contains(last_id));
        assert!(call.path == "/plain" || in_order, "{}: turn {turn} ({id}) came after {last} ({last_id})", call.path);
        assert!(verdict != Verdict::Success || delivered.insert(id), "a known success was repeated: {record:#?}");
    }
    for id in receipts.iter().chain(records.keys()) {
        assert!(delivered.contains(id.as_str()), "{id} was lost: {:#?}", records.get(id));
        assert_eq!(records[id].item.status, Status::Succeeded);
    }
}

#[test]
fn kills_and_reloads_under_load_lose_no_receipt() {
    let mut random = StdRng::seed_from_u64(setting("RAINCHECK_SEED", 1));
    let (kills, reloads) = (setting("RAINCHECK_KILLS", 8), setting("RAINCHECK_RELOADS", 2));
    let mut is_kill: Vec<_> = (0..kills + reloads).map(|number| number < kills).collect();
    is_kill.shuffle(&mut random);

    let backend = Backend::start();
    let front = front(&backend);
    let nodes = [Daemon::start(&front)];
    endure(&nodes, &backend, kills + reloads, |_| {
        if is_kill.pop().unwrap() {
            sleep(Duration::from_micros(random.random_range(0..5000)));
            nodes[0].restart();
        } else {
            nodes[0]
                .reload(front.clone().and(format!("[queue.service]\nconcurrency = {}", random.random_range(8..64))));
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn three_nodes_lose_no_receipt_and_keep_order_through_kills_freezes_cuts_and_crashes() {
    let mut random = StdRng::seed_from_u64(setting("RAINCHECK_SEED", 1));
    let (backend, database) = (Backend::start(), Postgres::start().database());
    let links = [(); 3].map(|()| Link::to(database.server().port()));
    let nodes = [0, 1, 2].map(|number| {
        let node = Daemon::new(front(&backend)).node(&format!("n{number}"), &database);
        node.setting(&format!("lease = '3s'\nstore = '{}'", database.url_at(links[number].port()))).started()
    });
    endure(&nodes, &backend, setting("RAINCHECK_FAULTS", 8), |number| {
        // Some faults end within the three-second lease and some outlast it.
        let (victim, span) = (random.random_range(0..3), millis(random.random_range(100..5000)));
        match number % 4 {
            0 => nodes[victim].restart(),
            1 => {
                nodes[victim].signal(Signal::SIGSTOP);
                sleep(span);
                nodes[victim].signal(Signal::SIGCONT);
            }
            2 => {
                links[victim].cut();
                sleep(span);
                links[victim].mend();
            }
            _ => {
                database.server().crash();
                sleep(span / 2);
                database.server().resume();
            }
        }
    });
}
