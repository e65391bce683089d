//! Verdicts, backoff, routing to queues, and retention.

use std::time::Duration;

use chrono::{TimeDelta, Utc};
use raincheck_tests::prelude::*;

/// A backend that answers `/loans/STATUS` with that status.
fn obliging() -> Backend {
    let backend = Backend::start();
    backend.answer(|call| Reply::new(call.path[7..].parse().unwrap()).with_body("application/json", &call.body));
    backend
}

const AN_HOUR_APART: &str = "backoff = { first = '1h', max = '10h' }";

#[test]
fn a_status_decides_the_verdict() {
    let backend = obliging();
    let daemon = Daemon::start(Front::new(&backend, "async").connector("success_status = [409]"));
    let table: [(&[u16], u32, Option<Reason>); 3] = [
        (&[200, 201, 204, 299, 409], 1, None),
        (&[408, 423, 425, 429, 500, 502, 503, 504], 3, Some(Reason::Exhausted)),
        (&[301, 304, 400, 401, 404, 422, 501, 505], 1, Some(Reason::Rejected)),
    ];
    for (statuses, attempts, reason) in table {
        for status in statuses {
            let id = daemon.submit(&format!("/loans/{status}"), json!({}));
            let item = daemon.ended(&id, if reason.is_some() { Status::Broken } else { Status::Succeeded });
            assert_eq!((item.attempts, item.reason), (attempts, reason), "{status}");
        }
    }
}

#[test]
fn conditions_of_the_service_and_the_connector_outrank_the_status() {
    let backend = obliging();
    let conditions =
        |who| format!("reject_when = 'result.data.{who}_rejects'\nqueue_when = 'result.data.{who}_queues'");
    let daemon = Daemon::start(Front::new(&backend, "async").service(&conditions("s")).connector(&conditions("c")));
    for (status, body, reason) in [
        (200, json!({ "s_queues": true }), Reason::Exhausted),
        (404, json!({ "c_queues": true }), Reason::Exhausted),
        (503, json!({ "s_rejects": true, "c_queues": true }), Reason::Rejected),
        (200, json!({ "c_rejects": true, "s_queues": true }), Reason::Rejected),
    ] {
        assert_eq!(daemon.broken(&daemon.submit(&format!("/loans/{status}"), body)).reason, Some(reason));
    }
}

#[test]
fn a_redirect_is_not_followed_and_the_error_says_where_it_led() {
    let backend = Backend::start();
    backend.always(Reply::new(302).with_header("location", format!("{}/sign-in", backend.url())));
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let error = daemon.broken(&daemon.submit("/loans/1", json!({}))).error.unwrap();
    assert!(error.contains("302") && error.contains("/sign-in"), "{error}");
    assert_eq!(backend.paths(), ["/loans/1"]);
}

#[test]
fn every_two_attempts_have_a_backoff_between_them() {
    let backend = obliging();
    let policy = "max_attempts = 50\nbackoff = { first = '10ms', factor = 2, max = '40ms' }";
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error").processor(policy));
    let id = daemon.submit("/loans/423", json!({}));
    (1..=50).for_each(|count| drop(backend.wait_for(count)));
    assert_eq!(daemon.broken(&id).attempts, 50);
    let least = [10, 20].into_iter().chain([40; 47]).map(|backoff| millis(backoff * 9 / 10 - 1));
    for (pair, least) in backend.calls().windows(2).zip(least) {
        assert!(pair[1].at - pair[0].at >= least, "{:?} is under {least:?}", pair[1].at - pair[0].at);
    }
}

#[test]
fn retry_after_lengthens_the_backoff_up_to_its_limit() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error").processor(AN_HOUR_APART));
    let date = (Utc::now() + TimeDelta::hours(5)).format("%a, %d %b %Y %T GMT").to_string();
    for (header, minutes) in
        [("1", 53..=67), ("soon", 53..=67), ("10800", 179..=199), (&date, 295..=331), ("999999999999", 539..=601)]
    {
        backend.always(Reply::new(429).with_header("retry-after", header));
        let item = daemon.retrying(&daemon.submit("/loans/1", json!({})), 1);
        let wait = item.next_attempt_at.unwrap() - item.created_at;
        assert!(minutes.contains(&wait.num_minutes()), "Retry-After: {header} gave {wait}");
    }
}

