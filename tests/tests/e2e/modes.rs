//! What a caller gets in each mode.

use raincheck_tests::prelude::*;

#[test]
fn sync_hands_back_any_result() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "sync"));
    for status in [200, 302, 404, 423, 503] {
        backend.always(Reply::new(status).with_body("text/plain", "as it is"));
        let reply = daemon.post("/loans/1", json!({}));
        assert_eq!((reply.status, reply.text().as_str()), (status, "as it is"));
    }
    assert!(daemon.items().is_empty());
}

#[test]
fn sync_with_no_result_is_a_gateway_error() {
    let backend = Backend::start();
    backend.always(Answer::HangUp);
    let daemon = Daemon::start(Front::new(&backend, "sync"));
    daemon.post("/loans/1", json!({})).problem(502);
    backend.hold();
    daemon.reload(Front::new(&backend, "sync").connector("timeout = '100ms'"));
    daemon.post("/loans/1", json!({})).problem(504);
}

#[test]
fn sync_is_queued_only_by_its_condition() {
    let backend = Backend::start();
    backend.script::<Answer>([503.into(), json!({ "state": "busy" }).into(), json!({ "state": "done" }).into()]);
    let daemon = Daemon::start(Front::new(&backend, "sync").service(r#"queue_when = "result.data.state == 'busy'""#));
    assert_eq!(daemon.post("/loans/1", json!({})).status, 503);
    assert_eq!(daemon.succeeded(&daemon.submit("/loans/1", json!({}))).attempts, 2);
}

#[test]
fn queue_on_error_counts_the_first_try_as_attempt_one() {
    let backend = Backend::start();
    backend.script([423, 503, 200]);
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error"));
    let id = daemon.submit("/loans/1", json!({ "rate": 4 }));
    daemon.succeeded(&id);
    assert_eq!(daemon.verdicts(&id), [Verdict::Retry, Verdict::Retry, Verdict::Success]);

    let calls = backend.calls();
    assert_eq!(calls.iter().map(|call| call.header("raincheck-attempt")).collect::<Vec<_>>(), ["1", "2", "3"]);
    for call in &calls {
        assert_eq!((call.header("raincheck-item"), call.json()), (id.as_str(), json!({ "rate": 4 })));
        assert_eq!(call.headers["idempotency-key"], calls[0].headers["idempotency-key"]);
    }
}

#[test]
fn queue_on_error_hands_a_rejection_to_the_caller() {
    let backend = Backend::start();
    backend.always(Reply::new(422).with_json(json!({ "wrong": "rate" })));
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error"));
    let reply = daemon.post("/loans/1", json!({}));
    assert_eq!((reply.status, reply.json()), (422, json!({ "wrong": "rate" })));
    assert!(daemon.items().is_empty());
}

#[test]
fn queue_on_error_makes_no_try_while_its_queue_is_paused() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error"));
    daemon.ask("queues pause service");
    let id = daemon.submit("/loans/1", json!({}));
    assert_eq!((daemon.item(&id).attempts, backend.count()), (0, 0));
    daemon.ask("queues resume service");
    assert_eq!(daemon.succeeded(&id).attempts, 1);
}

#[test]
fn async_answers_before_the_backend_does() {
    let backend = Backend::start();
    let gate = backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let id = daemon.submit("/loans/1", json!({}));
    backend.wait_for(1);
    assert_eq!(daemon.item(&id).status, Status::Running);
    gate.open();
    daemon.succeeded(&id);
}

#[test]
fn async_when_is_tested_on_the_request_and_a_missing_field_is_false() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "sync").service("async_when = 'request.data.amount > 100'"));
    let bodies = [json!({ "amount": 101 }), json!({ "amount": 100.5 }), json!({ "amount": 100 }), json!({})];
    assert_eq!(bodies.map(|body| daemon.post("/loans/1", body).status), [202, 202, 200, 200]);
}

#[test]
fn respond_async_is_obeyed_only_by_a_service_that_can_queue() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "sync"));
    let request = daemon.request("POST", "/loans/1").header("prefer", "return=minimal, Respond-Async");
    assert_eq!(request.send().status, 200);
    daemon.reload(Front::new(&backend, "queue-on-error"));
    daemon.succeeded(&request.send().receipt());
    assert_eq!(backend.calls()[1].header("prefer"), "return=minimal");
}

#[test]
fn one_way_replies_have_no_body() {
    let backend = Backend::start();
    backend.script([200, 404, 423, 200]);
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error").service("one_way = true"));
    let replies = [(); 3].map(|()| daemon.post("/loans/1", json!({})));
    assert_eq!(replies.map(|reply| (reply.status, reply.body.len())), [(202, 0), (404, 0), (202, 0)]);
    assert_eq!(daemon.settled().len(), 1);
}

#[test]
fn a_caller_that_hangs_up_cancels_nothing() {
    let backend = Backend::start();
    backend.script([423, 200]);
    let gate = backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error"));
    let mut caller = daemon.raw();
    caller.send("POST /loans/1 HTTP/1.1\r\nHost: front.test\r\nContent-Length: 0\r\n\r\n");
    backend.wait_for(1);
    drop(caller);
    assert!(daemon.is_ready());
    gate.open();
    assert_eq!(daemon.succeeded(backend.wait_for(2)[0].header("raincheck-item")).attempts, 2);
}

#[test]
fn with_no_requestor_in_time_sync_is_refused_and_queue_on_error_is_queued() {
    let backend = Backend::start();
    let gate = backend.hold();
    let front = Front::new(&backend, "sync").package("pool = { max_active = 1, max_wait = '50ms' }");
    let queuing = "[service.late]\npackage = 'loans'\nrest = 'POST /late'\nmode = 'queue-on-error'";
    let daemon = Daemon::start(front.and(queuing).and("steps = [{ forward = 'core' }]"));
    let first = daemon.request("POST", "/loans/1").spawn();
    backend.wait_for(1);

    daemon.post("/loans/2", json!({})).problem(503);
    let id = daemon.submit("/late", json!({}));
    backend.wait_for(2);
    let pools = || {
        let rows = daemon.rows("pools list").into_iter();
        let mut rows: Vec<_> =
            rows.map(|row| format!("{} {} {}", row["kind"], row["active"], row["timeouts"])).collect();
        rows.sort();
        rows
    };
    until_equal(pools, [r#""batch" 1 0"#, r#""service" 1 2"#]);
    gate.open();
    assert_eq!((first.join().unwrap().status, daemon.succeeded(&id).attempts), (200, 1));
}
