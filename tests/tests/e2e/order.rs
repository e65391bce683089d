//! Ordering keys.

use raincheck_tests::prelude::*;

fn ordered(backend: &Backend, mode: &str) -> Front {
    Front::new(backend, mode).service("order_by = 'request.params.number'")
}

fn bodies(backend: &Backend) -> Value {
    backend.calls().iter().map(|call| call.json()).collect()
}

#[test]
fn items_behind_a_broken_one_run_one_at_a_time_once_it_is_requeued() {
    let backend = Backend::start();
    backend.script([404, 200]);
    let daemon = Daemon::start(ordered(&backend, "async"));
    let ids = [1, 2, 3, 4, 5].map(|turn| daemon.submit("/loans/7", json!(turn)));
    daemon.broken(&ids[0]);
    assert_eq!(daemon.item(&ids[1]).blocked_by.as_ref(), Some(&ids[0]));
    until_equal(|| daemon.queue("service").blocked, 4);
    daemon.warning(WarningCode::KeyBlocked);

    let gate = backend.hold();
    daemon.ask(["items", "requeue", &ids[4], &ids[2], &ids[0]]);
    backend.wait_for(2);
    stays(millis(200), "one runs", || backend.count() == 2);
    gate.open();
    daemon.settled();
    assert_eq!(bodies(&backend), json!([1, 1, 2, 3, 4, 5]));
}

#[test]
fn a_newer_update_waits_for_an_older_one_in_every_mode_and_other_keys_go_on() {
    for mode in ["sync", "queue-on-error"] {
        let backend = Backend::start();
        let gate = backend.hold();
        let daemon = Daemon::start(ordered(&backend, mode));
        let older = daemon.request("POST", "/loans/7").json(json!("older")).spawn();
        backend.wait_for(1);
        backend.always(200);
        let newer = daemon.submit("/loans/7", json!("newer"));
        assert_eq!(daemon.post("/loans/8", json!("other")).status, 200);
        gate.open();
        assert_eq!((older.join().unwrap().status, daemon.succeeded(&newer).attempts), (200, 1));
        assert_eq!(bodies(&backend), json!(["older", "other", "newer"]));
    }
}

#[test]
fn a_failure_that_the_caller_was_given_blocks_nothing() {
    let backend = Backend::start();
    backend.script([404, 200]);
    let daemon = Daemon::start(ordered(&backend, "queue-on-error"));
    assert_eq!([1, 2, 3].map(|turn| daemon.post("/loans/7", json!(turn)).status), [404, 200, 200]);
}

#[test]
fn a_key_is_shared_by_a_packages_services_and_by_no_other_package() {
    let backend = Backend::start();
    backend.script([404, 200]);
    let service = |name: &str, package: &str| {
        format!(
            "[service.{name}]\npackage = '{package}'\nrest = 'POST /{name}/{{number}}'\nmode = 'queue-on-error'\n\
             order_by = 'request.params.number'\nsteps = [{{ forward = 'core' }}]"
        )
    };
    let front = ordered(&backend, "async").and(service("close", "loans")).and(service("card", "cards"));
    let daemon = Daemon::start(front.and("[package.cards]\nauth = 'none'"));
    let first = daemon.broken(&daemon.submit("/loans/7", json!({}))).id;
    assert_eq!(daemon.item(&daemon.submit("/close/7", json!({}))).blocked_by, Some(first));
    assert_eq!(daemon.post("/card/7", json!({})).status, 200);
}

#[test]
fn cancelling_or_deleting_an_item_passes_the_turn_on() {
    let backend = Backend::start();
    backend.script([404, 404, 200]);
    let daemon = Daemon::start(ordered(&backend, "async"));
    let ids = [1, 2, 3, 4].map(|turn| daemon.submit("/loans/7", json!(turn)));
    daemon.broken(&ids[0]);
    daemon.ask(["items", "cancel", &ids[2]]);
    daemon.ask(["items", "cancel", &ids[0]]);
    daemon.broken(&ids[1]);
    daemon.ask(["items", "delete", &ids[1]]);
    daemon.succeeded(&ids[3]);
    assert_eq!(bodies(&backend), json!([1, 2, 4]));
}

