//! Several nodes on one PostgreSQL.

use std::collections::HashSet;
use std::time::Instant;

use raincheck_common::overview::{AgentState, NodeState};
use raincheck_tests::prelude::*;

use crate::flow::assert_paced;

pub fn pair(rules: impl std::fmt::Display) -> [Daemon; 2] {
    let database = Database::create();
    ["a", "b"].map(|name| Daemon::new(&rules).node(name, &database).started())
}

fn ran_on(daemon: &Daemon, id: &str) -> Vec<String> {
    daemon.detail(id).history.into_iter().map(|entry| entry.node).collect()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_item_runs_once_and_every_node_knows_it() {
    let backend = Backend::start();
    let nodes = pair(Front::new(&backend, "async"));
    let ids = in_parallel(600, 16, |turn| nodes[turn % 2].submit("/loans/1", json!({})));
    nodes[0].settled();
    let called: HashSet<_> = backend.calls().iter().map(|call| call.header("raincheck-item").to_owned()).collect();
    assert_eq!((backend.count(), called), (600, ids.iter().cloned().collect()));
    assert_eq!(nodes[1].get(&format!("/_items/{}", ids[0])).json()["status"], "succeeded");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nodes_may_start_together_on_an_empty_database() {
    let (backend, database) = (Backend::start(), Database::create());
    let nodes = ["a", "b", "c", "d", "e"].map(|name| Daemon::new(Front::new(&backend, "async")).node(name, &database));
    nodes.iter().for_each(Daemon::launch);
    nodes.iter().for_each(Daemon::wait_until_ready);
    until_equal(|| nodes[0].rows("nodes list").iter().filter(|node| node["state"] == "live").count(), 5);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_that_outlasts_two_leases_is_made_once() {
    let backend = Backend::start();
    let gate = backend.hold();
    let nodes = pair(Front::new(&backend, "async").connector("timeout = '10m'"));
    in_parallel(8, 2, |turn| nodes[turn % 2].submit("/loans/1", json!({})));
    backend.wait_for(8);
    stays(millis(21_000), "no call is repeated", || backend.count() == 8);
    gate.open();
    assert!(nodes[0].settled().iter().all(|item| item.attempts == 1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dead_nodes_work_moves_and_it_is_reported_lost() {
    let backend = Backend::start();
    backend.hold();
    let [a, b] = pair(Front::new(&backend, "async"));
    b.ask("drain");
    let id = a.submit("/loans/1", json!({}));
    backend.wait_for(1);
    backend.always(200);
    b.ask("drain --undo");
    a.kill();
    b.succeeded(&id);
    assert_eq!(
        (ran_on(&b, &id), b.verdicts(&id)),
        (vec!["a".into(), "b".into()], vec![Verdict::Unknown, Verdict::Success])
    );
    assert_eq!(b.warning(WarningCode::NodeLost).target, "node a");
    a.restart();
    until_equal(|| b.overview().nodes.iter().map(|node| node.state).collect::<Vec<_>>(), [NodeState::Live; 2]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_frozen_node_that_wakes_cannot_overwrite_the_result() {
    let backend = Backend::start();
    backend.always(404);
    let gate = backend.hold();
    let [a, b] = pair(Front::new(&backend, "async"));
    b.ask("drain");
    let id = a.submit("/loans/1", json!({}));
    backend.wait_for(1);
    a.signal(Signal::SIGSTOP);
    gate.open();
    backend.always(200);
    b.ask("drain --undo");
    b.succeeded(&id);

    b.ask("drain");
    a.signal(Signal::SIGCONT);
    a.wait_until_ready();
    a.succeeded(
        &until("a receipt", || Some(a.post("/loans/2", json!({}))).filter(|reply| reply.status == 202)).receipt(),
    );
    assert_eq!((a.item(&id).status, a.verdicts(&id)), (Status::Succeeded, vec![Verdict::Unknown, Verdict::Success]));
    until_equal(|| Some(a.queue("service")).map(|queue| queue.running + queue.broken + queue.scheduled), Some(0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn accepting_on_one_node_while_another_finishes_strands_no_key() {
    let backend = Backend::start();
    let nodes = pair(Front::new(&backend, "async").service("order_by = 'request.params.number'"));
    in_parallel(200, 8, |key| {
        for turn in 0..10 {
            nodes[turn % 2].submit(&format!("/loans/{key}"), json!(turn));
        }
    });
    nodes[0].settled();
    let calls = backend.calls();
    for path in (0..200).map(|key| format!("/loans/{key}")) {
        let turns: Value = calls.iter().filter(|call| call.path == path).map(|call| call.json()).collect();
        assert_eq!(turns, json!([0, 1, 2, 3, 4, 5, 6, 7, 8, 9]), "{path}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_duplicate_sent_to_both_nodes_at_once_is_one_item() {
    let backend = Backend::start();
    let nodes = pair(Front::new(&backend, "async"));
    let ids = in_parallel(400, 16, |turn| {
        nodes[turn % 2].request("POST", "/loans/1").header("idempotency-key", (turn / 4).to_string()).send().receipt()
    });
    assert!(ids.chunks(4).all(|same| same.iter().all(|id| *id == same[0])));
    assert_eq!((nodes[0].settled().len(), backend.count()), (100, 100));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pause_and_a_rate_hold_for_the_whole_cluster() {
    let backend = Backend::start();
    let [a, b] = pair(Front::new(&backend, "async").and("[queue.service]\nrate = '20/s'"));
    a.ask("queues pause service");
    until("both nodes to know", || {
        [&a, &b].iter().all(|node| node.overview().nodes.len() == 2 && node.queue("service").paused)
    });
    in_parallel(60, 4, |_| b.submit("/loans/1", json!({})));
    assert_eq!(backend.count(), 0);
    let start = Instant::now();
    b.ask("queues resume service");
    a.settled();
    assert_paced(&backend.calls(), start, millis(50));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_caller_waits_on_one_node_for_work_that_is_placed_on_another() {
    let backend = Backend::start();
    backend.always(json!({ "saved": true }));
    let [a, b] = pair(Front::new(&backend, "async").and("[agent.placed]\nqueues = ['service']\nnodes = ['b']"));
    for _ in 0..5 {
        let reply = a.request("POST", "/loans/1").header("prefer", "wait=30").send();
        assert_eq!(reply.json(), json!({ "saved": true }));
    }
    assert!(b.items().iter().all(|item| ran_on(&a, &item.id) == ["b"]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn any_node_shows_and_controls_the_others_agents_and_pools() {
    let backend = Backend::start();
    let [a, b] = pair(Front::new(&backend, "queue-on-error"));
    b.post("/loans/1", json!({}));
    let idle_on_b = || a.overview().pools.iter().filter(|pool| pool.node == "b").map(|pool| pool.idle).sum::<u64>();
    until_equal(idle_on_b, 1);
    a.ask("pools clear loans --node b");
    until_equal(idle_on_b, 0);

    a.ask("agents stop process-service-queue --node b");
    let stopped = || b.overview().agents.into_iter().filter(|agent| agent.state == AgentState::Stopped);
    until_equal(|| stopped().map(|agent| agent.node).collect::<Vec<_>>(), ["b"]);
    let id = b.request("POST", "/loans/1").header("prefer", "respond-async").send().receipt();
    assert_eq!(ran_on(&a, &a.succeeded(&id).id), ["a"]);
    a.command("agents stop process-service-queue --node absent").says(1, "absent");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_schedule_runs_once_for_each_time() {
    let backend = Backend::start();
    let start = chrono::Utc::now();
    let nodes =
        pair(Front::new(&backend, "async").and("[agent.tick]\nschedule = '* * * * * *'\nsteps = [{ call = 'core' }]"));
    backend.wait_for(8);
    let runs = nodes[0].items().len();
    let seconds = chrono::Utc::now().timestamp() - start.timestamp();
    assert!(i64::try_from(runs).unwrap() <= seconds + 1, "{runs} runs in {seconds} s");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_rolling_change_breaks_no_item() {
    let backend = Backend::start();
    let old = Front::new(&backend, "async");
    let new = old
        .clone()
        .and("[service.card]\npackage = 'loans'\nrest = 'POST /cards'\nmode = 'async'\nsteps = [{ forward = 'core' }]");
    let [a, b] = pair(&old);
    a.reload(&new);
    b.warning(WarningCode::ConfigsDiffer);
    a.ask("drain");
    let card = a.submit("/cards", json!({}));
    b.succeeded(&a.submit("/loans/1", json!({})));
    assert_eq!(b.item(&card).attempts, 0);

    b.stop();
    b.configure(&new);
    b.restart();
    assert_eq!(b.succeeded(&card).attempts, 1);
    a.ask("drain --undo");
    until_equal(|| a.overview().warnings, []);
}
