//! Clocks that are wrong, or change.

use raincheck_common::Time;
use raincheck_tests::prelude::*;

const HOUR: i64 = 3600;

#[test]
#[ignore = "needs PostgreSQL and faketime"]
fn a_node_whose_clock_is_ahead_takes_no_live_lease_and_runs_nothing_early() {
    let (backend, database) = (Backend::start(), Database::create());
    let gate = backend.hold();
    let node = |name| Daemon::new(Front::new(&backend, "async")).node(name, &database);
    let right = node("right").started();
    let held = right.submit("/loans/held", json!({}));
    right.ask("call core --path /early --delay 5m");
    backend.wait_for(1);

    backend.always(200);
    let clock = Clock::ahead(600);
    let ahead = clock.mislead(node("ahead")).started();
    stays(millis(4000), "nothing else runs", || backend.count() == 1);
    gate.open();
    assert_eq!(right.succeeded(&held).attempts, 1);
    ahead.ask("drain");
    right.succeeded(&ahead.submit("/loans/new", json!({})));
}

#[test]
#[ignore = "needs faketime"]
fn after_the_clock_steps_back_items_still_run_at_once_and_in_order() {
    let backend = Backend::start();
    backend.script([404, 503, 200]);
    let front = Front::new(&backend, "async").service("order_by = 'request.params.number'");
    let clock = Clock::ahead(0);
    let daemon = clock.mislead(Daemon::new(front)).started();
    let first = daemon.broken(&daemon.submit("/loans/1", json!(1))).id;
    daemon.submit("/loans/1", json!(2));
    daemon.ask("call core --path /early --delay 5m");

    clock.set_ahead(-HOUR);
    daemon.submit("/loans/1", json!(3));
    daemon.restart();
    let last = daemon.submit("/loans/1", json!(4));
    daemon.ask(["items", "requeue", &first]);
    daemon.succeeded(&last);
    assert_eq!(backend.calls().iter().map(|call| call.json()).collect::<Value>(), json!([1, 1, 1, 2, 3, 4]));
}

fn server_on(clock: &Clock) -> std::sync::Arc<Postgres> {
    let server = Postgres::start();
    server.crash();
    server.resume_with(&clock.environment());
    server
}

/// The clock is a day ahead while an item fails, one is requeued and a schedule runs. Then it is put right.
fn nothing_is_stranded(clock: &Clock, start: impl Fn(Daemon) -> Daemon, put_right: impl Fn(&Daemon)) {
    let (backend, ticks) = (Backend::start(), Backend::start());
    let agent = format!("[connector.ticks]\nurl = '{}'\n[agent.often]\nschedule = '* * * * * *'", ticks.url());
    let front = Front::new(&backend, "async").processor("max_attempts = 1000\nkeep_succeeded = '1h'");
    let front = front.and(agent).and("steps = [{ call = 'ticks' }]\n[queue.service]\nrate = '100/s'");
    let daemon = start(Daemon::new(front)).started();
    backend.script([200, 404, 503]);
    let (done, broken) =
        (daemon.succeeded(&daemon.submit("/loans/1", json!(1))), daemon.broken(&daemon.submit("/loans/2", json!(2))));

    clock.set_ahead(24 * HOUR);
    assert!(daemon.warning(WarningCode::ClockStepped).text.contains("forward"));
    let retrying = daemon.retrying(&daemon.submit("/loans/3", json!(3)), 2);
    ticks.wait_for(ticks.count() + 2);
    daemon.ask("queues pause service");
    daemon.ask(["items", "requeue", &broken.id]);
    daemon.ask("call core --path /early --delay 5m");

    put_right(&daemon);
    until("the warning", || daemon.warning(WarningCode::ClockStepped).text.contains("back"));
    backend.always(200);
    daemon.ask("queues resume service");
    [retrying, broken, done].iter().for_each(|item| drop(daemon.succeeded(&item.id)));
    ticks.wait_for(ticks.count() + 2);
    assert!(!backend.paths().contains(&"/early".into()));
}

