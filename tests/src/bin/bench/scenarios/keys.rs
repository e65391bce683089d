//! Ordering and idempotency keys.

use raincheck_tests::prelude::*;

use crate::outcome::{Figure, Outcome};
use crate::request::Request;
use crate::scenario::{Bench, Scenario};
use crate::traffic::Traffic;

pub fn all() -> Vec<Scenario> {
    let keyed = |mode| Traffic::mode(mode).sending(Request::order().header("idempotency-key", "key-#########"));
    vec![
        Scenario::traffic("ordered", "An ordering key with 10,000 values", ordered()).against("async"),
        Scenario::traffic("idempotent", "A new idempotency key each time", keyed("async")).against("async"),
        Scenario::traffic("idempotent-wait", "The same in `queue-on-error`", keyed("queue-on-error")).against("async"),
        Scenario::new("blocked", "`ordered`, with 100,000 blocked on another key", blocked).against("ordered"),
    ]
}

fn ordered() -> Traffic {
    Traffic::mode("async").service("order_by = 'request.data.customer'")
}

fn blocked(bench: &Bench) -> Outcome {
    let stage = ordered().service("rest = 'POST /{kind}/{number}'").stage(bench);
    let stuck = ordered().sending(Request::new("POST /refused/one").json(r#"{"customer":"stuck"}"#)).undelivered();
    let count = 100_000 / bench.shrink;
    let filling = stage.send(&stuck.callers(256), count + 1);
    let flow = stage.flow();
    until_equal(|| stage.daemon.queue("service").blocked, count);
    flow.with([Figure::new("Joining the blocked key", filling.per_second(), "items/s")])
}
