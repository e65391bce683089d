//! The ways to make a request and to learn what became of it.

use raincheck_tests::prelude::*;

use crate::outcome::Flow;
use crate::request::Request;
use crate::scenario::{Bench, Scenario};
use crate::traffic::Traffic;

pub fn all() -> Vec<Scenario> {
    let (sync, queued) = (|| Traffic::mode("sync"), || Traffic::mode("async"));
    let waiting = queued().sending(Request::order().header("prefer", "wait=30")).expecting(&[200]);
    let calling = sync().expecting(&[204]).service(
        "steps = [{ call = 'core', path = '/{{ request.params.number }}', json = 'request.data', mode = 'queue' }]",
    );
    vec![
        Scenario::new("direct", "No daemon: the most that this benchmark can drive", direct).unstored(),
        Scenario::traffic("sync", "256 B from 64 callers, forwarded", sync()),
        Scenario::traffic("queue-on-error", "The backend is healthy", Traffic::mode("queue-on-error")).against("sync"),
        Scenario::traffic("async", "Stored, answered, delivered and recorded", queued()),
        Scenario::new("accept", "Stored and answered; the queue is paused", accept).against("async"),
        Scenario::traffic("one-caller", "`async`, one request at a time", queued().callers(1)).against("async"),
        Scenario::traffic("one-way", "`async` with no reply body", queued().service("one_way = true")).against("async"),
        Scenario::traffic("prefer-wait", "`async`, held for its result", waiting).against("async"),
        Scenario::traffic("queued-call", "`sync`, and it queues a call", calling).against("async"),
        Scenario::new("poll-status", "`GET /_items/ID`, over 500 items", |bench| poll(bench, "")).against("sync"),
        Scenario::new("poll-result", "`GET /_items/ID/result`", |bench| poll(bench, "/result")).against("sync"),
    ]
}

fn direct(bench: &Bench) -> Flow {
    let mut stage = Traffic::mode("sync").stage(bench);
    stage.address = stage.sink.address;
    Flow { daemon: None, peak_memory: None, ..stage.flow() }
}

fn accept(bench: &Bench) -> Flow {
    let stage = Traffic::mode("async").undelivered().stage(bench);
    stage.daemon.ask("queues pause service");
    let warm_up = stage.send(&stage.traffic, 1000);
    let flow = stage.flow_while(|| std::thread::sleep(bench.span));
    until_equal(|| stage.daemon.queue("service").scheduled, warm_up.items + flow.items);
    flow
}

fn poll(bench: &Bench, suffix: &str) -> Flow {
    let mut stage = Traffic::mode("async").stage(bench);
    stage.send(&stage.traffic, 500);
    let ask = |id| Request::new(format!("GET /_items/{id}{suffix}")).json("");
    let requests = stage.daemon.items().into_iter().map(|item| ask(item.id)).collect();
    stage.traffic = Traffic { requests, ..Traffic::mode("sync").undelivered() };
    stage.flow()
}
