//! Idempotency keys.

use raincheck_tests::prelude::*;

fn keyed(daemon: &Daemon, path: &str) -> Request {
    daemon.request("POST", path).header("idempotency-key", "once").json(json!({ "sum": 5 }))
}

#[test]
fn repeats_at_once_or_after_a_restart_get_the_same_receipt() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let ids = in_parallel(32, 32, |_| keyed(&daemon, "/loans/1").send().receipt());
    daemon.succeeded(&ids[0]);
    daemon.restart();
    let again = keyed(&daemon, "/loans/1").send().receipt();
    assert!(ids.iter().all(|id| *id == again));
    assert_eq!(backend.count(), 1);
}

#[test]
fn a_repeat_in_a_waiting_mode_gets_the_first_requests_result() {
    let backend = Backend::start();
    backend.always(Reply::new(201).with_json(json!({ "loan": 9 })));
    let gate = backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error"));
    let first = keyed(&daemon, "/loans/1").spawn();
    backend.wait_for(1);
    let during = keyed(&daemon, "/loans/1").spawn();
    stays(millis(200), "the repeat waits", || !during.is_finished());
    gate.open();
    for reply in [first.join().unwrap(), during.join().unwrap(), keyed(&daemon, "/loans/1").send()] {
        assert_eq!((reply.status, reply.json()), (201, json!({ "loan": 9 })));
    }
    assert_eq!(backend.count(), 1);
}

#[test]
fn a_repeat_of_a_request_that_was_queued_gets_its_receipt() {
    let backend = Backend::start();
    backend.always(423);
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error").processor("backoff = { first = '1h' }"));
    assert_eq!(keyed(&daemon, "/loans/1").send().receipt(), keyed(&daemon, "/loans/1").send().receipt());
    assert_eq!(backend.count(), 1);
}

#[test]
fn a_key_reused_for_another_request_is_refused() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async").service("rest = 'ANY /loans/{number}'"));
    keyed(&daemon, "/loans/1").send().receipt();
    keyed(&daemon, "/loans/2").send().problem(422);
    keyed(&daemon, "/loans/1?now").send().problem(422);
    keyed(&daemon, "/loans/1").json(json!({ "sum": 6 })).send().problem(422);
    daemon.request("PUT", "/loans/1").header("idempotency-key", "once").json(json!({ "sum": 5 })).send().problem(422);
    assert_eq!(daemon.items().len(), 1);
}

#[test]
fn a_key_belongs_to_one_service_and_one_caller() {
    let backend = Backend::start();
    let other =
        "[service.card]\npackage = 'loans'\nrest = 'POST /cards'\nmode = 'async'\nsteps = [{ forward = 'core' }]";
    let daemon = Daemon::start(Front::new(&backend, "async").and(other));
    for _ in 0..2 {
        for (path, user) in [("/loans/1", "ann"), ("/loans/1", "bob"), ("/cards", "ann")] {
            keyed(&daemon, path).basic(user, "secret").send().receipt();
        }
    }
    assert_eq!(daemon.items().len(), 3);
}

#[test]
fn a_key_from_an_expression_ignores_the_rest_of_the_request() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async").service("idempotency_key = 'request.data.event'"));
    let ids = [(1, 1), (1, 2), (2, 1)]
        .map(|(event, sent)| daemon.submit("/loans/1", json!({ "event": event, "sent": sent })));
    assert!(ids[0] == ids[1] && ids[0] != ids[2]);
}

#[test]
fn a_key_is_freed_by_a_failure_that_the_caller_saw_and_by_the_end_of_its_item() {
    let backend = Backend::start();
    backend.script([404, 200, 201]);
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error"));
    assert_eq!([(); 3].map(|()| keyed(&daemon, "/loans/1").send().status), [404, 200, 200]);
    assert_eq!(daemon.ask("items delete --status succeeded --yes")["done"], 1);
    assert_eq!(keyed(&daemon, "/loans/1").send().status, 201);
}

#[test]
fn a_service_that_cannot_queue_leaves_the_key_to_the_backend() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "sync"));
    assert_eq!([(); 2].map(|()| keyed(&daemon, "/loans/1").send().status), [200, 200]);
    assert_eq!(backend.calls().iter().map(|call| call.header("idempotency-key")).collect::<Vec<_>>(), ["once"; 2]);
}

fn keys(backend: &Backend, path: &str) -> std::collections::BTreeSet<String> {
    backend
        .calls()
        .iter()
        .filter(|call| call.path == path)
        .map(|call| call.header("idempotency-key").to_owned())
        .collect()
}

#[test]
fn callers_who_differ_in_any_steady_header_share_no_reply() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error"));
    for header in ["cookie", "x-api-key", "x-tenant", "host"] {
        let (before, send) = (backend.count(), |who: &str, nth: u8| {
            let request = keyed(&daemon, "/loans/1").header(header, who).header("x-request-id", nth.to_string());
            assert_eq!(request.header("x-retry-count", nth.to_string()).send().status, 200);
        });
        (0..3).for_each(|nth| ["ann", "bob"].into_iter().for_each(|who| send(who, nth)));
        assert_eq!(backend.count() - before, 2, "{header}");
    }
    assert_eq!(keys(&backend, "/loans/1"), ["once".to_owned()].into());
}

