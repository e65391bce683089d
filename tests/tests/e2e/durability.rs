//! What survives a SIGKILL.

use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use nix::sys::signal::kill;
use nix::unistd::Pid;
use raincheck_tests::prelude::*;

#[test]
fn attempts_that_a_kill_interrupts_run_again_and_are_recorded_as_unknown() {
    let backend = Backend::start();
    let gate = backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "async").processor("backoff = { first = '1h', max = '1h' }"));
    let ids = in_parallel(20, 4, |_| daemon.submit("/loans/1", json!({})));
    backend.wait_for(20);
    daemon.restart();
    backend.wait_for(40);
    gate.open();
    for id in ids {
        assert_eq!(daemon.succeeded(&id).attempts, 2);
        assert_eq!(daemon.verdicts(&id), [Verdict::Unknown, Verdict::Success]);
    }
}

#[test]
fn a_first_try_that_must_not_be_repeated_is_parked_by_a_kill() {
    let backend = Backend::start();
    backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error").processor("on_unknown = 'break'"));
    let mut caller = daemon.raw();
    caller.send("POST /loans/1 HTTP/1.1\r\nHost: front.test\r\nContent-Length: 0\r\n\r\n");
    let call = &backend.wait_for(1)[0];
    daemon.restart();
    assert_eq!(daemon.broken(call.header("raincheck-item")).reason, Some(Reason::Unknown));
    assert_eq!(backend.count(), 1);
}

#[test]
fn an_item_that_is_always_interrupted_runs_out_of_attempts() {
    let backend = Backend::start();
    backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "async").processor("max_attempts = 2"));
    let id = daemon.submit("/loans/1", json!({}));
    for attempt in 1..=2 {
        backend.wait_for(attempt);
        daemon.restart();
    }
    assert_eq!(daemon.broken(&id).attempts, 2);
}

#[test]
fn stops_pauses_and_limits_outlive_a_kill_and_so_does_the_backlog() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    daemon.ask("agents stop process-service-queue");
    daemon.ask("queues pause connect");
    daemon.ask("queues limit service --concurrency 7");
    in_parallel(300, 16, |number| daemon.submit(&format!("/loans/{number}"), json!({})));
    daemon.restart();

    let state =
        || (daemon.queue("service").scheduled, daemon.queue("service").concurrency, daemon.queue("connect").paused);
    until_equal(state, (300, 7, true));
    assert_eq!(
        (daemon.warning(WarningCode::AgentStopped).target.as_str(), backend.count()),
        ("agent process-service-queue", 0)
    );
    daemon.ask("agents start process-service-queue");
    assert!(daemon.settled().iter().all(|item| item.status == Status::Succeeded));
    assert_eq!(backend.count(), 300);
}

#[test]
fn the_store_is_for_its_owner_alone() {
    let backend = Backend::start();
    let daemon = Daemon::new(Front::new(&backend, "async")).on_sqlite().started();
    daemon.submit("/loans/1", json!({}));
    for name in ["raincheck.db", "raincheck.db-wal", "raincheck.db-shm"] {
        assert_eq!(daemon.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
}

#[test]
fn a_suspect_begins_only_when_the_end_of_the_one_before_is_stored() {
    let backend = Backend::start();
    let gate = backend.hold();
    let daemon = Daemon::new(Front::new(&backend, "async").processor("max_attempts = 20")).on_sqlite().started();
    let ids = in_parallel(6, 1, |turn| daemon.submit(&format!("/loans/{turn}"), json!({})));
    backend.wait_for(6);
    daemon.restart();
    backend.wait_for(12);
    // The first suspect succeeds, and the second crashes the daemon as soon as it runs.
    let (answered, pid) = (AtomicUsize::new(0), Arc::new(OnceLock::new()));
    let victim = pid.clone();
    backend.answer(move |_| {
        if answered.fetch_add(1, Relaxed) == 1 {
            kill(*victim.wait(), Signal::SIGKILL).unwrap();
        }
        200
    });
    daemon.restart();
    pid.set(Pid::from_raw(daemon.pid().cast_signed())).unwrap();
    until("the crash", || daemon.exit_status().is_some());
    daemon.launch();
    daemon.wait_until_ready();
    ids.iter().for_each(|id| drop(daemon.succeeded(id)));
    assert_eq!(ids.iter().filter(|id| daemon.item(id).attempts > 3).count(), 1);
    gate.open();
}

#[test]
fn only_the_item_that_keeps_crashing_the_daemon_breaks() {
    let backend = Backend::start();
    let gate = backend.hold();
    let daemon = Daemon::new(Front::new(&backend, "async").processor("max_attempts = 20")).on_sqlite().started();
    let guilty = daemon.submit("/loans/guilty", json!({}));
    let innocent = in_parallel(10, 1, |turn| daemon.submit(&format!("/loans/{turn}"), json!({})));
    for crash in 1..=2 {
        backend.wait_for(11 * crash);
        daemon.restart();
    }
    daemon.warning(WarningCode::RepeatedCrashes);
    backend.wait_for(23);
    stays(millis(500), "one suspect runs at a time", || backend.count() == 23);

    // From now on only the guilty item hangs, and other work goes on beside it.
    let (hang, calls) = (Gate::default(), || backend.paths().iter().filter(|path| *path == "/loans/guilty").count());
    let hangs = hang.clone();
    backend.answer(move |call| {
        if call.path == "/loans/guilty" {
            hangs.wait();
        }
        200
    });
    daemon.succeeded(&daemon.submit("/loans/new", json!({})));
    while daemon.item(&guilty).status != Status::Broken {
        let before = calls();
        daemon.restart();
        until("the guilty item to run or break", || calls() > before || daemon.item(&guilty).status == Status::Broken);
    }
    assert!(calls() == 5 && daemon.item(&guilty).error.unwrap().contains("crashed or hung"), "{}", calls());
    innocent.iter().for_each(|id| assert!(daemon.succeeded(id).attempts <= 4));
    [gate, hang].iter().for_each(Gate::open);
}
