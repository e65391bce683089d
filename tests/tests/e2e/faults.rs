//! Seeded faults under load. The defaults are the short form; these variables size a long run:
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `RAINCHECK_SEED` | Picks the faults and their order |
//! | `RAINCHECK_ITEMS` | How many receipts are collected |
//! | `RAINCHECK_FAULTS` | How many faults there are |

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raincheck_common::item::Record;
use raincheck_common::select::{Filter, Paging};
use raincheck_tests::prelude::*;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

const CALLERS: u64 = 32;
const KEYS_A_CALLER: u64 = 8;
/// The most attempts that a node has under way, on average over its stops: those in its 32 slots, and as many again that
/// are claimed ahead or whose ends are unwritten.
const IN_HAND: u64 = 64;
const HOUR: i64 = 3600;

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

/// Each kind equally often, in a seeded order.
fn plan<Kind: Copy>(kinds: &[Kind], count: u64) -> (Vec<Kind>, StdRng) {
    let mut random = StdRng::seed_from_u64(setting("RAINCHECK_SEED", 1));
    let mut faults: Vec<_> = kinds.iter().copied().cycle().take(setting("RAINCHECK_FAULTS", count) as usize).collect();
    faults.shuffle(&mut random);
    (faults, random)
}

/// Collects receipts, with the faults spread evenly among them, and then audits what became of each. `calm` ends the
/// faults, and returns how many times a node has been stopped or cut off, which is all that excuses a repeat.
fn endure<Kind: Copy>(
    nodes: &[Daemon],
    backend: &Backend,
    plan: &[Kind],
    mut fault: impl FnMut(Kind),
    calm: impl FnOnce() -> u64,
) {
    let faults = plan.len() as u64;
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
        for (number, kind) in (0..).zip(plan) {
            while begun.load(Relaxed) < (number + 1) * stretch && !callers.iter().any(|caller| caller.is_finished()) {
                sleep(millis(1));
            }
            fault(*kind);
            allowed.fetch_add(stretch, Relaxed);
        }
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    let stops = calm();
    nodes.iter().for_each(Daemon::wait_until_ready);
    let records = drained(&nodes[0], backend);
    let calls = backend.calls();
    audit(&receipts, &records, &calls);
    let unknown = records.values().flat_map(|record| &record.history).filter(|entry| entry.verdict == Verdict::Unknown);
    let repeats = calls.iter().filter(|call| status_for(call) == 200).count() - records.len();
    let (receipts, items, unknown) = (receipts.len(), records.len(), unknown.count());
    println!(
        "{faults} faults, {stops} stops, {receipts} receipts, {items} items, {unknown} unknown, {repeats} repeats, {:.0?}",
        start.elapsed()
    );
    assert!(repeats <= unknown && unknown as u64 <= stops * IN_HAND);
}

