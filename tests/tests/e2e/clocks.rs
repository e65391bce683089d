//! Clocks that are wrong, or change. libfaketime misleads a daemon's or a database's processes, and nothing else.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use raincheck_common::Time;
use raincheck_tests::prelude::*;

/// A process with this environment is off by what the file says, such as `+600`, whenever it looks at the time of day.
fn misleading(clock: &Path) -> [(&'static str, String); 6] {
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(Path::new(&library).exists(), "install faketime");
    [
        ("LD_PRELOAD", library),
        ("FAKETIME_TIMESTAMP_FILE", clock.display().to_string()),
        ("FAKETIME_NO_CACHE", "1".into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ("FAKETIME_FORCE_MONOTONIC_FIX", "0".into()),
        ("NO_FAKE_STAT", "1".into()),
    ]
}

fn misled(daemon: Daemon, offset: &str) -> Daemon {
    let clock = daemon.write("clock", offset);
    misleading(&clock).into_iter().fold(daemon, |daemon, (name, value)| daemon.env(name, value))
}

fn set_clock(clock: &Path, offset: &str) {
    let new = clock.with_extension("new");
    fs::write(&new, offset).unwrap();
    fs::set_permissions(&new, fs::Permissions::from_mode(0o644)).unwrap();
    fs::rename(new, clock).unwrap();
}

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
    let ahead = misled(node("ahead"), "+600").started();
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
    let daemon = misled(Daemon::new(front), "+0").started();
    let first = daemon.broken(&daemon.submit("/loans/1", json!(1))).id;
    daemon.submit("/loans/1", json!(2));
    daemon.ask("call core --path /early --delay 5m");

    set_clock(&daemon.path("clock"), "-3600");
    daemon.submit("/loans/1", json!(3));
    daemon.restart();
    let last = daemon.submit("/loans/1", json!(4));
    daemon.ask(["items", "requeue", &first]);
    daemon.succeeded(&last);
    assert_eq!(backend.calls().iter().map(|call| call.json()).collect::<Value>(), json!([1, 1, 1, 2, 3, 4]));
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

fn offset_to(moment: &str) -> String {
    format!("{:+}", (moment.parse::<Time>().unwrap() - chrono::Utc::now()).num_seconds())
}

fn pass(moment: &str, clock: &Path, nodes: &[Daemon]) {
    set_clock(clock, &offset_to(moment));
    let passed = moment.parse::<Time>().unwrap() + millis(4000);
    until("the moment to pass", || nodes.iter().all(|node| node.overview().at > passed));
}

#[test]
#[ignore = "needs faketime"]
fn a_time_that_summer_time_skips_or_repeats_runs_once() {
    for (schedule, [start, moments @ ..]) in SUMMER_TIME {
        let backend = Backend::start();
        let nodes = [misled(nightly(&backend, schedule).on_sqlite(), &offset_to(start)).started()];
        moments.iter().for_each(|moment| pass(moment, &nodes[0].path("clock"), &nodes));
        backend.wait_for(1);
        assert_eq!(nodes[0].settled().len(), 1, "{schedule}");
    }
}

#[test]
#[ignore = "needs PostgreSQL and faketime"]
fn such_a_time_runs_once_between_two_nodes() {
    let folder = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempdir().unwrap();
    let (clock, server) = (folder.path().join("clock"), Postgres::start());
    set_clock(&clock, "+0");
    server.crash();
    server.resume_with(&misleading(&clock));
    for (schedule, [start, moments @ ..]) in SUMMER_TIME {
        let (backend, database) = (Backend::start(), server.database());
        set_clock(&clock, &offset_to(start));
        let nodes = ["a", "b"].map(|name| nightly(&backend, schedule).node(name, &database).started());
        moments.iter().for_each(|moment| pass(moment, &clock, &nodes));
        backend.wait_for(1);
        assert_eq!(nodes[0].settled().len(), 1, "{schedule}");
    }
}
