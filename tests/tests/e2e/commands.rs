//! The scripted commands: what they print, how they end, and how they find the daemon.

use std::fs;

use raincheck_tests::prelude::*;

fn idle() -> Daemon {
    Daemon::start(Front::to("http://127.0.0.1:1", "async"))
}

fn with_broken(backend: &Backend, count: usize) -> Daemon {
    backend.always(422);
    let daemon = Daemon::start(Front::new(backend, "async"));
    in_parallel(count, 8, |_| daemon.submit("/loans/1", json!({})));
    daemon.settled();
    daemon
}

#[test]
fn every_list_prints_a_table_and_json() {
    let backend = Backend::start();
    let daemon = with_broken(&backend, 1);
    daemon.ask("queues limit service --rate 5/s");
    for (words, shown, keys) in [
        ("services list", "POST /loans/{number}", "name"),
        ("connectors list", "core", "name"),
        ("nodes list", "live", "name state version config_hash"),
        ("pools list", "batch", "package node kind active idle waiting created timeouts longest_wait_ms"),
        ("requestors list", "idle", "id package state"),
        ("queues list", "5/s", "name paused scheduled running broken oldest_seconds"),
        ("agents list", "process-service-queue", "name node state queues"),
        ("causes", "422", "queue status cause count first_at last_at"),
        ("items list", "broken", "id status service queue attempts created_at next_attempt_at error result"),
        ("audit", "service", "at who action target"),
    ] {
        until(&format!("{words} to show {shown}"), || daemon.command(words).ok().stdout.contains(shown));
        let row = &daemon.rows(words)[0];
        assert!(keys.split(' ').all(|key| row.get(key).is_some()), "{words}: {row}");
    }
    for words in ["listeners list", "services list --package other", "items list --status running", "jobs list"] {
        assert_eq!((daemon.ask(words), daemon.command(words).ok().stdout.lines().count()), (json!([]), 1), "{words}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn lists_say_that_they_are_old_while_the_store_is_down() {
    let database = Postgres::start().database();
    let daemon = Daemon::new(Front::to("http://127.0.0.1:1", "async")).node("a", &database).started();
    daemon.ask("queues pause service");
    daemon.submit("/loans/1", json!({}));
    let service = || daemon.rows("queues list").into_iter().find(|row| row["name"] == "service").unwrap();
    let state = || json!([service()["scheduled"], service()["stale"]]);
    until_equal(state, json!([1, false]));

    database.server().crash();
    until_equal(state, json!([1, true]));
    for words in ["status", "queues list", "queues list --json", "nodes list", "agents list", "pools list"] {
        assert!(daemon.command(words).ok().stderr.contains("old, because the store cannot be read"), "{words}");
    }
    database.server().resume();
    until_equal(state, json!([1, false]));
    until_equal(|| daemon.command("queues list").stderr, "");
}

#[test]
fn an_item_is_shown_with_its_digits_untouched() {
    let number = "123456789012345678901234567890.10";
    let backend = Backend::start();
    backend.always(Reply::new(200).with_body("application/json", format!("{{\n\"z\": {number},\n\"a\": 1}}")));
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let id = daemon.succeeded(&daemon.submit("/loans/1", json!({ "n": 1 }))).id;
    for words in ["items show", "items show --json", "items wait --json"] {
        daemon.command(format!("{words} {id}")).says(0, &format!("\"z\": {number}"));
    }
    daemon.command(["rpc", "item", &json!({ "id": id }).to_string()]).says(0, &format!("\"z\": {number}"));
    let shown = daemon.ask(["items", "show", &id]);
    let parts =
        [&shown["status"], &shown["request"]["path"], &shown["history"][0]["verdict"], &shown["result"]["status"]];
    assert_eq!(json!(parts), json!(["succeeded", "/loans/1", "success", 200]));
    assert_eq!(daemon.command("items export").ok().stdout.lines().count(), 1);
}

#[test]
fn the_exit_status_tells_the_four_outcomes_apart() {
    let daemon = idle();
    daemon.command("status --check").says(0, "OK");
    daemon.command("queues pause absent").says(1, "absent");
    daemon.command("items edit x --body absent.json").says(1, "absent.json");
    for words in [
        "queues",
        "queues limit service",
        "items delete --yes",
        "items delete x --queue q",
        "--read-only reload",
        "--json",
        "rpc nothing",
        "--server h:1 status",
    ] {
        assert_eq!(daemon.command(words).code, 2, "{words}");
    }
    daemon.ask("queues pause service");
    let id = daemon.submit("/loans/1", json!({}));
    daemon.command(["items", "wait", &id, "--timeout", "50ms"]).says(1, "scheduled");
    until_equal(|| daemon.command("status --check").code, 1);
    daemon.command("status").says(0, "queue service");
    daemon.kill();
    daemon.command("status").says(3, "raincheck.sock");
    assert_eq!(daemon.command("").code, 3);
}

#[test]
fn the_socket_is_found_by_flag_then_variable_then_folder() {
    let [here, there] =
        ["here", "there"].map(|name| Daemon::new("").on_sqlite().setting(&format!("node = '{name}'")).started());
    let node = |variable: bool, flag: bool| {
        let mut command = raincheck();
        command.current_dir(here.folder()).args(["status", "--json"]);
        command
            .envs(variable.then(|| ("RAINCHECK_SOCKET", there.socket())))
            .args(flag.then_some("--socket=raincheck.sock"));
        run(command, "").ok().json()["node"].clone()
    };
    assert_eq!([node(false, false), node(true, false), node(true, true)], ["here", "there", "here"]);
}

#[test]
fn an_operator_logs_in_over_tls() {
    let mut hash = raincheckd();
    hash.arg("hash-password");
    let hash = run(hash, "open sesame\n").ok().stdout;
    let (authority, port) = (Authority::generate(), Port::reserve());
    let identity = authority.issue("localhost");
    let rules = format!(
        "[control]\nlisten = '{}'\nobservers = ['ops']\n[operator.ana]\npassword_hash = '{}'\ngroups = ['ops']",
        port.address(),
        hash.trim()
    );
    let daemon = Daemon::new(rules).setting("tls = { cert = 'cert.pem', key = 'key.pem' }");
    let daemon = daemon.file("cert.pem", identity.cert).file("key.pem", identity.key).file("ca.pem", authority.pem());
    let daemon =
        daemon.file("password", "\u{feff}open sesame\r\n").file("other.pem", Authority::generate().pem()).started();
    let remote = |password: &str, words: &str| {
        let mut command = daemon.console();
        command.args(["--server", &format!("localhost:{}", port.address().port()), "--user", "ana"]);
        command.env("RAINCHECK_PASSWORD", password).args(words.split(' '));
        run(command, "")
    };
    remote("open sesame", "--ca ca.pem --once").says(0, "ana (observer, read-only)");
    remote("wrong", "--ca ca.pem --password-file password status").ok();
    assert_eq!(remote("wrong", "--ca ca.pem status").code, 1);
    assert_eq!(remote("open sesame", "--ca ca.pem reload").code, 1);
    remote("open sesame", "--ca other.pem status").says(3, "certificate");
}

#[test]
fn long_lists_are_paged_and_a_closed_pipe_is_no_error() {
    let backend = Backend::start();
    let daemon = with_broken(&backend, 1100);
    let lengths = ["", "--limit 1050", "--limit 0"].map(|limit| daemon.rows(format!("items list {limit}")).len());
    assert_eq!(lengths, [100, 1050, 1100]);
    let mut oldest_first = daemon.rows("items list --limit 0 --oldest-first");
    oldest_first.reverse();
    assert_eq!(oldest_first, daemon.rows("items list --limit 0"));
    assert_eq!(daemon.command("items list --limit 0").ok().stdout.lines().count(), 1101);
    for words in ["items list --limit 0", "items list --limit 0 --json", "items export", "completions bash"] {
        let script = format!("{{ \"$@\" {words}; echo \"status $?\" >&2; }} | true");
        assert_eq!(run(in_shell(&script, &daemon.console()), "").stderr, "status 0\n", "{words}");
    }
    run(in_shell("\"$@\" items export > /dev/full", &daemon.console()), "").says(1, "No space");
}

#[test]
fn an_action_by_filter_asks_at_a_terminal_and_the_default_is_no() {
    let backend = Backend::start();
    let daemon = with_broken(&backend, 3);
    daemon.command("items delete --queue service").says(2, "--yes");
    daemon.command("items delete --queue service --dry-run").says(0, &daemon.items()[0].id);
    assert_eq!(
        daemon.ask("items delete --queue service --dry-run"),
        json!({ "done": 3, "skipped": 0, "dry_run": true })
    );
    assert_eq!(daemon.ask("items delete absent --dry-run"), json!({ "done": 0, "skipped": 1, "dry_run": true }));
    for (reply, code, left) in [("\r", 1, 3), ("y\r", 0, 0)] {
        let mut terminal = Terminal::run(daemon.console().args(["items", "delete", "--queue", "service"]), (80, 24));
        terminal.shows("queue service, status broken").shows("Delete 3 items? [y/N]").press(reply);
        assert_eq!((terminal.wait_for_exit().code(), daemon.items().len()), (Some(code), left));
    }
}

#[test]
fn a_table_fits_a_terminal_and_keeps_its_ids_whole() {
    let backend = Backend::start();
    let daemon = with_broken(&backend, 1);
    let mut terminal = Terminal::run(daemon.console().args(["items", "list"]), (80, 24));
    terminal.wait_for_exit();
    assert_eq!(terminal.shows(&daemon.items()[0].id).text().trim_end().lines().count(), 2);
}

#[test]
fn an_import_takes_a_file_as_people_save_it_and_names_a_bad_line() {
    let backend = Backend::start();
    let (old, new) = (with_broken(&backend, 600), Daemon::start(Front::new(&backend, "async")));
    assert_eq!(old.ask("items export --output all.jsonl")["done"], 600);
    old.command("items export --output all.jsonl").says(1, "exists");
    let lines = fs::read_to_string(old.path("all.jsonl")).unwrap();
    let id = &old.items()[7].id;
    assert_eq!(old.command(["items", "export", id]).ok().json()["item"]["id"], *id);

    new.command_with("items import", format!("{lines}oops\n")).says(1, "with 500 items imported: line 601 is not");
    new.write("saved.jsonl", format!("\u{feff}{}", lines.replace('\n', "\r\n\r\n")));
    assert_eq!(new.ask("items import saved.jsonl"), json!({ "done": 100, "skipped": 500 }));
}

#[test]
fn a_call_is_queued_with_all_that_it_was_given() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let words = ["call", "core", "-X", "PUT", "--path", "/a?b=1", "-H", "X-Why: a: b", "--data", "-"];
    daemon.succeeded(daemon.command_with(words, "[1]").ok().stdout.trim());
    let call = &backend.calls()[0];
    assert_eq!([&call.method, &call.path, call.header("x-why"), &call.text()], ["PUT", "/a?b=1", "a: b", "[1]"]);
}

#[test]
fn a_trial_shows_each_condition_and_step() {
    let backend = Backend::start();
    backend.always(Reply::new(200).with_json(json!({ "locked": true })));
    let daemon = Daemon::start(Front::new(&backend, "sync").service("queue_when = 'result.data.locked'"));
    let trial = daemon.command_with("try loan --data -", "{}");
    trial.says(0, "1. forward core: retry, status 200");
    trial.says(0, "result.data.locked  =>  true");
}

#[test]
fn a_reload_says_once_what_needs_a_restart() {
    let daemon = idle();
    daemon.set("node = 'renamed'");
    daemon.config();
    let said = daemon.command("reload").ok().stdout;
    assert_eq!([said.matches("after a restart").count(), said.matches("daemon.node").count()], [1, 1], "{said}");
}

#[test]
fn a_backup_lands_where_the_command_was_run() {
    let daemon = Daemon::new("").on_sqlite().started();
    let elsewhere = tempfile::tempdir().unwrap();
    let mut command = daemon.console();
    command.current_dir(&elsewhere).args(["backup", "copy.db"]);
    run(command, "").ok();
    assert!(fs::read(elsewhere.path().join("copy.db")).unwrap().starts_with(b"SQLite format 3"));
}

#[test]
fn rpc_calls_any_method() {
    let daemon = idle();
    daemon.command_with("rpc change -", r#"{"change": {"action": "pause-queue", "name": "service"}}"#).ok();
    until("the pause", || {
        daemon.ask("rpc overview")["queues"].as_array().unwrap().iter().any(|queue| queue["paused"] == true)
    });
    daemon.command(["rpc", "item", r#"{"id": "absent"}"#]).says(1, "absent");
    daemon.command("rpc item").says(2, "missing field `id`");
}

#[test]
fn completions_and_manual_pages_need_no_daemon() {
    let daemon = Daemon::new("");
    for shell in ["bash", "zsh", "fish"] {
        daemon.command(["completions", shell]).says(0, "requeue");
    }
    daemon.command("man pages").ok();
    assert!(fs::read_to_string(daemon.path("pages/raincheck-items-requeue.1")).unwrap().contains("dry"));
}
