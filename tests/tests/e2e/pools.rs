//! Requestor pools and sessions.

use raincheck_common::overview::PoolKind::{self, Batch, Service};
use raincheck_tests::prelude::*;

fn counts(daemon: &Daemon, kind: PoolKind) -> [u64; 3] {
    let pool = daemon.pool(kind);
    [pool.active, pool.idle, pool.waiting]
}

#[test]
fn callers_are_served_in_order_and_a_reload_makes_room_for_them() {
    let backend = Backend::start();
    let gate = backend.hold();
    let front = |most| {
        Front::new(&backend, "sync").package(&format!("pool = {{ max_active = {most}, max_idle = 2, max_wait = -1 }}"))
    };
    let daemon = Daemon::start(front(1));
    let callers = [0, 1, 2, 3].map(|turn| {
        let caller = daemon.request("POST", &format!("/loans/{turn}")).spawn();
        until_equal(|| counts(&daemon, Service), [1, 0, turn]);
        caller
    });
    for most in [2, 3, -1] {
        let before = backend.count();
        daemon.reload(front(most));
        backend.wait_for(before + 1);
    }
    assert_eq!(backend.paths(), ["/loans/0", "/loans/1", "/loans/2", "/loans/3"]);
    gate.open();
    assert_eq!(callers.map(|caller| caller.join().unwrap().status), [200; 4]);
    until_equal(|| counts(&daemon, Service), [0, 2, 0]);
    let pool = daemon.pool(Service);
    assert!(pool.created == 4 && pool.max_active.is_none() && pool.longest_wait_ms > 0, "{pool:?}");
}

#[test]
fn a_backlog_takes_no_requestor_from_a_waiting_caller() {
    let backend = Backend::start();
    let gate = backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error").package("pool = { max_active = 1 }"));
    for _ in 0..3 {
        daemon.loan().header("prefer", "respond-async").send().receipt();
    }
    backend.wait_for(1);
    backend.always(200);
    assert_eq!(daemon.loan().send().status, 200);
    assert_eq!(backend.count(), 2);
    gate.open();
    assert!(daemon.settled().iter().all(|item| item.status == Status::Succeeded && item.attempts == 1));
    until_equal(|| counts(&daemon, Batch), [0, 1, 0]);
}

#[test]
fn clearing_lets_a_busy_requestor_finish_and_stopping_does_not() {
    let backend = Backend::start();
    let gate = backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "sync"));
    let caller = daemon.loan().spawn();
    backend.wait_for(1);
    daemon.ask("pools clear loans");
    gate.open();
    assert_eq!(caller.join().unwrap().status, 200);
    until_equal(|| daemon.rows("requestors list").len(), 0);

    backend.hold();
    let caller = daemon.loan().spawn();
    let call = backend.wait_for(2).remove(1);
    let busy = daemon.rows("requestors list").remove(0);
    let doing = ["state", "service", "step", "item"].map(|key| busy[key].as_str().unwrap());
    assert_eq!(doing, ["active", "loan", "forward core", call.header("raincheck-item")]);
    let stop = ["requestors", "stop", busy["id"].as_str().unwrap()];
    daemon.ask(stop);
    assert!(caller.join().unwrap().problem(502).contains("stopped"));
    assert_eq!(daemon.command(stop).code, 1);
}

/// Counts a session's requests, and tells the backend the count.
fn counting(backend: &Backend, mode: &str) -> Front {
    let count = "{ set = { seen = 'clipboard.?seen.orValue(0) + 1' } }";
    let tell = "{ forward = 'core', headers = { x-seen = '{{ clipboard.seen }}' } }";
    Front::new(backend, mode).package("stateful = true").steps(&format!("{count}, {tell}"))
}

fn seen(backend: &Backend) -> Vec<u32> {
    backend.calls().iter().map(|call| call.header("x-seen").parse().unwrap()).collect()
}

fn cookie(reply: &Reply) -> String {
    reply.header("set-cookie").split(';').next().unwrap().to_owned()
}

#[test]
fn a_sessions_requests_run_one_at_a_time_and_outlast_a_reload() {
    let backend = Backend::start();
    let daemon = Daemon::start(counting(&backend, "sync"));
    let first = daemon.loan().header("cookie", format!("raincheck-loans={}", "0".repeat(32))).send();
    assert!(first.header("set-cookie").contains("HttpOnly") && !cookie(&first).ends_with("00000000"));
    daemon.reload(counting(&backend, "sync"));
    in_parallel(40, 8, |_| daemon.loan().header("cookie", format!("theme=dark; {}", cookie(&first))).send());
    assert_eq!(seen(&backend), Vec::from_iter(1..=41));
    assert_eq!(backend.calls()[1].header("cookie"), "theme=dark");
}

#[test]
fn another_callers_cookie_fails() {
    let backend = Backend::start();
    let daemon = Daemon::start(counting(&backend, "sync").package("auth = 'passthrough'"));
    let cookie = cookie(&daemon.loan().basic("ann", "a").send());
    daemon.loan().basic("bob", "b").header("cookie", &cookie).send().problem(403);
    daemon.loan().basic("ann", "a").header("cookie", &cookie).send();
    assert_eq!(seen(&backend), [1, 2]);
    until_equal(|| daemon.pool(Service).refused, 1);
}

#[test]
fn a_queued_request_takes_a_copy_of_the_clipboard() {
    let backend = Backend::start();
    let daemon = Daemon::start(counting(&backend, "queue-on-error"));
    let again = daemon.loan().header("cookie", cookie(&daemon.loan().send()));
    daemon.succeeded(&again.clone().header("prefer", "respond-async").send().receipt());
    again.send();
    assert_eq!(seen(&backend), [1, 2, 2]);
}

#[test]
fn sessions_are_limited_in_number_size_and_time() {
    let backend = Backend::start();
    let front = counting(&backend, "sync").package("max_sessions = 2");
    let daemon = Daemon::start(&front);
    let [first, _] = [(); 2].map(|()| cookie(&daemon.loan().send()));
    assert!(daemon.loan().send().problem(503).contains("too many sessions"));
    until_equal(|| daemon.pool(Service).sessions, 2);
    daemon.reload(front.clone().package("max_session_size = '4B'"));
    assert!(daemon.loan().header("cookie", &first).send().problem(507).contains("max_session_size"));
    daemon.reload(front.package("session_timeout = '100ms'"));
    until_equal(|| daemon.pool(Service).sessions, 0);
    assert_ne!(cookie(&daemon.loan().header("cookie", &first).send()), first);
    assert_eq!(seen(&backend), [1, 1, 2, 1]);
}
