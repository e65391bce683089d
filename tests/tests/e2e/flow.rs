//! Concurrency, rates, depth and breakers.

use std::time::{Duration, Instant};

use raincheck_tests::prelude::*;

/// No more calls came than the rate allows since `start`, but for a small burst. A slow machine only helps.
#[track_caller]
pub fn assert_paced(calls: &[Call], start: Instant, interval: Duration) {
    for (count, call) in (0u32..).zip(calls) {
        let least = interval * count.saturating_sub(5);
        assert!(call.at - start >= least, "call {count} came after {:?}, before {least:?}", call.at - start);
    }
}

fn submit_many(daemon: &Daemon, count: usize) -> Vec<String> {
    in_parallel(count, 8, |number| daemon.submit(&format!("/loans/{number}"), json!({})))
}

/// A second service, `POST /cards`, with a connector of its own.
fn cards(backend: &Backend, keys: &str) -> String {
    format!(
        "[connector.cards]\nurl = '{}'\n[service.card]\npackage = 'loans'\nrest = 'POST /cards'\nmode = 'async'\n\
         steps = [{{ forward = 'cards' }}]\n{keys}",
        backend.url()
    )
}

#[test]
fn concurrency_bounds_what_runs_and_an_operator_can_change_it() {
    let backend = Backend::start();
    let gate = backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "async").and("[queue.service]\nconcurrency = 2"));
    submit_many(&daemon, 10);
    until_equal(|| (daemon.queue("service").running, backend.count()), (2, 2));
    daemon.ask("queues limit service --concurrency 5");
    until_equal(|| (daemon.queue("service").running, backend.count()), (5, 5));
    daemon.ask("queues limit service --reset");
    until_equal(|| daemon.queue("service").concurrency, 2);
    gate.open();
    daemon.settled();
}

#[test]
fn retries_obey_the_queues_rate() {
    let backend = Backend::start();
    backend.answer(|call| if call.header("raincheck-attempt") == "1" { 503 } else { 200 });
    let daemon = Daemon::start(Front::new(&backend, "async").and("[queue.service]\nrate = '40/s'"));
    let start = Instant::now();
    submit_many(&daemon, 40);
    assert!(daemon.settled().iter().all(|item| item.attempts == 2));
    assert_paced(&backend.calls(), start, millis(25));
}

#[test]
fn waiting_for_a_connectors_rate_spends_no_attempt() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async").connector("rate = '20/s'").processor("max_attempts = 1"));
    let start = Instant::now();
    submit_many(&daemon, 30);
    assert!(daemon.settled().iter().all(|item| (item.status, item.attempts) == (Status::Succeeded, 1)));
    assert_paced(&backend.calls(), start, millis(50));
}

#[test]
fn a_throttled_queue_holds_up_no_other_and_its_limit_can_be_lifted() {
    let (slow, fast) = (Backend::start(), Backend::start());
    let front = Front::new(&slow, "async").processor("queues = [{ name = 'gentle' }]");
    let daemon = Daemon::start(front.and(cards(&fast, "")));
    daemon.ask("queues limit gentle --rate 1/h");
    submit_many(&daemon, 50);
    daemon.succeeded(&daemon.submit("/cards", json!({})));
    assert!(slow.count() <= 1);
    daemon.ask("queues limit gentle --reset");
    daemon.settled();
}

#[test]
fn a_hanging_or_throttled_connector_holds_up_no_other_in_its_queue() {
    for limit in ["timeout = '10m'", "rate = '1/h'"] {
        let (stuck, well) = (Backend::start(), Backend::start());
        stuck.hold();
        let daemon = Daemon::start(Front::new(&stuck, "async").connector(limit).and(cards(&well, "")));
        submit_many(&daemon, 200);
        stuck.wait_for(1);
        for id in in_parallel(20, 4, |_| daemon.submit("/cards", json!({}))) {
            daemon.succeeded(&id);
        }
    }
}

#[test]
fn a_full_queue_refuses_until_it_has_room() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async").and("[queue.service]\nmax_depth = 5"));
    daemon.ask("queues pause service");
    let replies = in_parallel(20, 10, |_| daemon.post("/loans/1", json!({})));
    let refused: Vec<_> = replies.iter().filter(|reply| reply.status != 202).collect();
    assert_eq!(refused.len(), 15);
    assert!(refused[0].problem(503).contains("full") && refused[0].has("retry-after"), "{:?}", refused[0]);
    daemon.warning(WarningCode::QueueFull);
    daemon.ask("queues resume service");
    assert_eq!(daemon.settled().len(), 5);
    until("room", || daemon.post("/loans/1", json!({})).status == 202);
}

