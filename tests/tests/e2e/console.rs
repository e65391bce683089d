//! Working in the console, against a real daemon.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use raincheck_tests::prelude::*;

const SIZE: (u16, u16) = (120, 30);

/// So many items, all broken with one cause, and a backend that has since recovered.
fn after_an_outage(backend: &Backend, count: usize) -> (Daemon, Vec<String>) {
    backend.always(422);
    let daemon = Daemon::start(Front::new(backend, "async").service("redact = ['pin']"));
    let submit =
        |number| daemon.submit(&format!("/loans/{number}"), json!({ "note": format!("n{number}."), "pin": "1234" }));
    let ids = (0..count).map(submit).collect();
    daemon.settled();
    until_equal(|| daemon.rows("causes").first().map(|cause| cause["count"].clone()), Some(json!(count)));
    backend.always(200);
    (daemon, ids)
}

fn open(daemon: &Daemon) -> Terminal {
    let mut terminal = Terminal::run(&daemon.console(), SIZE);
    terminal.shows("LIVE");
    terminal
}

#[test]
fn every_screen_shows_the_daemon_at_80_by_24() {
    let backend = Backend::start();
    let (daemon, _) = after_an_outage(&backend, 1);
    daemon.ask("reload");
    let mut terminal = Terminal::run(&daemon.console(), (80, 24));
    terminal.shows("Needs attention");
    for (key, title, row) in [
        ("2", "─ Requestors", "loans"),
        ("3", "─ Queue ", "connect"),
        ("4", "by cause", "422"),
        ("5", "─ Agents", "process-service-queue"),
        ("6", "─ Items", "broken  loan"),
        ("7", "─ Connectors", "core"),
        ("8", "─ Audit", "WHO"),
    ] {
        terminal.press(key).shows(title).shows(row);
    }
}

#[test]
fn a_cause_is_requeued_in_three_keys() {
    let backend = Backend::start();
    let (daemon, ids) = after_an_outage(&backend, 37);
    let mut terminal = open(&daemon);
    terminal.press("4").shows("Its newest item").press("R").shows("Requeue 37 items?").press("y");
    terminal.shows("Requeued 37 items").shows("Nothing is broken");
    assert!(ids.iter().all(|id| daemon.succeeded(id).attempts == 2));
}

#[test]
fn a_question_takes_only_the_items_that_it_counted_and_at_the_pace_given() {
    let backend = Backend::start();
    let (daemon, ids) = after_an_outage(&backend, 3);
    let mut terminal = open(&daemon);
    terminal.press("4").shows("Its newest item").press("R").shows("Requeue 3 items?");
    backend.always(422);
    let late = daemon.broken(&daemon.submit("/loans/9", json!({}))).id;
    backend.always(200);
    terminal.press("p1/h\r").shows("at 1/h?").press("y").shows("Requeued 3 items");
    let waiting =
        |id: &&String| daemon.item(id).next_attempt_at > Some(chrono::Utc::now() + chrono::TimeDelta::minutes(30));
    assert_eq!((ids.iter().filter(waiting).count(), daemon.item(&late).status), (2, Status::Broken));
}