/// The backlog may take as long as it needs, but not stand still.
fn drained(daemon: &Daemon, backend: &Backend) -> HashMap<String, Record> {
    let mut moved = (backend.count(), Instant::now());
    loop {
        let queue = daemon.queue("service");
        assert!(queue.broken == 0, "{:#?}", export(daemon).values().find(|it| it.item.status == Status::Broken));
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
    let mut keys = HashMap::new();
    for call in calls {
        let (id, attempt) = (call.header("raincheck-item"), call.header("raincheck-attempt").parse::<u32>().unwrap());
        let record = records.get(id).unwrap_or_else(|| panic!("{id} ran but is not stored"));
        assert!(made.insert((id, attempt)), "attempt {attempt} was made twice: {record:#?}");
        let key = call.header("idempotency-key");
        assert!(!key.is_empty() && *keys.entry(id).or_insert(key) == key, "the key has changed: {record:#?}");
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

#[derive(Clone, Copy)]
enum OnOneNode {
    Kill,
    PowerCut,
    FailedSync,
    SlowSync,
    FullDisk,
    ClockStep,
    Reload,
}

/// With no clock, it must not be stepped.
fn endure_on_sqlite(kinds: &[OnOneNode], count: u64, clock: Option<Clock>) {
    let ((faults, mut random), backend) = (plan(kinds, count), Backend::start());
    let front = front(&backend);
    let (daemon, disk) = Disk::under(clock.iter().fold(Daemon::new(&front), |daemon, clock| clock.mislead(daemon)));
    let nodes = [daemon.started()];
    let (daemon, stops, is_calm) = (&nodes[0], Mutex::new(0), AtomicBool::new(false));
    let start_again = |stop: &mut dyn FnMut() -> bool| {
        let mut stops = stops.lock();
        if stop() {
            *stops += 1;
            daemon.launch();
        }
    };
    let fault = |kind| {
        let mut stop_then = |after: &mut dyn FnMut(&mut StdRng)| {
            sleep(Duration::from_micros(random.random_range(0..5000)));
            start_again(&mut || {
                daemon.kill();
                after(&mut random);
                true
            });
        };
        let for_a_while = |flag| {
            [true, false].into_iter().for_each(|is_on| {
                disk.set(flag, is_on);
                sleep(millis(if is_on { 300 } else { 0 }));
            })
        };
        match kind {
            OnOneNode::Kill => stop_then(&mut |_| {}),
            OnOneNode::PowerCut => stop_then(&mut |random| disk.cut_power(daemon, || random.random())),
            OnOneNode::FailedSync => disk.fail_next_sync(if random.random() { STORE } else { LOG }),
            OnOneNode::SlowSync => for_a_while("slow"),
            OnOneNode::FullDisk => for_a_while("full"),
            OnOneNode::ClockStep => clock.as_ref().unwrap().set_ahead(random.random_range(-2..=2) * HOUR),
            OnOneNode::Reload => {
                daemon.configure(
                    front.clone().and(format!("[queue.service]\nconcurrency = {}", random.random_range(8..=32))),
                );
                // It may be stopping for an earlier fault.
                daemon.command("reload");
            }
        }
        until("the daemon to be ready", || daemon.is_ready());
    };
    let calm = || {
        is_calm.store(true, Relaxed);
        [STORE, LOG].into_iter().for_each(|file| disk.set(&format!("{file}.fail"), false));
        // A failed sync may have yet to stop it.
        let has_failed_syncs = kinds.iter().any(|kind| matches!(kind, OnOneNode::FailedSync));
        start_again(&mut || has_failed_syncs.then(|| disk.cut_power(daemon, || false)).is_some());
        *stops.lock()
    };
    scope(|scope| {
        let run = scope.spawn(|| endure(&nodes, &backend, &faults, fault, calm));
        // As systemd would.
        while !run.is_finished() {
            start_again(&mut || !is_calm.load(Relaxed) && daemon.exit_status().is_some());
            sleep(millis(10));
        }
    });
    run(daemon.program(&["verify"]), "").ok();
}

#[test]
fn kills_and_disk_faults_under_load_lose_no_receipt() {
    use OnOneNode::*;
    endure_on_sqlite(&[Kill, PowerCut, FailedSync, SlowSync, FullDisk, Reload], 18, None);
}

#[test]
#[ignore = "needs faketime"]
fn one_node_loses_strands_and_reorders_nothing_through_every_fault() {
    use OnOneNode::*;
    endure_on_sqlite(&[Kill, PowerCut, FailedSync, SlowSync, FullDisk, ClockStep, Reload], 28, Some(Clock::ahead(0)));
}

#[test]
#[ignore = "needs faketime"]
fn faults_that_do_not_stop_the_daemon_repeat_nothing() {
    use OnOneNode::*;
    endure_on_sqlite(&[SlowSync, FullDisk, ClockStep, Reload], 16, Some(Clock::ahead(0)));
}

#[derive(Clone, Copy)]
enum OnThreeNodes {
    Kill,
    Freeze,
    CutLink,
    DatabaseCrash,
    Failover,
    ClockStep,
}

#[test]
#[ignore = "needs PostgreSQL and faketime"]
fn three_nodes_lose_strand_and_reorder_nothing_through_every_fault() {
    use OnThreeNodes::*;
    let (faults, mut random) = plan(&[Kill, Freeze, CutLink, DatabaseCrash, Failover, ClockStep], 12);
    let (backend, clock) = (Backend::start(), Clock::ahead(0));
    let resume = |server: &Postgres| server.resume_with(&clock.environment());
    let mut primary = Postgres::start_with(
        "synchronous_standby_names = '*'\nwal_keep_size = 256\nwal_retrieve_retry_interval = 100",
        &[],
    );
    primary.crash();
    resume(&primary);
    let mut standby = primary.standby();
    resume(&standby);
    let links = [(); 3].map(|()| Link::to(primary.port()));
    let nodes = [0, 1, 2].map(|number| {
        let store = Postgres::url_at(links[number].port());
        Daemon::new(front(&backend)).setting(&format!("node = 'n{number}'\nlease = '2s'\nstore = '{store}'")).started()
    });
    let fault = |kind| {
        // Some faults end within the two-second lease and some outlast it.
        let (victim, span) = (random.random_range(0..3), millis(random.random_range(100..3500)));
        match kind {
            Kill => nodes[victim].restart(),
            Freeze => {
                nodes[victim].signal(Signal::SIGSTOP);
                sleep(span);
                nodes[victim].signal(Signal::SIGCONT);
            }
            CutLink => {
                links[victim].cut();
                sleep(span);
                links[victim].mend();
            }
            DatabaseCrash => {
                primary.crash();
                resume(&primary);
            }
            Failover => {
                primary.crash();
                links.iter().for_each(|link| link.move_to(standby.port()));
                standby.promote();
                let next = standby.standby();
                resume(&next);
                primary = std::mem::replace(&mut standby, next);
            }
            ClockStep => clock.set_ahead(random.random_range(-2..=2) * HOUR),
        }
    };
    let stops = faults.iter().map(|kind| match kind {
        Kill | Freeze | CutLink => 1,
        DatabaseCrash | Failover => 3,
        ClockStep => 0,
    });
    endure(&nodes, &backend, &faults, fault, || stops.sum());
}
