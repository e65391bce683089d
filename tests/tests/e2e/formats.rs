//! Stores that earlier versions wrote still open whole. `tests/fixtures/` has one folder for each format.
//!
//! To save today's, when a release has a new format:
//! `RAINCHECK_SAVE_FORMAT=N cargo test --workspace -- --include-ignored formats::a_new`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use raincheck_tests::prelude::*;

fn formats() -> Vec<PathBuf> {
    let folders = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")).unwrap();
    folders.map(|entry| entry.unwrap().path()).collect()
}

fn front(backend: &Backend) -> Front {
    Front::new(backend, "async")
        .service("order_by = 'request.params.number'")
        .processor("keep_succeeded = true\nbackoff = { first = '90years', max = '90years' }")
        .steps("{ call = 'core', path = '/first', save = 'first' }, { forward = 'core', headers = { x-first = '{{ clipboard.first.status }}' } }")
}

fn repeatable(daemon: &Daemon) -> String {
    daemon.request("POST", "/loans/done?a=1").header("idempotency-key", "k").json(json!({ "n": 1 })).send().receipt()
}

/// Leaves an item in every state, and the daemon killed. Gives the items as they were exported just before.
fn fill(daemon: &Daemon, backend: &Backend) -> String {
    backend.answer(|call| match call.path.as_str() {
        "/loans/broken" => 422,
        "/loans/retrying" => 503,
        _ => 200,
    });
    daemon.succeeded(&repeatable(daemon));
    let broken = daemon.request("POST", "/loans/broken").header("authorization", "Bearer kept").body("image/png", [1]);
    let broken = daemon.broken(&broken.send().receipt()).id;
    daemon.write("edited", [0xff, 0]);
    daemon.ask(["items", "edit", &broken, "--body", "edited"]);
    daemon.submit("/loans/broken", json!({ "blocked": true }));
    daemon.ask(["items", "cancel", &daemon.submit("/loans/broken", json!({ "cancelled": true }))]);
    daemon.retrying(&daemon.submit("/loans/retrying", json!({})), 1);
    daemon.ask("call core --path /later --delay 90years");
    let calls = backend.count();
    backend.hold();
    daemon.submit("/loans/running", json!({}));
    backend.wait_for(calls + 1);
    daemon.ask("queues pause service");
    let exported = daemon.command("items export").ok().stdout;
    daemon.kill();
    exported
}

/// Everything is as it was exported, and every item can still be finished.
fn holds(daemon: &Daemon, backend: &Backend, exported: &str) {
    let records = |text: &str| text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    let (before, now) = (records(exported), records(&daemon.command("items export").ok().stdout));
    assert_eq!((before.len(), now.len()), (7, 7));
    for (before, now) in before.iter().zip(&now).filter(|(before, _)| before["item"]["status"] != "running") {
        for part in ["item", "request", "reply", "history"] {
            assert_eq!(before[part], now[part]);
        }
    }
    let id = |nth: usize| before[nth]["item"]["id"].as_str().unwrap();
    assert_eq!(repeatable(daemon), id(0));
    until_equal(
        || (daemon.queue("service").paused, daemon.queue("service").broken, daemon.queue("service").scheduled),
        (true, 1, 3),
    );
    assert!(daemon.rows("audit").iter().any(|entry| entry["action"] == "items edit"));

    backend.always(200);
    let earlier = backend.count();
    daemon.ask(["items", "requeue", id(1), id(3), id(4), id(5)]);
    daemon.ask("queues resume service");
    assert!(daemon.settled().iter().all(|item| item.status == Status::Succeeded));
    assert_eq!(daemon.verdicts(id(6)), [Verdict::Unknown, Verdict::Success]);
    let calls = backend.calls().split_off(earlier);
    let in_order: Vec<_> = calls.iter().filter(|call| call.path == "/loans/broken").collect();
    assert_eq!(in_order.iter().map(|call| call.header("raincheck-item")).collect::<Vec<_>>(), [id(1), id(2), id(3)]);
    assert_eq!((&in_order[0].body[..], in_order[0].header("authorization")), (&[0xff, 0][..], "Bearer kept"));
    // It resumed at its checkpoint, with its clipboard.
    assert_eq!(in_order[0].header("x-first"), "200");
    assert_eq!(calls.iter().filter(|call| call.header("raincheck-item") == id(1)).count(), 1);
}

fn save(name: &str, exported: &str, write: impl FnOnce(&Path)) {
    let Ok(format) = std::env::var("RAINCHECK_SAVE_FORMAT") else { return };
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/format-{format}/{name}"));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path.with_extension("jsonl"), exported).unwrap();
    write(&path);
}

#[test]
fn a_new_sqlite_store_holds_every_state() {
    let backend = Backend::start();
    let daemon = Daemon::new(front(&backend)).on_sqlite().setting("node = 'a'").started();
    let exported = fill(&daemon, &backend);
    save("sqlite.store", &exported, |path| {
        let copy = format!("VACUUM INTO '{}'", path.display());
        assert!(Command::new("sqlite3").arg(daemon.path("raincheck.db")).arg(copy).status().unwrap().success());
    });
    daemon.restart();
    holds(&daemon, &backend, &exported);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_postgres_store_holds_every_state() {
    let (backend, database) = (Backend::start(), Database::create());
    let daemon = Daemon::new(front(&backend)).node("a", &database).started();
    let exported = fill(&daemon, &backend);
    save("postgres.sql", &exported, |path| {
        let mut dump = Command::new("pg_dump");
        assert!(
            dump.args(["--no-owner", "--no-privileges", &database.url(), "--file"])
                .arg(path)
                .status()
                .unwrap()
                .success()
        );
    });
    daemon.restart();
    holds(&daemon, &backend, &exported);
}

#[test]
fn each_saved_sqlite_store_opens_whole() {
    assert!(!formats().is_empty());
    for format in formats() {
        let (backend, store) = (Backend::start(), fs::read(format.join("sqlite.store")).unwrap());
        let daemon = Daemon::new(front(&backend)).on_sqlite().file("raincheck.db", store).started();
        holds(&daemon, &backend, &fs::read_to_string(format.join("sqlite.jsonl")).unwrap());
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_saved_postgres_store_opens_whole() {
    assert!(!formats().is_empty());
    for format in formats() {
        let (backend, database) = (Backend::start(), Database::create());
        run(database.psql(), fs::read(format.join("postgres.sql")).unwrap()).ok();
        let daemon = Daemon::new(front(&backend)).node("a", &database).started();
        holds(&daemon, &backend, &fs::read_to_string(format.join("postgres.jsonl")).unwrap());
    }
}