#[test]
fn an_item_is_found_by_text_edited_unmasked_and_requeued() {
    let backend = Backend::start();
    let (daemon, ids) = after_an_outage(&backend, 3);
    daemon.write("editor", "echo \"$(sed s/n1./mended/ \"$1\")\" > \"$1\"; echo \"$1\" > edited; read -r line\n");
    let mut terminal = Terminal::run(daemon.console().env("EDITOR", "sh editor"), SIZE);
    terminal.shows("LIVE").press("6/n1.\r").shows("text n1.").shows(&ids[1][24..]).press("\r").shows("\"n1.\"");

    terminal.press("e");
    until("the editor to have the terminal", || daemon.path("edited").exists() && terminal.is_restored());
    terminal.press("\r").shows("B of JSON").press("y").shows("Requeued 1 item").shows("succeeded");
    assert_eq!(backend.calls()[3].text(), r#"{"note":"mended","pin":"1234"}"#);
    assert!(!terminal.output().contains("\"1234\""), "only the editor may see it unmasked");
    assert!(!fs::exists(fs::read_to_string(daemon.path("edited")).unwrap().trim()).unwrap());
}

#[test]
fn marked_items_are_copied_exported_and_deleted() {
    let backend = Backend::start();
    let (daemon, ids) = after_an_outage(&backend, 3);
    let mut terminal = open(&daemon);
    terminal.press("6").shows(&ids[0][24..]).press("c").shows("clipboard");
    assert!(terminal.output().contains(&format!("\x1b]52;c;{}", BASE64_STANDARD.encode(&ids[2]))));

    terminal.press("  E\x15kept.jsonl\r").shows("Exported 2 items");
    assert_eq!(fs::metadata(daemon.path("kept.jsonl")).unwrap().permissions().mode() & 0o777, 0o600);
    terminal.press("D").shows("Delete 2 items?").press("y").shows("Deleted 2 items").hides(&ids[2][24..]);
    assert_eq!(daemon.items().into_iter().map(|item| item.id).collect::<Vec<_>>(), ids[..1]);
    assert_eq!(daemon.ask("items import kept.jsonl")["done"], 2);
}

#[test]
fn a_long_list_is_paged_to_its_end() {
    let backend = Backend::start();
    let (daemon, ids) = after_an_outage(&backend, 450);
    let mut terminal = open(&daemon);
    terminal.press("6").shows("of 200+").press("G").shows("of 400+").press("G").shows("of 450 ");
    terminal.press("G").shows(&ids[0][24..]);
    terminal.press("-").shows("oldest first").shows("of 200+").shows(&ids[0][24..]);
    terminal.press("G").shows("of 400+").press("G").shows("of 450 ").press("G").shows(&ids[449][24..]);
}

#[test]
fn a_misspelt_name_and_items_that_are_not_broken_are_pointed_out() {
    let daemon =
        Daemon::start(Front::to("http://127.0.0.1:1", "async").processor("backoff = { first = '1h', max = '1h' }"));
    daemon.retrying(&daemon.submit("/loans/1", json!({})), 1);
    let mut terminal = open(&daemon);
    terminal.press("6/queue:servise\r").shows("did you mean `service`?");
    terminal.press(":items requeue --service loan\r").shows("nothing here to requeue").shows("not broken");
}

#[test]
fn a_paused_queue_is_warned_of_and_resumed_from_the_warning() {
    let backend = Backend::start();
    let daemon = Daemon::start(Front::new(&backend, "async"));
    let mut terminal = open(&daemon);
    terminal
        .shows("All is well")
        .press(":queues pause service\r")
        .shows("Pause queue service?")
        .press("y")
        .shows("PAUSED");
    let id = daemon.submit("/loans/1", json!({}));
    terminal
        .shows("queue service  ")
        .press("1\r")
        .shows("─ Queue service")
        .press("p")
        .shows("Resume queue service?")
        .press("y");
    daemon.succeeded(&id);
}

#[test]
fn a_reload_that_fails_shows_why() {
    let daemon = Daemon::start(Front::to("http://127.0.0.1:1", "async"));
    daemon.configure(Front::to("http://127.0.0.1:1", "sometimes"));
    open(&daemon).press("8L").shows("Reload ").press("y").shows("sometimes");
}

#[test]
fn it_rides_out_a_restart_and_sends_nothing_that_was_asked_before() {
    let backend = Backend::start();
    let (daemon, ids) = after_an_outage(&backend, 1);
    let mut terminal = open(&daemon);
    terminal.press("4").shows("Its newest item").press("D").shows("Delete 1 item?");
    daemon.kill();
    terminal.shows("DISCONNECTED").shows("422").press("yDy").shows("This picture is");
    daemon.restart();
    terminal.shows("LIVE").press("6").shows(&ids[0][24..]);
    assert_eq!(daemon.items().len(), 1);
}

#[test]
fn keys_work_while_the_daemon_hangs() {
    let daemon = Daemon::start(Front::to("http://127.0.0.1:1", "async"));
    let mut terminal = open(&daemon);
    daemon.signal(Signal::SIGSTOP);
    terminal.press("43").shows("─ Queue ").shows("DISCONNECTED");
    daemon.signal(Signal::SIGCONT);
    terminal.shows("LIVE");
}
