//! PostgreSQL fails over or sits behind a pooler, and nodes freeze.

use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;

use raincheck_tests::prelude::*;

fn node(name: &str, rules: &Front, port: u16) -> Daemon {
    Daemon::new(rules).setting(&format!("node = '{name}'\nstore = '{}'", Postgres::url_at(port)))
}

fn ordered(backend: &Backend) -> Front {
    let plain =
        "[service.plain]\npackage = 'loans'\nrest = 'POST /plain'\nmode = 'async'\nsteps = [{ forward = 'core' }]";
    Front::new(backend, "async").service("order_by = 'request.params.number'").and(plain)
}

/// A primary, its standby, and an address that leads to the primary for now.
fn replicated() -> (Arc<Postgres>, Arc<Postgres>, Link) {
    let primary = Postgres::start();
    let (standby, address) = (primary.standby(), Link::to(primary.port()));
    standby.resume();
    (primary, standby, address)
}

fn catch_up(primary: &Postgres, standby: &Postgres) {
    let has_replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{}'", primary.sql("SELECT pg_current_wal_lsn()"));
    until_equal(|| standby.sql(&has_replayed), "t");
}

/// For a standby that is down.
fn take_over(primary: &Postgres, standby: &Postgres, address: &Link) {
    primary.crash();
    standby.resume();
    standby.promote();
    address.move_to(standby.port());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_repeat_gets_no_receipt_for_an_item_that_the_synchronous_standby_lacks() {
    let (backend, (primary, standby, address)) = (Backend::start(), replicated());
    primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()");
    let daemon = node("a", &ordered(&backend), address.port()).started();
    daemon.ask("queues pause service");
    standby.crash();
    let send = || daemon.request("POST", "/plain").header("idempotency-key", "once");
    let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%COMMIT%'";
    for _ in 0..2 {
        let mut caller = send().spawn();
        // Ending its session makes the commit visible here, though the standby never gets it.
        until("a commit to wait for the standby", || {
            if caller.is_finished() {
                std::mem::replace(&mut caller, send().spawn()).join().unwrap().problem(503);
            }
            primary.sql(&format!("SELECT pg_terminate_backend(pid) {waiting}")) == "t"
        });
        caller.join().unwrap().problem(503);
    }
    assert_eq!(primary.sql("SELECT count(*) FROM items"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn attempts_whose_ends_a_failover_has_lost_are_settled_as_unknown() {
    let (backend, (primary, standby, address)) = (Backend::start(), replicated());
    let gate = backend.hold();
    let careful = "[processor.careful]\non_unknown = 'break'\n[service.careful]\npackage = 'loans'\nrest = 'POST /careful'\n\
        mode = 'async'\nprocessor = 'careful'\nsteps = [{ forward = 'core' }]";
    let daemon = node("a", &ordered(&backend).and(careful), address.port()).started();
    let ids = ["/loans/1", "/careful"].map(|path| daemon.submit(path, json!({})));
    backend.wait_for(2);
    catch_up(&primary, &standby);
    standby.crash();
    gate.open();
    ids.iter().for_each(|id| drop(daemon.succeeded(id)));

    take_over(&primary, &standby, &address);
    until("the warning", || daemon.overview().warnings.iter().any(|warning| warning.text.contains("lost commits")));
    until_equal(|| daemon.verdicts(&ids[0]), [Verdict::Unknown, Verdict::Success]);
    assert_eq!((daemon.broken(&ids[1]).reason, backend.count()), (Some(Reason::Unknown), 3));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_address_that_leads_to_a_standby_is_named_and_work_resumes_when_it_no_longer_does() {
    let (backend, (primary, standby, address)) = (Backend::start(), replicated());
    let daemon = node("a", &ordered(&backend), address.port()).started();
    catch_up(&primary, &standby);
    node("b", &ordered(&backend), standby.port()).refusal().says(1, "standby");
    address.move_to(standby.port());
    daemon.post("/plain", json!({})).problem(503);
    until("the cause", || daemon.warning(WarningCode::StoreTrouble).text.contains("standby"));
    address.lead_to(primary.port());
    daemon.wait_until_ready();
    daemon.succeeded(&daemon.submit("/plain", json!({})));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_frozen_node_and_the_one_that_replaced_it_never_share_a_slot() {
    let (backend, database) = (Backend::start(), Database::create());
    let start = || Daemon::new(ordered(&backend)).node("a", &database).setting("lease = '2s'").started();
    let slots = "SELECT count(DISTINCT slot) FROM nodes WHERE expires_at > extract(epoch FROM now()) * 1000";
    let mut nodes = vec![start()];
    // The second time, the frozen node's row is gone, as it may be after a failover.
    for forget in ["", "DELETE FROM nodes"] {
        nodes.iter().for_each(|node| node.signal(Signal::SIGSTOP));
        until_equal(|| database.sql(slots), "0");
        database.sql(forget);
        let new = start();
        nodes.iter().for_each(|node| node.signal(Signal::SIGCONT));
        nodes.push(new);
        until_equal(|| database.sql(slots), nodes.len().to_string());
        in_parallel(300, 6, |turn| nodes[turn % nodes.len()].submit("/plain", json!({})));
    }
    assert_eq!(database.sql("SELECT count(*) FROM items"), "600");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_freezes_in_a_transaction_holds_up_only_its_keys_and_not_for_long() {
    let (backend, database) = (Backend::start(), Database::create());
    let start = |name| Daemon::new(ordered(&backend)).node(name, &database).setting("lease = '10m'").started();
    let (frozen, healthy) = (start("frozen"), start("healthy"));
    // This session stands for the frozen node's, and holds the lock of every key.
    let mut session = database
        .psql()
        .env("PGAPPNAME", "raincheckd frozen")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let lock = "BEGIN; SELECT pg_advisory_xact_lock(x'5241494e'::int, stripe) FROM generate_series(0, 2047) AS stripe;";
    writeln!(session.stdin.as_ref().unwrap(), "{lock}").unwrap();
    let locks =
        "SELECT count(*) >= 2048 FROM pg_locks JOIN pg_database ON oid = database WHERE datname = current_database()";
    until_equal(|| database.sql(locks), "t");

    let keyed = healthy.request("POST", "/loans/1").spawn();
    (0..5).for_each(|_| drop(healthy.succeeded(&healthy.submit("/plain", json!({})))));
    assert!(!keyed.is_finished());
    frozen.signal(Signal::SIGSTOP);
    healthy.succeeded(&keyed.join().unwrap().receipt());
    assert!(healthy.warning(WarningCode::NodeFrozen).text.contains("the node frozen"));
    session.wait().unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_of_format_1_can_neither_renew_its_lease_nor_store_an_item() {
    let database = Database::create();
    drop(Daemon::new("").node("a", &database).started());
    run(database.psql(), "INSERT INTO nodes VALUES (1, 9, 'old', 0, 0, '')").says(3, "violates");
    // Format 1 has this statement in each transaction that stores, claims or ends an item.
    let count = "INSERT INTO counts SELECT 9, 'service', 'service loans', 0, '', 1
        ON CONFLICT (slot, queue, target, phase, cause) DO UPDATE SET n = counts.n + excluded.n";
    run(database.psql(), count).says(3, "ERROR");
}

fn two_nodes_keep_order_through(pooler: &Pooler) {
    let backend = Backend::start();
    let nodes = ["a", "b"].map(|name| node(name, &ordered(&backend), pooler.port()));
    nodes.iter().for_each(Daemon::launch);
    nodes.iter().for_each(Daemon::wait_until_ready);
    in_parallel(4, 4, |key| {
        (0..50).for_each(|turn| drop(nodes[turn % 2].submit(&format!("/loans/{key}"), json!(turn))))
    });
    assert_eq!(nodes[0].settled().len(), 200);
    let of_one_key = backend.calls().into_iter().filter(|call| call.path == "/loans/0");
    assert_eq!(of_one_key.map(|call| call.json()).collect::<Vec<_>>(), (0..50).map(Value::from).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn pgbouncer_works_in_session_mode() {
    let server = Postgres::start();
    two_nodes_keep_order_through(&Pooler::old(&server, "default_pool_size = 40"));
}

#[test]
#[ignore = "needs PostgreSQL and two versions of PgBouncer"]
fn pgbouncer_works_in_transaction_mode_if_it_keeps_track_of_statements_and_no_setting_leaks() {
    let server = Postgres::start();
    let mode = "pool_mode = transaction\ndefault_pool_size = 4\n";
    for pooler in [Pooler::old(&server, mode), Pooler::recent(&server, &format!("{mode}max_prepared_statements = 0"))] {
        node("a", &Front::to("http://127.0.0.1:1", "async"), pooler.port())
            .refusal()
            .says(1, "max_prepared_statements");
    }
    let pooler = Pooler::recent(&server, &format!("{mode}server_round_robin = 1"));
    two_nodes_keep_order_through(&pooler);
    let mut psql = std::process::Command::new("psql");
    psql.args(["-XAtq", &Postgres::url_at(pooler.port())]);
    assert_eq!(run(psql, "SHOW enable_seqscan;\n".repeat(4)).ok().stdout, "on\n".repeat(4));
}
