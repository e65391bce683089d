//! The commands, each timed from the start of its process to the end.

use std::time::{Duration, Instant};

use raincheck_tests::prelude::*;

use crate::outcome::{Figure, in_millis, median};
use crate::scenario::Bench;
use crate::stage::Stage;

/// `ID` is that of an item which has succeeded. Each body has a customer from C0000 to C0999.
const REPEATABLE: &[&str] = &[
    "--version",
    "status",
    "causes",
    "queues list",
    "pools list",
    "requestors list",
    "agents list",
    "services list",
    "connectors list",
    "nodes list",
    "audit",
    "items show ID",
    "items wait ID",
    "items export ID",
    "items list",
    "items list --status broken",
    "items list --cause 422",
    "items list --search C0500 --limit 1",
    "queues limit service --reset",
    "pools clear shop",
    "try order --path /orders/tried",
    "call core --delay 1h",
    "reload",
];

/// Those that go through much of the store.
const THOROUGH: &[&str] = &[
    "items list --search nowhere",
    "items list --key nobody",
    "items list --service order",
    "items list --until 2020-01-01",
    "items list --status cancelled",
    "items list --limit 1000",
    "items requeue --cause 422 --dry-run",
];

pub fn each(stage: &Stage, _: &Bench) -> Vec<Figure> {
    let daemon = &stage.daemon;
    let id = first_id(daemon, "items list --status succeeded --limit 1");
    let timed = |tries| {
        let id = &id;
        move |words: &&str| {
            let times = (0..tries).map(|_| time(|| daemon.command(words.replace("ID", id)).ok()));
            Figure::time(format!("`{words}`"), median(times))
        }
    };
    REPEATABLE.iter().map(timed(5)).chain(THOROUGH.iter().map(timed(1))).collect()
}

pub fn first_id(daemon: &Daemon, listing: &str) -> String {
    daemon.rows(listing)[0]["id"].as_str().expect("an item has an ID").into()
}

pub fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

/// Requeues every broken item, while a few callers carry on.
pub fn requeue(stage: &Stage, bench: &Bench) -> Vec<Figure> {
    let live = stage.traffic.clone().callers(4);
    let calm = stage.flow_of(&live, || std::thread::sleep(bench.span / 2));
    let (broken, before) = (stage.daemon.queue("service").broken, stage.sink.arrivals().unnumbered);
    stage.sink.relent();
    let (mut requeued, mut delivered) = Default::default();
    let busy = stage.flow_of(&live, || {
        requeued = time(|| assert_eq!(stage.daemon.ask("items requeue --cause 422 --yes")["done"], broken));
        delivered = requeued + time(|| stage.wait_for(before + broken, |arrivals| arrivals.unnumbered));
    });
    let [calm, busy] = [calm, busy].map(|flow| flow.percentile(99).unwrap_or_default());
    vec![
        Figure::time("`items requeue` of 100,000", requeued),
        Figure::time("Until all are delivered", delivered),
        Figure::time("p99 of four callers meanwhile", busy).beside("before", in_millis(calm)),
    ]
}

/// Moves the broken items out of the store and back in.
pub fn transfer(stage: &Stage, _: &Bench) -> Vec<Figure> {
    let broken = stage.daemon.queue("service").broken;
    let steps = [
        "items export --status broken --output broken.jsonl",
        "items cancel --status broken --yes",
        "items delete --status cancelled --yes",
        "items import broken.jsonl",
    ];
    let rate = |words| {
        let took = time(|| assert_eq!(stage.daemon.ask(words)["done"], broken));
        Figure::new(format!("`{words}`"), broken as f64 / took.as_secs_f64(), "items/s")
    };
    steps.map(rate).into()
}
