//! Large bodies, large configurations, and backends that are slow or failing.

use raincheck_tests::millis;

use crate::request::{Request, order};
use crate::scenario::Scenario;
use crate::sink::Manner;
use crate::traffic::Traffic;

const WIDE_OPEN: &str = "queue.service.concurrency = 2000\npackage.shop.pool.max_active = 2000";

const QUICK_RETRIES: &str = "
    service.order.processor = 'quick'
    processor.quick = { max_attempts = 100, backoff = { first = '5ms', factor = 1 } }
";

pub fn all() -> Vec<Scenario> {
    let sized = |mode, bytes| Traffic::mode(mode).sending(Request::order().json(order(bytes)));
    let slow = |mode| Traffic::mode(mode).rules(WIDE_OPEN).backend(Manner { delay: millis(100), ..Manner::default() });
    // Held for their results, or the callers would heap up a backlog that outlasts the load.
    let held = slow("async").sending(Request::order().header("prefer", "wait=30")).expecting(&[200]);
    let failing = Traffic::mode("async").rules(QUICK_RETRIES).backend(Manner { fails_half: true, ..Manner::default() });
    let unsteady = failing.clone().service("mode = 'queue-on-error'").expecting(&[200, 202]);
    vec![
        Scenario::traffic("16-kib", "`async`, 16 KiB bodies", sized("async", 16 << 10)).against("async"),
        Scenario::traffic("1-mib", "`async`, 1 MiB from 16 callers", sized("async", 1 << 20).callers(16))
            .against("async"),
        Scenario::traffic("1-mib-sync", "The same in `sync`", sized("sync", 1 << 20).callers(16))
            .against("sync")
            .unstored(),
        Scenario::traffic("slow-sync", "2,000 calls of 100 ms: 20,000/s at best", slow("sync").callers(2000))
            .against("sync")
            .unstored(),
        Scenario::traffic("slow-async", "The same, queued", held.callers(2000)).against("prefer-wait"),
        Scenario::traffic("half-fail", "`async`; every second call gets 503", failing).against("async"),
        Scenario::traffic("half-fail-wait", "The same in `queue-on-error`", unsteady).against("async"),
        Scenario::traffic("wide", "1,000 services on 100 queues", wide()).against("async"),
    ]
}

pub fn wide() -> Traffic {
    thousand_services(100)
}

pub fn thousand_services(queues: u32) -> Traffic {
    let processor = |number| format!("processor.p{number}.queues = [{{ name = 'q{number}' }}]\n");
    let service = |number| {
        let route = format!("rest = 'POST /s{number:03}/{{number}}', processor = 'p{}'", number % queues);
        format!(
            "service.s{number} = {{ package = 'shop', mode = 'async', {route}, steps = [{{ forward = 'core' }}] }}\n"
        )
    };
    let rules: String = (0..queues).map(processor).chain((0..1000).map(service)).collect();
    Traffic::mode("async").rules(&rules).sending(Request::new("POST /s###/#########"))
}