#[test]
fn items_that_fail_together_are_not_retried_together() {
    let backend = obliging();
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error").processor(AN_HOUR_APART));
    in_parallel(500, 16, |_| daemon.submit("/loans/503", json!({})));
    let mut each_minute = [0; 14];
    for item in daemon.items() {
        each_minute[usize::try_from((item.next_attempt_at.unwrap() - item.created_at).num_minutes() - 53).unwrap()] +=
            1;
    }
    assert!(each_minute[1..13].iter().all(|count| (10..100).contains(count)), "{each_minute:?}");
}

#[test]
fn an_item_that_keeps_failing_delays_no_other() {
    let backend = obliging();
    let front = Front::new(&backend, "async").processor(AN_HOUR_APART);
    let daemon = Daemon::start(front.and("[queue.service]\nconcurrency = 1"));
    let bad = daemon.submit("/loans/500", json!({}));
    for id in in_parallel(100, 4, |_| daemon.submit("/loans/200", json!({}))) {
        assert_eq!(daemon.succeeded(&id).attempts, 1);
    }
    assert_eq!(daemon.retrying(&bad, 1).attempts, 1);

    daemon.reload(Front::new(&backend, "async").and("[queue.service]\nconcurrency = 1"));
    daemon.ask(["items", "requeue", &bad]);
    assert_eq!(daemon.broken(&bad).reason, Some(Reason::Exhausted));
}

#[test]
fn an_unknown_outcome_is_retried_unless_the_processor_says_to_break() {
    let backend = Backend::start();
    backend.script([Answer::HangUp, 200.into(), Answer::HangUp]);
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let id = daemon.submit("/loans/1", json!({}));
    daemon.succeeded(&id);
    assert_eq!(daemon.verdicts(&id), [Verdict::Unknown, Verdict::Success]);

    daemon.reload(Front::new(&backend, "async").processor("on_unknown = 'break'"));
    let item = daemon.broken(&daemon.submit("/loans/2", json!({})));
    assert_eq!((item.attempts, item.reason), (1, Some(Reason::Unknown)));
}

#[test]
fn a_refused_connection_is_not_an_unknown_outcome() {
    let front = Front::to(&format!("http://127.0.0.1:{}", free_port()), "async");
    let daemon = Daemon::start(front.processor("on_unknown = 'break'"));
    let item = daemon.broken(&daemon.submit("/loans/1", json!({})));
    assert_eq!(daemon.verdicts(&item.id), [Verdict::Retry; 3]);
    assert!(item.error.unwrap().to_lowercase().contains("refused"));
}

#[test]
fn the_first_matching_rule_picks_the_queue() {
    let backend = Backend::start();
    let rules = "queues = [{ name = 'huge', when = 'request.data.sum > 99' }, \
                           { name = 'large', when = 'request.data.sum > 9' }, { name = 'small' }]";
    let daemon = Daemon::start(Front::new(&backend, "async").processor(rules));
    let bodies = [json!({ "sum": 100 }), json!({ "sum": 10 }), json!({ "sum": 1 }), json!({})];
    let queues = bodies.map(|body| daemon.succeeded(&daemon.submit("/loans/1", body)).queue);
    assert_eq!(queues, ["huge", "large", "small", "small"]);
}

#[test]
fn ended_items_are_kept_as_long_as_their_processor_says() {
    let backend = obliging();
    let daemon = Daemon::start(Front::new(&backend, "async").processor("keep_succeeded = '1s'"));
    let broken = daemon.submit("/loans/404", json!({}));
    daemon.broken(&broken);
    let succeeded = daemon.submit("/loans/200", json!({}));
    let left = || daemon.items().into_iter().map(|item| item.id).collect::<Vec<_>>();
    until_within(Duration::from_secs(90), "the pruning", || left() == [broken.as_str()]);
    daemon.get(&format!("/_items/{succeeded}")).problem(404);

    daemon.reload(Front::new(&backend, "async").processor("keep_succeeded = false\nkeep_broken = false"));
    daemon.submit("/loans/200", json!({}));
    daemon.submit("/loans/404", json!({}));
    backend.wait_for(4);
    until("both to go", || left().iter().all(|id| *id == broken));
}
