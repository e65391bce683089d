//! Named agents and schedules.

use raincheck_tests::prelude::*;

fn nightly(backend: &Backend, keys: &str) -> Front {
    let front = Front::new(backend, "async").processor("queues = [{ name = 'bulk' }]");
    front.and(format!("[agent.night]\nqueues = ['bulk']\n{keys}"))
}

/// Half a year from whenever the test runs.
fn far_off() -> String {
    format!("schedule = '0 0 1 {} *'", (chrono::Utc::now() + chrono::Months::new(6)).format("%-m"))
}

#[test]
fn a_named_agent_takes_its_queues_from_the_standard_one() {
    let backend = Backend::start();
    let daemon = Daemon::start(nightly(&backend, ""));
    daemon.ask("agents stop process-service-queue");
    daemon.succeeded(&daemon.submit("/loans/1", json!({})));

    daemon.ask("agents start process-service-queue");
    daemon.ask("agents stop night");
    let id = daemon.submit("/loans/2", json!({}));
    let night = || daemon.rows("agents list").into_iter().find(|row| row["name"] == "night").unwrap();
    until_equal(|| json!([night()["state"], night()["queues"]]), json!(["stopped", ["bulk"]]));
    assert_eq!(daemon.item(&id).attempts, 0);

    daemon.reload(Front::new(&backend, "async"));
    daemon.succeeded(&id);
}

#[test]
fn an_agent_shows_its_last_run_and_its_last_error() {
    let backend = Backend::start();
    let sweep = format!("[agent.sweep]\n{}\nsteps = [{{ call = 'core' }}]", far_off());
    let daemon = Daemon::start(Front::new(&backend, "async").and(sweep));
    let agent = |name: &str| daemon.overview().agents.into_iter().find(|agent| agent.name == name).unwrap();
    assert_eq!(agent("process-service-queue").last_run_at, None);

    let id = daemon.succeeded(&daemon.submit("/loans/1", json!({}))).id;
    let ran_at = until("its run", || agent("process-service-queue").last_run_at);
    assert!((ran_at - daemon.detail(&id).history[0].started_at).abs().to_std().unwrap() < PATIENCE);
    assert_eq!((agent("process-service-queue").last_error, agent("process-connect-queue").last_run_at), (None, None));

    backend.always(404);
    daemon.broken(&daemon.submit("/loans/2", json!({})));
    assert!(until("its error", || agent("process-service-queue").last_error).contains("404"));
    assert_eq!(agent("sweep").last_error, None);
    backend.always(422);
    daemon.ask("agents run sweep");
    assert!(until("its error", || agent("sweep").last_error).contains("422"));
    daemon.command("agents list").says(0, "422");
}

#[test]
fn a_scheduled_agent_waits_for_its_time_or_an_operator_and_stops_at_max_items() {
    let backend = Backend::start();
    let daemon = Daemon::start(nightly(&backend, &format!("{}\nmax_items = 4", far_off())));
    in_parallel(6, 1, |_| daemon.submit("/loans/1", json!({})));
    let state = || (daemon.queue("bulk").scheduled, daemon.queue("bulk").running, backend.count());
    until_equal(state, (6, 0, 0));
    daemon.ask("agents run night");
    until_equal(state, (2, 0, 4));
    daemon.ask("agents run night");
    until_equal(state, (0, 0, 6));
    daemon.submit("/loans/1", json!({}));
    until_equal(state, (1, 0, 6));
}

#[test]
fn a_scheduled_agent_drains_its_queues_when_its_time_comes() {
    let backend = Backend::start();
    let daemon = Daemon::start(nightly(&backend, "schedule = '* * * * * *'"));
    daemon.succeeded(&daemon.submit("/loans/1", json!({})));
}

#[test]
fn scheduled_steps_run_as_items_until_the_agent_is_stopped() {
    let backend = Backend::start();
    let agent = "[agent.sweep]\nschedule = '* * * * * *'\nsteps = [{ call = 'core', path = '/sweep' }]";
    let daemon = Daemon::start(Front::new(&backend, "async").and(agent));
    let call = &backend.wait_for(2)[0];
    let item = daemon.succeeded(call.header("raincheck-item"));
    assert_eq!((call.path.as_str(), item.agent.as_deref()), ("/sweep", Some("sweep")));

    daemon.ask("agents stop sweep");
    let runs = daemon.items().len();
    stays(millis(2200), "it makes no more runs", || daemon.items().len() <= runs + 1);
}

#[test]
fn an_operator_can_run_scheduled_steps_now() {
    let backend = Backend::start();
    backend.script([503, 200]);
    let agent = format!("[agent.sweep]\n{}\ntimezone = 'Asia/Tokyo'\nsteps = [{{ call = 'core' }}]", far_off());
    let daemon = Daemon::start(Front::new(&backend, "async").and(agent));
    let next = until("its next run", || daemon.overview().agents.into_iter().find_map(|agent| agent.next_run_at));
    assert_eq!(next.format("%R").to_string(), "15:00");
    daemon.ask("agents run sweep");
    backend.wait_for(1);
    assert_eq!(daemon.settled().iter().map(|item| item.attempts).collect::<Vec<_>>(), [2]);
}
