//! Reloading, draining and stopping.

use raincheck_tests::prelude::*;

#[test]
fn a_bad_reload_leaves_the_old_configuration_running() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "sync"));
    daemon.configure(Front::new(&backend, "async").service("one_wya = true"));
    daemon.command("reload").says(1, "one_way");
    daemon.signal(Signal::SIGHUP);
    daemon.logs("one_wya");
    assert_eq!(daemon.post("/loans/1", json!({})).status, 200);

    daemon.configure(Front::new(&backend, "async"));
    daemon.signal(Signal::SIGHUP);
    until_equal(|| daemon.post("/loans/1", json!({})).status, 202);
    until("the audit entry", || daemon.rows("audit").iter().any(|entry| entry["action"] == "reload"));
}

#[test]
fn a_reload_names_the_keys_that_need_a_restart() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "sync"));
    daemon.set(&format!("listen = '127.0.0.1:{}'", free_port()));
    daemon.configure(Front::new(&backend, "async"));
    daemon.command("reload").says(0, "listen");
    daemon.submit("/loans/1", json!({}));
}

#[test]
fn an_attempt_finishes_under_the_configuration_that_it_began_with() {
    let (old, new) = (Backend::start(), Backend::start());
    let gate = old.hold();
    let twice = "{ forward = 'core' }, { forward = 'core' }";
    let daemon = Daemon::start(Front::new(&old, "sync").steps(twice));
    let begun = daemon.request("POST", "/loans/1").spawn();
    old.wait_for(1);
    daemon.reload(Front::new(&new, "sync"));
    assert_eq!(daemon.post("/loans/2", json!({})).status, 200);
    gate.open();
    assert_eq!((begun.join().unwrap().status, old.count(), new.count()), (200, 2, 1));
}

#[test]
fn reloads_under_load_drop_no_request() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    in_parallel(1000, 8, |turn| {
        if turn % 50 == 0 {
            daemon.signal(Signal::SIGHUP);
        }
        daemon.submit("/loans/1", json!({}))
    });
    assert_eq!((daemon.settled().len(), backend.count()), (1000, 1000));
}

#[test]
fn items_of_a_service_that_is_gone_wait_for_it_with_a_warning() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    daemon.ask("queues pause service");
    let id = daemon.submit("/loans/1", json!({}));
    daemon.reload(Front::new(&backend, "async").to_string().replace("service.loan", "service.renamed"));
    daemon.ask("queues resume service");
    daemon.succeeded(&daemon.submit("/loans/2", json!({})));
    assert!(daemon.warning(WarningCode::UnknownTarget).text.contains("loan"));
    assert_eq!((daemon.command("status --check").code, daemon.item(&id).attempts), (1, 0));
    daemon.reload(Front::new(&backend, "async"));
    daemon.succeeded(&id);
}

#[test]
fn a_drain_stops_claiming_keeps_serving_and_returns_when_idle() {
    let backend = Backend::start();
    let gate = backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let running = daemon.submit("/loans/1", json!({}));
    backend.wait_for(1);
    let waiting = std::thread::scope(|scope| {
        let drain = scope.spawn(|| daemon.command("drain"));
        until_equal(|| daemon.get("/_ready").status, 503);
        let waiting = daemon.submit("/loans/2", json!({}));
        assert!(daemon.get("/_health").status == 200 && !drain.is_finished());
        gate.open();
        drain.join().unwrap().ok();
        waiting
    });
    assert_eq!((daemon.item(&running).status, daemon.item(&waiting).attempts), (Status::Succeeded, 0));
    daemon.ask("drain --undo");
    daemon.succeeded(&waiting);
    assert!(daemon.is_ready());
}

#[test]
fn sigterm_lets_attempts_and_waiting_callers_finish() {
    let backend = Backend::start();
    let gate = backend.hold();
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error"));
    let id = daemon.request("POST", "/loans/1").header("prefer", "respond-async").send().receipt();
    let caller = daemon.request("POST", "/loans/2").spawn();
    let _idle = daemon.raw();
    backend.wait_for(2);
    daemon.signal(Signal::SIGTERM);
    until("it to be unready", || !daemon.is_ready());
    stays(millis(300), "it runs", || daemon.exit_status().is_none());
    gate.open();
    assert_eq!((caller.join().unwrap().status, daemon.wait_for_exit().code()), (200, Some(0)));
    daemon.restart();
    assert_eq!(daemon.verdicts(&id), [Verdict::Success]);
}

#[test]
fn an_attempt_that_outlasts_the_grace_runs_again_at_the_next_start() {
    let backend = Backend::start();
    backend.hold();
    let front = Front::new(&backend, "async").connector("timeout = '10m'");
    let daemon = Daemon::new(front).setting("shutdown_grace = '200ms'").started();
    let id = daemon.submit("/loans/1", json!({}));
    backend.wait_for(1);
    daemon.stop();
    backend.always(200);
    daemon.restart();
    daemon.succeeded(&id);
    assert_eq!(daemon.verdicts(&id), [Verdict::Unknown, Verdict::Success]);
}

#[test]
fn a_node_left_drained_says_so() {
    let daemon = Daemon::start("");
    daemon.ask("drain");
    daemon.warning(WarningCode::NodeDrained);
    daemon.ask("drain --undo");
    until_equal(|| daemon.overview().warnings.len(), 0);
}
