//! A connector in trouble, a costly request or a caller who hangs up harms no other work.

use std::io::Write;
use std::net::TcpStream;

use raincheck_tests::prelude::*;

/// The service `POST /NAME`, with a connector of the same name.
fn service(name: &str, backend: &Backend) -> String {
    format!(
        "[connector.{name}]\nurl = '{}'\ntimeout = '1h'\n[service.{name}]\npackage = 'loans'\nrest = 'POST /{name}'\n\
         mode = 'async'\nsteps = [{{ forward = '{name}' }}]\n",
        backend.url()
    )
}

/// How often an item has been claimed. Each claim is two writes.
fn claims(daemon: &Daemon) -> i64 {
    let sql = "SELECT CAST(sum(fence) / 2 AS BIGINT) FROM unfinished";
    if let Some(database) = daemon.database() {
        return database.sql(sql).parse().unwrap();
    }
    let store = sqlx::sqlite::SqliteConnectOptions::new().filename(daemon.path(STORE)).read_only(true);
    block_on(async { sqlx::query_scalar(sql).fetch_one(&sqlx::SqlitePool::connect_with(store).await?).await }).unwrap()
}

#[test]
fn any_number_of_hung_connectors_leave_a_healthy_one_its_slots() {
    let (healthy, hung) = (Backend::start(), Backend::start());
    let (_never, slow) = (hung.hold(), healthy.hold());
    let names: Vec<_> = (0..40).map(|number| format!("hung{number}")).collect();
    let services: String = names.iter().map(|name| service(name, &hung)).collect();
    let daemon = Daemon::start(Front::new(&healthy, "async").and(services));
    in_parallel(120, 8, |number| daemon.submit(&format!("/{}", names[number % 40]), json!({})));
    hung.wait_for(120);
    in_parallel(40, 8, |_| daemon.submit("/loans/1", json!({})));
    until_equal(|| (healthy.count(), daemon.queue("service").running), (32, 152));
    slow.open();
    healthy.wait_for(40);
}

#[test]
fn long_items_for_a_hung_connector_leave_memory_for_another() {
    let (healthy, hung) = (Backend::start(), Backend::start());
    let _never = hung.hold();
    let daemon = Daemon::start(Front::new(&healthy, "async").and(service("hung", &hung)));
    (0..6).for_each(|_| drop(daemon.request("POST", "/hung").body("image/png", vec![7; 9_000_000]).send().receipt()));
    hung.wait_for(3);
    daemon.succeeded(&daemon.loan().body("image/png", vec![7; 100_000]).send().receipt());
    until_equal(|| (hung.count(), daemon.queue("service").running), (3, 3));
}

#[test]
fn items_that_wait_for_a_rate_behind_a_condition_keep_their_order_and_hold_up_no_others() {
    // A condition on the request is tested when the item is stored. One on the clipboard is known only to an attempt.
    for (steps, most_claims) in [
        ("{ forward = 'core', when = 'request.data.calls' }", 10),
        ("{ set = { calls = 'request.data.calls' } }, { forward = 'core', when = 'clipboard.calls' }", 320),
    ] {
        let backend = Backend::start();
        let daemon = Daemon::start(Front::new(&backend, "async").connector("rate = '10/s'").steps(steps));
        daemon.ask("queues pause service");
        (0..300).for_each(|number| drop(daemon.submit(&format!("/loans/{number}"), json!({ "calls": true }))));
        let skips = daemon.submit("/loans/last", json!({ "calls": false }));
        daemon.ask("queues resume service");
        daemon.succeeded(&skips);
        let numbers = backend.wait_for(25).into_iter().map(|call| call.path["/loans/".len()..].parse::<u32>().unwrap());
        assert!(numbers.take(25).max() < Some(100) && backend.count() < 300, "{:?}", backend.paths());
        assert!(claims(&daemon) <= most_claims, "{}", claims(&daemon));

        let unlimited = Front::new(&backend, "async").steps(steps);
        daemon.reload(unlimited);
        assert!(daemon.settled().iter().all(|item| (item.status, item.attempts) == (Status::Succeeded, 1)));
    }
}

#[test]
fn other_callers_are_served_while_a_costly_condition_runs() {
    let costly = "[service.costly]\npackage = 'loans'\nrest = 'POST /costly'\n\
                  steps = [{ set = { all = 'request.data.all(a, request.data.all(b, a + b >= 0))' } }]";
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "sync").and(costly));
    let is_running = || daemon.rows("requestors list").iter().filter(|row| row["service"] == "costly").count();
    std::thread::scope(|scope| {
        // There are enough to keep every serving thread busy, if that is where they run.
        for _ in 0..8 {
            scope.spawn(|| daemon.post("/costly", json!((0..250).collect::<Vec<_>>())));
        }
        // One runs on each core, and the rest wait their turn without a requestor.
        let cores = std::thread::available_parallelism().unwrap().get().min(8);
        until("the costly requests to begin", || (is_running() >= cores).then_some(()));
        assert_eq!(daemon.post("/loans/1", json!({})).status, 200);
        assert!(is_running() > 0);
    });
}

#[test]
fn a_caller_who_resets_the_connection_cuts_no_activity_short() {
    let backend = Backend::start();
    let steps = "{ call = 'core', path = '/charge' }, { call = 'core', path = '/ship' }";
    let daemon = Daemon::start(Front::new(&backend, "queue-on-error").steps(steps));
    for _ in 0..50 {
        let mut caller = TcpStream::connect(daemon.address()).unwrap();
        socket2::SockRef::from(&caller).set_linger(Some(millis(0))).unwrap();
        caller
            .write_all(b"POST /loans/1 HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n{}")
            .unwrap();
        drop(caller);
        daemon.post("/loans/2", json!({}));
    }
    let count = |path: &str| backend.paths().iter().filter(|called| *called == path).count();
    until("each order that was charged to be shipped", || (count("/charge") == count("/ship")).then_some(()));
}