#[test]
#[ignore = "needs faketime"]
fn a_clock_that_was_ahead_strands_nothing_and_prunes_nothing_early() {
    let clock = Clock::ahead(0);
    nothing_is_stranded(&clock, |daemon| clock.mislead(daemon.on_sqlite()), |_| clock.set_ahead(0));
}

#[test]
#[ignore = "needs faketime"]
fn nor_does_one_that_is_put_right_while_the_daemon_is_stopped() {
    let clock = Clock::ahead(0);
    nothing_is_stranded(
        &clock,
        |daemon| clock.mislead(daemon.on_sqlite()),
        |daemon| {
            daemon.kill();
            clock.set_ahead(0);
            daemon.restart();
        },
    );
}

#[test]
#[ignore = "needs PostgreSQL and faketime"]
fn nor_does_the_databases() {
    let clock = Clock::ahead(0);
    let database = server_on(&clock).database();
    nothing_is_stranded(&clock, |daemon| daemon.node("a", &database), |_| clock.set_ahead(0));
}

#[test]
#[ignore = "needs faketime"]
fn a_clock_that_was_behind_for_a_while_runs_no_delayed_call_early() {
    let (backend, clock) = (Backend::start(), Clock::ahead(0));
    let daemon = clock.mislead(Daemon::new(Front::new(&backend, "async")).on_sqlite()).started();
    daemon.ask("call core --delay 6h");
    let due = || daemon.items()[0].next_attempt_at;
    let wanted = due();
    for restarts in [false, true] {
        clock.set_ahead(-24 * HOUR);
        until("the correction", || due() < wanted);
        restarts.then(|| daemon.kill());
        clock.set_ahead(0);
        restarts.then(|| daemon.restart());
        until_equal(due, wanted);
    }
    assert_eq!(backend.count(), 0);
}

/// New York schedules, each with moments that are before it, and just before each time at which it might run.
const SUMMER_TIME: [(&str, [&str; 3]); 2] = [
    ("30 2 * * *", ["2027-03-14T06:00:00Z", "2027-03-14T06:59:58Z", "2027-03-14T07:29:58Z"]),
    ("30 1 * * *", ["2027-11-07T05:00:00Z", "2027-11-07T05:29:58Z", "2027-11-07T06:29:58Z"]),
];

fn nightly(backend: &Backend, schedule: &str) -> Daemon {
    let agent = format!(
        "[agent.nightly]\nschedule = '{schedule}'\ntimezone = 'America/New_York'\nsteps = [{{ call = 'core' }}]"
    );
    Daemon::new(Front::new(backend, "async").and(agent))
}

fn offset_to(moment: &str) -> i64 {
    (moment.parse::<Time>().unwrap() - chrono::Utc::now()).num_seconds()
}

fn pass(moment: &str, clock: &Clock, nodes: &[Daemon]) {
    clock.set_ahead(offset_to(moment));
    let passed = moment.parse::<Time>().unwrap() + millis(4000);
    until("the moment to pass", || nodes.iter().all(|node| node.overview().at > passed));
}

#[test]
#[ignore = "needs faketime"]
fn a_time_that_summer_time_skips_or_repeats_runs_once() {
    for (schedule, [start, moments @ ..]) in SUMMER_TIME {
        let backend = Backend::start();
        let clock = Clock::ahead(offset_to(start));
        let nodes = [clock.mislead(nightly(&backend, schedule).on_sqlite()).started()];
        moments.iter().for_each(|moment| pass(moment, &clock, &nodes));
        backend.wait_for(1);
        assert_eq!(nodes[0].settled().len(), 1, "{schedule}");
    }
}

#[test]
#[ignore = "needs PostgreSQL and faketime"]
fn such_a_time_runs_once_between_two_nodes() {
    let clock = Clock::ahead(0);
    let server = server_on(&clock);
    for (schedule, [start, moments @ ..]) in SUMMER_TIME {
        let (backend, database) = (Backend::start(), server.database());
        clock.set_ahead(offset_to(start));
        let nodes = ["a", "b"].map(|name| nightly(&backend, schedule).node(name, &database).started());
        moments.iter().for_each(|moment| pass(moment, &clock, &nodes));
        backend.wait_for(1);
        assert_eq!(nodes[0].settled().len(), 1, "{schedule}");
    }
}