#[test]
fn a_resend_reaches_each_step_under_the_same_key_whatever_became_of_the_first() {
    for mode in ["sync", "queue-on-error"] {
        let backend = Backend::start();
        backend.answer(|call| if call.header("x-fail") == "yes" { 409 } else { 200 });
        let steps = "{ call = 'core', path = '/charge' }, { call = 'core', path = '/tell', mode = 'queue' }, { forward = 'core' }";
        let front = Front::new(&backend, mode).steps(steps).connector("auth = { type = 'bearer', token = 'ours' }");
        let daemon = Daemon::start(front.processor("keep_succeeded = false"));
        for (token, fail, status) in [("old", "yes", 409), ("new", "no", 200), ("new", "no", 200)] {
            assert_eq!(
                keyed(&daemon, "/loans/1").header("authorization", token).header("x-fail", fail).send().status,
                status
            );
        }
        backend.wait_for(8);
        let all: Vec<_> = ["/charge", "/tell", "/loans/1"].into_iter().flat_map(|path| keys(&backend, path)).collect();
        assert!(all.len() == 3 && all[0] != all[1] && all[1] != all[2] && !all.contains(&"once".into()), "{all:?}");
    }
}

#[test]
fn checked_callers_and_sessions_do_not_share_a_key_at_the_backend() {
    let backend = Backend::start();
    let people = [operator("ann", "a", "g"), operator("bob", "b", "g")].concat();
    let daemon = Daemon::start(Front::new(&backend, "sync").package("auth = 'basic'").and(people));
    for (user, password) in [("ann", "a"), ("bob", "b"), ("ann", "a")] {
        keyed(&daemon, "/loans/1").basic(user, password).send();
    }
    assert_eq!((backend.count(), keys(&backend, "/loans/1").len()), (3, 2));

    let steps = "{ set = { seen = 'true' } }, { forward = 'core' }";
    daemon.reload(Front::new(&backend, "queue-on-error").package("stateful = true").steps(steps));
    for _ in 0..2 {
        let started = daemon.loan().send();
        let cookie = started.header("set-cookie").split(';').next().unwrap();
        (0..2).for_each(|_| assert_eq!(keyed(&daemon, "/loans/2").header("cookie", cookie).send().status, 200));
    }
    assert_eq!((backend.count(), keys(&backend, "/loans/2").len()), (7, 2));
}

#[test]
fn a_key_from_an_expression_belongs_to_its_credentials() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async").service("idempotency_key = 'request.data.sum'"));
    let ids =
        ["a", "b", "a"].map(|key| daemon.loan().json(json!({ "sum": 5 })).header("x-api-key", key).send().receipt());
    assert!(ids[0] != ids[1] && ids[0] == ids[2]);
}

#[test]
fn an_item_keeps_its_key_through_a_reload_and_gets_a_new_one_from_an_edit() {
    let backend = Backend::start();
    backend.always(422);
    let front = Front::new(&backend, "async");
    let daemon = Daemon::start(&front);
    let id = daemon.broken(&keyed(&daemon, "/loans/1").send().receipt()).id;
    daemon.reload(front.connector("auth = { type = 'bearer', token = 'ours' }"));
    daemon.ask(["items", "requeue", &id]);
    assert_eq!(backend.wait_for(2)[1].header("idempotency-key"), "once");
    daemon.broken(&id);
    daemon.command_with(["items", "edit", &id, "--body", "-"], "{}").ok();
    daemon.ask(["items", "requeue", &id]);
    assert!(!["", "once"].contains(&backend.wait_for(3)[2].header("idempotency-key")));
}

#[test]
fn callers_that_only_the_backend_checks_are_told_apart_by_the_names_that_they_give() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error").steps("{ call = 'core', path = '/charge' }"));
    // The claims are {"sub":"ann"} and {"sub":"bob"}.
    for token in ["a.eyJzdWIiOiJhbm4ifQ.old", "a.eyJzdWIiOiJhbm4ifQ.new", "a.eyJzdWIiOiJib2IifQ.old"] {
        keyed(&daemon, "/loans/1").header("authorization", format!("Bearer {token}")).send();
    }
    for (user, password) in [("cy", "old"), ("cy", "new"), ("di", "old")] {
        keyed(&daemon, "/loans/1").basic(user, password).send();
    }
    assert_eq!((backend.count(), keys(&backend, "/charge").len()), (6, 4));

    for (signer, nth) in [("ann", 1), ("ann", 2), ("bob", 3)] {
        keyed(&daemon, "/loans/1").header("signature", format!("keyId=\"{signer}\",signature=\"{nth}\"")).send();
    }
    assert_eq!(backend.count(), 8);
}