#[test]
fn a_cancelled_item_that_was_overtaken_is_requeued_only_by_force() {
    let backend = Backend::start();
    backend.script([404, 404, 200]);
    let daemon = Daemon::start(ordered(&backend, "async"));
    let older = daemon.broken(&daemon.submit("/loans/7", json!("older"))).id;
    daemon.ask(["items", "cancel", &older]);
    assert_eq!(daemon.ask(["items", "requeue", &older])["done"], 1);
    daemon.broken(&older);

    daemon.ask(["items", "cancel", &older]);
    daemon.succeeded(&daemon.submit("/loans/7", json!("newer")));
    assert_eq!(daemon.command(["--json", "items", "requeue", &older]).json()["skipped"], 1);
    daemon.ask(["items", "requeue", &older, "--force"]);
    daemon.succeeded(&older);
}

#[test]
fn a_cancelled_item_requeued_with_the_next_of_its_key_still_runs_first_and_alone() {
    let backend = Backend::start();
    let gate = backend.hold();
    let daemon = Daemon::start(ordered(&backend, "async"));
    daemon.ask("queues pause service");
    let ids = [1, 2].map(|turn| daemon.submit("/loans/7", json!(turn)));
    daemon.ask(["items", "cancel", &ids[0]]);
    assert_eq!(daemon.ask(["items", "requeue", &ids[0], &ids[1]])["done"], 2);
    assert_eq!(daemon.item(&ids[1]).blocked_by.as_ref(), Some(&ids[0]));
    daemon.ask("queues resume service");
    gate.open();
    daemon.settled();
    assert_eq!(bodies(&backend), json!([1, 2]));
    until_equal(|| (daemon.queue("service").scheduled, daemon.queue("service").blocked), (0, 0));
}

#[test]
fn a_broken_item_imported_behind_a_running_one_waits_when_requeued() {
    let backend = Backend::start();
    backend.script([404, 200]);
    let daemon = Daemon::start(ordered(&backend, "async"));
    let broken = daemon.broken(&daemon.submit("/loans/7", json!(1))).id;
    let export = daemon.command("items export").ok().stdout;
    daemon.ask(["items", "delete", &broken]);
    let gate = backend.hold();
    let running = daemon.submit("/loans/7", json!(2));
    backend.wait_for(2);
    daemon.command_with("items import", export).ok();
    daemon.ask(["items", "requeue", &broken]);
    assert_eq!(daemon.item(&broken).blocked_by, Some(running));
    gate.open();
    daemon.succeeded(&broken);
}

#[test]
fn one_scheduled_run_takes_every_item_of_a_key() {
    let backend = Backend::start();
    let daemon =
        Daemon::start(ordered(&backend, "async").and("[agent.yearly]\nqueues = ['service']\nschedule = '0 0 29 2 *'"));
    let ids = [1, 2, 3].map(|turn| daemon.submit("/loans/7", json!(turn)));
    daemon.ask("agents run yearly");
    daemon.succeeded(&ids[2]);
    assert_eq!(bodies(&backend), json!([1, 2, 3]));
}

#[test]
fn a_repeat_of_a_request_that_waited_its_turn_gets_the_same_receipt_while_it_runs() {
    let backend = Backend::start();
    backend.script([404, 200]);
    let daemon = Daemon::start(ordered(&backend, "queue-on-error"));
    let first = daemon.request("POST", "/loans/7").header("prefer", "respond-async").send().receipt();
    daemon.broken(&first);
    let send = || daemon.request("POST", "/loans/7").header("idempotency-key", "k").send().receipt();
    let (second, _gate) = (send(), backend.hold());
    daemon.ask(["items", "cancel", &first]);
    backend.wait_for(2);
    assert_eq!(send(), second);
}
