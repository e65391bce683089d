//! A PostgreSQL that is down, slow, distant, newer or behind TLS.

use raincheck_tests::prelude::*;

/// A node whose database is on the far side of a link.
fn linked(rules: Front, database: &std::sync::Arc<Database>) -> (Daemon, Link) {
    let link = Link::to(database.server().port());
    let store = format!("store = '{}'", database.url_at(link.port()));
    (Daemon::new(rules).node("far", database).setting(&store), link)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn while_the_database_is_down_only_what_needs_it_is_refused() {
    let (backend, database) = (Backend::start(), Postgres::start().database());
    backend.answer(|call| if call.path == "/loans/locked" { 423 } else { 200 });
    let daemon = Daemon::new(Front::new(&backend, "queue-on-error")).node("a", &database).started();
    let later = daemon.request("POST", "/loans/1").header("prefer", "respond-async");
    let before = daemon.succeeded(&later.send().receipt()).id;

    database.server().crash();
    assert_eq!(daemon.post("/loans/1", json!({})).status, 200);
    daemon.post("/loans/locked", json!({})).problem(503);
    later.send().problem(503);
    daemon.get(&format!("/_items/{before}")).problem(503);
    until_equal(|| (daemon.get("/_ready").status, daemon.get("/_health").status), (503, 200));
    daemon.warning(WarningCode::StoreTrouble);

    database.server().resume();
    daemon.wait_until_ready();
    daemon.succeeded(&later.send().receipt());
    assert_eq!(daemon.item(&before).status, Status::Succeeded);
    until_equal(|| daemon.overview().warnings, []);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_attempt_that_ends_during_an_outage_is_held_and_not_repeated() {
    let backend = Backend::start();
    let gate = backend.hold();
    let (daemon, link) = linked(Front::new(&backend, "async"), &Database::create());
    let daemon = daemon.setting("lease = '2m'").started();
    let id = daemon.submit("/loans/1", json!({}));
    backend.wait_for(1);
    link.cut();
    gate.open();
    daemon.post("/loans/2", json!({})).problem(503);
    link.mend();
    daemon.wait_until_ready();
    daemon.succeeded(&id);
    assert_eq!(daemon.verdicts(&id), [Verdict::Success]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_cannot_renew_its_lease_abandons_its_attempts() {
    let (backend, database) = (Backend::start(), Database::create());
    let gate = backend.hold();
    let front =
        Front::new(&backend, "async").steps("{ call = 'core', path = '/one' }, { call = 'core', path = '/two' }");
    let (far, link) = linked(front.clone(), &database);
    let far = far.started();
    let id = far.submit("/loans/1", json!({}));
    backend.wait_for(1);
    backend.always(200);
    link.cut();
    Daemon::new(front).node("near", &database).started().succeeded(&id);
    gate.open();
    link.mend();
    far.wait_until_ready();
    assert_eq!(backend.paths(), ["/one", "/one", "/two"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_recovers_when_all_its_connections_go_silent() {
    let backend = Backend::start();
    let (daemon, link) = linked(Front::new(&backend, "async"), &Database::create());
    let daemon = daemon.started();
    daemon.succeeded(&daemon.submit("/loans/1", json!({})));
    link.silence();
    let receipt = until("a receipt", || Some(daemon.post("/loans/2", json!({}))).filter(|reply| reply.status != 503));
    until("its call", || backend.calls().iter().any(|call| call.header("raincheck-item") == receipt.receipt()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn items_still_start_when_the_listening_connection_goes_silent_and_it_is_replaced() {
    let (backend, database) = (Backend::start(), Database::create());
    let (far, link) = linked(Front::new(&backend, "async"), &database);
    let (far, near) = (far.started(), Daemon::new(Front::new(&backend, "async")).node("near", &database).started());
    near.ask("drain");
    until_equal(|| link.listeners(), 1);
    link.silence_listeners();
    far.succeeded(&near.submit("/loans/1", json!({})));
    until_equal(|| link.listeners(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn callers_that_hang_up_on_a_slow_database_leave_no_transaction_open() {
    let (backend, database) = (Backend::start(), Database::create());
    let (daemon, link) = linked(Front::new(&backend, "async").service("order_by = 'request.path'"), &database);
    let daemon = daemon.setting("lease = '30s'").started();
    let known = daemon.submit("/loans/0", json!({}));
    link.slow(millis(10));
    let receipts = in_parallel(1100, 32, |turn| {
        let line = match turn % 11 {
            0 => return Some(daemon.submit(&format!("/loans/{turn}"), json!({}))),
            1..=3 => format!("GET /_items/{known}"),
            _ => format!("POST /loans/{turn}"),
        };
        let mut caller = daemon.raw();
        caller.send(format!("{line} HTTP/1.1\r\nHost: front.test\r\nContent-Length: 0\r\n\r\n"));
        std::thread::sleep(millis(turn as u64 % 40));
        None
    });
    link.slow(millis(0));
    daemon.settled();
    let open = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state LIKE 'idle in%'";
    until_equal(|| database.sql(open), "0");
    daemon.restart();
    receipts.iter().flatten().for_each(|id| drop(daemon.succeeded(id)));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_store_from_a_newer_release_is_refused() {
    let database = Database::create();
    let daemon = Daemon::new(Front::to("http://127.0.0.1:1", "async")).node("a", &database).started();
    daemon.stop();
    database.sql(
        "INSERT INTO raincheck_migrations (version, description, success, checksum, execution_time)
         VALUES (9999, 'from the future', true, '', 0)",
    );
    daemon.refusal().says(1, "newer");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_missing_database_is_named_once() {
    let store = format!("store = '{}_not'", Database::create().url());
    let refusal = Daemon::new(Front::to("http://127.0.0.1:1", "async")).setting(&store).refusal();
    assert!(refusal.stderr.ends_with("_not\" does not exist\n"), "{}", refusal.stderr);
    assert_eq!(refusal.stderr.matches("does not exist").count(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_database_can_be_reached_over_verified_tls() {
    let (backend, authority) = (Backend::start(), Authority::generate());
    let identity = authority.issue("database");
    let only_tls = ("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust");
    let database =
        Postgres::start_with("ssl = on", &[("server.crt", &identity.cert), ("server.key", &identity.key), only_tls])
            .database();
    let trusting = |authority: &Authority| {
        let daemon = Daemon::new(Front::new(&backend, "async"));
        let root = daemon.write("ca.pem", authority.pem());
        daemon.setting(&format!("store = '{}?sslmode=verify-full&sslrootcert={}'", database.url(), root.display()))
    };
    trusting(&Authority::generate()).refusal().says(1, "certificate");
    let daemon = trusting(&authority).started();
    daemon.succeeded(&daemon.submit("/loans/1", json!({})));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_database_can_be_shared_with_an_application_that_uses_sqlx() {
    let (backend, database) = (Backend::start(), Database::create());
    run(database.psql(), include_str!("../../fixtures/format-1/postgres.sql")).ok();
    database.sql("INSERT INTO _sqlx_migrations VALUES (20260301, 'customers', now(), true, 'x', 1)");
    let daemon = Daemon::new(Front::new(&backend, "async")).node("b", &database);
    // A node of format 1 that is still running could not read what this one would store.
    database.sql("UPDATE nodes SET expires_at = expires_at * 2");
    daemon.refusal().says(1, "these running nodes could not read: a");
    database.sql("UPDATE nodes SET expires_at = 0");
    let daemon = daemon.started();
    daemon.restart();
    assert_eq!((daemon.items().len(), database.sql("SELECT version FROM _sqlx_migrations")), (7, "20260301".into()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_of_another_programs_with_one_of_our_names_is_left_alone() {
    let database = Database::create();
    database.sql("CREATE TABLE settings (theirs text); CREATE SCHEMA own");
    let daemon = Daemon::new(Front::to("http://127.0.0.1:1", "async")).node("a", &database);
    daemon.refusal().says(1, "?options=-csearch_path%3DNAME");
    let daemon = daemon.setting(&format!("store = '{}?options=-csearch_path%3Down'", database.url())).started();
    daemon.loan().send().receipt();
    assert_eq!(database.sql("SELECT count(*) FROM own.items"), "1");
}