#[test]
fn an_open_breaker_queues_without_trying_and_spends_no_attempts() {
    let backend = Backend::start();
    backend.always(503);
    let front = Front::new(&backend, "queue-on-error").processor("backoff = { first = '1h', max = '1h' }");
    let daemon = Daemon::start(front.connector("breaker = { failures = 3, cooldown = '1h' }"));
    let ids = [(); 10].map(|()| daemon.submit("/loans/1", json!({})));
    assert_eq!(daemon.warning(WarningCode::BreakerOpen).target, "connector core");
    assert_eq!(ids.map(|id| daemon.detail(&id).history.len()), [1, 1, 1, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(backend.count(), 3);
}

#[test]
fn a_breaker_sends_one_probe_each_cooldown_and_closes_when_one_succeeds() {
    let backend = Backend::start();
    backend.always(503);
    let front = Front::new(&backend, "queue-on-error").processor("max_attempts = 1000");
    let daemon = Daemon::start(front.connector("breaker = { failures = 1, cooldown = '200ms' }"));
    let start = Instant::now();
    daemon.submit("/loans/1", json!({}));
    submit_many(&daemon, 30);
    assert_paced(&backend.wait_for(10), start, millis(200));
    backend.always(200);
    let attempts: u32 = daemon.settled().iter().map(|item| item.attempts).sum();
    assert_eq!(attempts as usize, backend.count());
    assert_eq!(daemon.post("/loans/1", json!({})).status, 200);
}

#[test]
fn a_paced_requeue_spreads_the_due_times_oldest_first() {
    let backend = Backend::start();
    backend.always(404);
    let daemon = Daemon::start(Front::new(&backend, "async"));
    submit_many(&daemon, 50);
    daemon.settled();
    daemon.ask("queues pause service");
    daemon.ask("items requeue --queue service --rate 1/m --yes");
    let due: Vec<_> = daemon.items().iter().map(|item| item.next_attempt_at.unwrap()).collect();
    assert!(due.windows(2).all(|pair| (59..=65).contains(&(pair[0] - pair[1]).num_seconds())), "{due:?}");
}

#[test]
fn a_backend_that_fails_every_call_is_warned_of_until_one_succeeds() {
    let backend = Backend::start();
    backend.always(503);
    let daemon = Daemon::start(Front::new(&backend, "sync").and("[warnings]\nfailing = '1ms'"));
    let codes_after_a_call = || {
        daemon.post("/loans/1", json!({}));
        daemon.overview().warnings.iter().map(|warning| warning.code).collect::<Vec<_>>()
    };
    until_equal(codes_after_a_call, [WarningCode::ConnectorFailing, WarningCode::ServiceFailing]);
    backend.always(200);
    until_equal(codes_after_a_call, []);
}

#[test]
fn failures_are_critical_unless_they_may_be_the_callers_own() {
    use raincheck_common::overview::Level::{Critical, Warning};
    let own_key = "auth = { type = 'bearer', token = 'expired' }";
    let not_ok = "queue_when = 'result.data.ok != true'";
    let checked = "auth = 'passthrough'";
    for (status, connector, package, expected) in [
        (401, own_key, "", &[("connector core", Critical), ("service loan", Critical)][..]),
        (200, not_ok, "", &[("connector core", Critical), ("service loan", Critical)]),
        (401, "", "", &[("connector core", Warning), ("service loan", Warning)]),
        (200, "", checked, &[("service loan", Warning)]),
    ] {
        let backend = Backend::start();
        backend.always(status);
        let front = Front::new(&backend, "queue-on-error").connector(connector).package(package);
        let daemon = Daemon::start(front.processor("backoff = { first = '1h' }").and("[warnings]\nfailing = '1ms'"));
        let warnings_after_a_call = || {
            daemon.post("/loans/1", json!({}));
            daemon.overview().warnings.into_iter().map(|warning| (warning.target, warning.level)).collect::<Vec<_>>()
        };
        until_equal(
            warnings_after_a_call,
            expected.iter().map(|(target, level)| (target.to_string(), *level)).collect::<Vec<_>>(),
        );
    }
}
