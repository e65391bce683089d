//! Stores that are large, or in trouble.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Instant;

use raincheck_tests::prelude::*;

use super::commands::first_id;
use super::console::Consoles;
use super::scale::thousand_services;
use crate::outcome::{Figure, Flow, Outcome, in_mebibytes};
use crate::request::Request;
use crate::scenario::{Bench, Scenario, Store};
use crate::stage::{Stage, time_until};
use crate::stock::{Stock, settle, sql};
use crate::traffic::Traffic;

const BACKLOG: Stock = Stock { items: 100_000, tenths_broken: 0, tenths_waiting: 10 };
const EXPIRING: Stock = Stock { items: 500_000, tenths_broken: 0, tenths_waiting: 0 };
const HUGE: Stock = Stock { items: 10_000_000, tenths_broken: 0, tenths_waiting: 5 };

pub fn all() -> Vec<Scenario> {
    let huge = HUGE.shared();
    vec![
        Scenario::new("drain", "100,000 waiting items are let go", |bench| {
            drain(&BACKLOG.stage(bench), BACKLOG, bench)
        })
        .against("async"),
        Scenario::new("wide-drain", "The same, of 1,000 services on one queue", wide_drain).against("drain"),
        Scenario::new("footprint", "`async`, and the space that it takes", footprint).against("async"),
        Scenario::new("empty", "`async` after a crash, on an empty store", |bench| {
            after_a_crash(&Traffic::mode("async").stage(bench))
        })
        .large(),
        Scenario::new("huge", "The same on 10,000,000 items, half waiting", huge.with(|stage, _| after_a_crash(stage)))
            .against("empty")
            .large(),
        Scenario::new("huge-drain", "Those that wait are let go", huge.with(|stage, bench| drain(stage, HUGE, bench)))
            .against("drain")
            .large(),
        Scenario::new("expiry", "`async` while 500,000 items expire at once", expiry).against("async").large(),
        Scenario::new("steady", "`async` for ten times as long, with three consoles", steady)
            .against("async")
            .only_on(Store::Sqlite)
            .large(),
        Scenario::new("aged", "`async` after 200,000 items", |bench| aged(&Traffic::mode("async").stage(bench), bench))
            .against("async")
            .only_on(Store::Postgres)
            .large(),
        Scenario::new("snapshot", "The same while another client holds a snapshot", snapshot)
            .against("aged")
            .only_on(Store::Postgres)
            .large(),
    ]
}

/// For the usual time, or until none is left.
fn drain(stage: &Stage, stock: Stock, bench: &Bench) -> Flow {
    let (waiting, before) = (stock.items(bench) / 10 * stock.tenths_waiting, stage.sink.arrivals().unnumbered);
    let delivered = || stage.sink.arrivals().unnumbered - before;
    let flow = stage.measure(|| {
        stage.daemon.ask("queues resume held");
        let began = Instant::now();
        while began.elapsed() < bench.span && delivered() < waiting {
            sleep(millis(2));
        }
        delivered()
    });
    stage.daemon.ask("queues pause held");
    until_equal(|| stage.daemon.queue("held").scheduled + delivered(), waiting);
    flow
}

fn wide_drain(bench: &Bench) -> Flow {
    let (traffic, items) = (thousand_services(1).rules("queue.q0.concurrency = 256"), 40_000 / bench.shrink);
    let stage = traffic.clone().stage(bench);
    stage.daemon.ask("queues pause q0");
    stage.send(&traffic.undelivered(), items);
    stage.measure(|| {
        stage.daemon.ask("queues resume q0");
        stage.wait_for(items, |arrivals| arrivals.numbered);
        items
    })
}

/// The size of the store, without its log. The daemon is left stopped.
fn stored_bytes(daemon: &Daemon) -> f64 {
    if daemon.exit_status().is_none() {
        daemon.stop();
    }
    let size = match daemon.database() {
        Some(_) => "SELECT pg_database_size(current_database())",
        None => "SELECT CAST(page_count * page_size AS TEXT) FROM pragma_page_count, pragma_page_size",
    };
    sql(daemon, size)[0].parse().expect("a size")
}

