//! Daemons whose clock is wrong, or changes. libfaketime misleads the daemon's process and nothing else.

use std::path::PathBuf;

use raincheck_tests::prelude::*;

/// The daemon's time of day is then off by what its file `clock` says, such as `+600`, whenever it looks.
fn misled(daemon: Daemon, offset: &str) -> Daemon {
    let library = PathBuf::from(format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH));
    assert!(library.exists(), "install faketime");
    let clock = daemon.write("clock", offset);
    let daemon = daemon.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", clock).env("FAKETIME_NO_CACHE", "1");
    daemon.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("FAKETIME_FORCE_MONOTONIC_FIX", "0").env("NO_FAKE_STAT", "1")
}

fn step_clock(daemon: &Daemon, offset: &str) {
    std::fs::rename(daemon.write("clock.new", offset), daemon.path("clock")).unwrap();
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

    step_clock(&daemon, "-3600");
    daemon.submit("/loans/1", json!(3));
    daemon.restart();
    let last = daemon.submit("/loans/1", json!(4));
    daemon.ask(["items", "requeue", &first]);
    daemon.succeeded(&last);
    assert_eq!(backend.calls().iter().map(|call| call.json()).collect::<Value>(), json!([1, 1, 1, 2, 3, 4]));
}

/// Takes a daemon with a New York schedule through these moments, and counts its runs.
fn runs_through(schedule: &str, moments: &[&str]) -> usize {
    let backend = Backend::start();
    let agent = format!(
        "[agent.nightly]\nschedule = '{schedule}'\ntimezone = 'America/New_York'\nsteps = [{{ call = 'core' }}]"
    );
    let offset = |moment: &str| {
        format!("{:+}", (moment.parse::<raincheck_common::Time>().unwrap() - chrono::Utc::now()).num_seconds())
    };
    let daemon =
        misled(Daemon::new(Front::new(&backend, "async").and(agent)).on_sqlite(), &offset(moments[0])).started();
    for moment in &moments[1..] {
        step_clock(&daemon, &offset(moment));
        let passed = moment.parse::<raincheck_common::Time>().unwrap() + millis(4000);
        until("the moment to pass", || daemon.overview().at > passed);
    }
    backend.wait_for(1);
    daemon.settled().len()
}

#[test]
#[ignore = "needs faketime"]
fn a_time_that_summer_time_skips_or_repeats_runs_once() {
    let spring = ["2027-03-14T06:00:00Z", "2027-03-14T06:59:58Z", "2027-03-14T07:29:58Z"];
    assert_eq!(runs_through("30 2 * * *", &spring), 1);
    let autumn = ["2027-11-07T05:00:00Z", "2027-11-07T05:29:58Z", "2027-11-07T06:29:58Z"];
    assert_eq!(runs_through("30 1 * * *", &autumn), 1);
}