fn footprint(bench: &Bench) -> Outcome {
    let stage = Traffic::mode("async").stage(bench);
    let logged = || stage.daemon.database()?.sql("SELECT pg_current_wal_lsn() - '0/0'").parse::<f64>().ok();
    let (empty, logged_before) = (stored_bytes(&stage.daemon), logged());
    stage.daemon.restart();
    let flow = stage.flow_while(|| sleep(bench.span));
    let each = |what, bytes| Figure::new(what, bytes / flow.items as f64, "B").beside("its body", 256.0);
    let mut figures = vec![each("Stored for each item", stored_bytes(&stage.daemon) - empty)];
    figures.extend(logged().zip(logged_before).map(|(now, before)| each("WAL for each item", now - before)));
    flow.with(figures)
}

fn after_a_crash(stage: &Stage) -> Outcome {
    stage.warm_up();
    stage.daemon.kill();
    stage.daemon.launch();
    let start = time_until("the daemon to be ready", || stage.daemon.is_ready());
    stage.daemon.wait_until_ready();
    stage.flow().with([Figure::time("From start to ready", start)])
}

fn expiry(bench: &Bench) -> Outcome {
    let stage = EXPIRING.stage(bench);
    let newest = format!("/_items/{}", first_id(&stage.daemon, "items list --limit 1"));
    let before = stored_bytes(&stage.daemon);
    sql(&stage.daemon, "UPDATE finished SET expires_at = seq >> 21");
    settle(&stage.daemon);
    stage.daemon.restart();

    let began = Instant::now();
    let mut took = began.elapsed();
    let flow = stage.flow_while(|| {
        until_within(PATIENCE * 3, "the items to expire", || stage.daemon.get(&newest).status == 404);
        took = began.elapsed();
    });
    until_equal(|| stage.daemon.overview().store.items, flow.items);
    let growth = (stored_bytes(&stage.daemon) - before).max(0.0) / flow.items as f64;
    flow.with([
        Figure::time("Until all are gone", took),
        Figure::new("Growth for each new item", growth, "B")
            .beside("an old one", before / EXPIRING.items(bench) as f64),
    ])
}

fn steady(bench: &Bench) -> Outcome {
    let rules = "service.order.processor = 'brief'\nprocessor.brief.keep_succeeded = '5s'";
    let stage = Traffic::mode("async").rules(rules).stage(bench);
    let mut consoles = Consoles::open(&stage.daemon, &["overview", "items", "broken"]);
    let mut peaks = [0; 2];
    let flow = stage.flow_while(|| {
        for peak in &mut peaks {
            consoles.watch(bench.span * 5, || {
                *peak = fs::metadata(stage.daemon.path("raincheck.db-wal")).map_or(0, |log| log.len()).max(*peak);
            });
        }
    });
    flow.with([Figure::size("Largest WAL in the second half", peaks[1]).beside("first half", in_mebibytes(peaks[0]))])
}

fn aged(stage: &Stage, bench: &Bench) -> Outcome {
    let ageing = stage.send(&stage.traffic, 200_000 / bench.shrink);
    let flow = stage.flow();
    let waiting = Request::order().header("prefer", "wait=30");
    let alone = stage.send(&Traffic::mode("async").sending(waiting).expecting(&[200]).callers(1), 200);
    flow.with([
        Figure::time("The first 200,000 items", ageing.elapsed),
        Figure::time("One item from request to result", alone.percentile(50).unwrap_or_default()),
    ])
}

fn snapshot(bench: &Bench) -> Outcome {
    let stage = Traffic::mode("async").stage(bench);
    let database = stage.daemon.database().expect("it runs on PostgreSQL");
    let mut reader = database.psql().stdin(Stdio::piped()).stdout(Stdio::null()).spawn().expect("psql starts");
    let mut input = reader.stdin.take().expect("its input is a pipe");
    writeln!(input, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM items;").expect("psql reads");
    let holders = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'psql'
                   AND state = 'idle in transaction' AND backend_xmin IS NOT NULL";
    until_equal(|| database.sql(holders), "1");
    let outcome = aged(&stage, bench);
    drop(input);
    reader.wait().expect("psql ends with its input");
    outcome
}
