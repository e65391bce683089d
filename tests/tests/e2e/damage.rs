//! A store that is not as it was written: `verify`, `salvage` and `restore`, and a daemon that goes on meanwhile.

use std::fs;

use raincheck_tests::prelude::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const PAGE: usize = 4096;

fn raincheckd(daemon: &Daemon, words: &[&str]) -> Ran {
    let mut command = daemon.program(words);
    command.current_dir(daemon.folder());
    run(command, "")
}

/// For a stopped daemon, which is then started with its queues open. Returns what `salvage` printed.
pub fn salvage_and_restore(daemon: &Daemon) -> String {
    let salvaged = raincheckd(daemon, &["salvage", "--output", "new.db"]).ok();
    raincheckd(daemon, &["restore", "new.db"]).ok();
    raincheckd(daemon, &["verify"]).says(0, "whole");
    daemon.restart();
    daemon.ask("queues resume service");
    salvaged.stdout
}

/// A stopped daemon whose paused queue holds items with the bodies `"<0>…"`, `"<1>…"` and so on.
fn filled(backend: &Backend, count: usize, bytes: usize) -> (Daemon, Vec<String>) {
    let daemon = Daemon::new(Front::new(backend, "async")).on_sqlite().started();
    daemon.ask("queues pause service");
    let ids = in_parallel(count, 1, |turn| daemon.submit("/loans/1", json!(format!("<{turn}>{}", "x".repeat(bytes)))));
    daemon.stop();
    (daemon, ids)
}

/// `change` is given the whole store, and the last place in it that has `text`.
fn damage(daemon: &Daemon, text: &[u8], change: impl Fn(&mut [u8], usize)) {
    let mut bytes = fs::read(daemon.path(STORE)).unwrap();
    let at = bytes.windows(text.len()).rposition(|window| window == text).unwrap();
    change(&mut bytes, at);
    daemon.write(STORE, bytes);
}

fn zero_its_page(bytes: &mut [u8], at: usize) {
    bytes[at / PAGE * PAGE..][..PAGE].fill(0);
}

#[test]
fn an_altered_request_breaks_alone_and_is_never_sent() {
    for (bytes, text) in [(10, &b"<1>"[..]), (100_000, b"<1>"), (10, b"/loans/1")] {
        let backend = Backend::start();
        let (daemon, _) = filled(&backend, 3, bytes);
        raincheckd(&daemon, &["verify"]).says(0, "3 items sound");
        damage(&daemon, text, |bytes, at| bytes[at + 1] ^= 4);
        daemon.restart();
        daemon.ask("queues resume service");
        let broken: Vec<_> = daemon.settled().into_iter().filter(|item| item.status == Status::Broken).collect();
        assert!(broken.len() == 1 && broken[0].error.as_ref().unwrap().contains("checksum"), "{broken:?}");
        raincheckd(&daemon, &["verify"]).says(1, &broken[0].id);
        let exported = daemon.command("items export").ok();
        assert!(exported.stdout.lines().count() == 2 && exported.stderr.contains("left out"), "{}", exported.stderr);

        // An edit vouches for the new body, and for nothing else.
        daemon.command_with(["items", "edit", &broken[0].id, "--body", "-"], "{}").ok();
        daemon.ask(["items", "requeue", &broken[0].id]);
        daemon.settled();
        assert_eq!(backend.count(), if text == b"<1>" { 3 } else { 2 });
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_altered_request_or_history_breaks_alone_on_postgres_too() {
    let (backend, database) = (Backend::start(), Database::create());
    let daemon = Daemon::new(Front::new(&backend, "async")).node("a", &database).started();
    daemon.ask("queues pause service");
    let ids = [0, 1, 2].map(|turn| daemon.loan().header("authorization", "secret").json(json!(turn)).send().receipt());
    raincheckd(&daemon, &["verify"]).says(0, "3 items sound");
    database.sql(
        "UPDATE items SET body = '7' WHERE body = '1';
         UPDATE unfinished SET progress = set_byte(progress, 30, 7) WHERE seq = (SELECT max(seq) FROM items)",
    );
    raincheckd(&daemon, &["verify"]).says(1, "2 faults");
    daemon.ask("queues resume service");
    daemon.succeeded(&ids[0]);
    until_equal(|| daemon.queue("service").broken, 2);
    assert_eq!((daemon.items().len(), backend.count()), (3, 1));
}

#[test]
fn a_damaged_page_of_requests_stops_only_its_own_items() {
    let backend = Backend::start();
    let (daemon, ids) = filled(&backend, 100, 600);
    damage(&daemon, b"<50>", zero_its_page);
    daemon.restart();
    daemon.ask("queues resume service");
    until_equal(|| daemon.queue("service").scheduled + daemon.queue("service").running, 0);
    let (delivered, broken) = (backend.count(), daemon.queue("service").broken);
    assert!((1..6).contains(&broken) && delivered as u64 + broken == 100, "{delivered} and {broken}");
    daemon.warning(WarningCode::StoreDamaged);
    assert_eq!(daemon.get(&format!("/_items/{}", ids[50])).status, 503);
    daemon.succeeded(&daemon.submit("/loans/2", json!({})));
    assert_eq!([daemon.items().len(), daemon.command("items export").ok().stdout.lines().count()], [delivered + 1; 2]);
    daemon.command(["backup", daemon.path("backup").to_str().unwrap()]).says(0, "damaged");

    raincheckd(&daemon, &["salvage", "--output", "new.db"]).says(1, "stop the daemon");
    daemon.stop();
    assert_eq!(salvage_and_restore(&daemon).matches("cannot be read").count() as u64, broken);
    assert_eq!((daemon.items().len(), backend.count()), (delivered + 1, delivered + 1));
}

#[test]
fn a_damaged_page_of_states_stops_only_its_own_items_and_they_are_salvaged() {
    let backend = Backend::start();
    let (daemon, ids) = filled(&backend, 1000, 0);
    let mut bytes = fs::read(daemon.path(STORE)).unwrap();
    // The byte 13 starts a table's leaf.
    let is_of_states =
        |page: &&mut [u8]| page[0] == 13 && page.windows(19).filter(|at| at == b"serviceservice loan").count() > 20;
    bytes.chunks_mut(PAGE).filter(is_of_states).nth(1).unwrap().fill(0);
    daemon.write(STORE, bytes);
    daemon.restart();
    daemon.ask("queues resume service");
    // To write a row, SQLite may have to move rows to the pages beside it, so the items on those may be held back too.
    until("the items that are far from the page", || (backend.count() > 600).then_some(()));
    daemon.warning(WarningCode::StoreDamaged);
    daemon.stop();

    let lost = salvage_and_restore(&daemon).matches("its state is lost").count();
    assert!((20..150).contains(&lost), "{lost}");
    daemon.ask("items requeue --status broken --yes");
    ids.iter().for_each(|id| drop(daemon.succeeded(id)));
    // An item beside the page may have run, though its end could not be written.
    assert!(backend.count() < 1300, "{}", backend.count());
}

#[test]
fn whichever_page_is_lost_salvage_keeps_or_names_every_item() {
    let (backend, mut random) = (Backend::start(), StdRng::seed_from_u64(1));
    let (daemon, _) = filled(&backend, 200, 100);
    let whole = fs::read(daemon.path(STORE)).unwrap();
    // The first few pages hold the schema, and the roots of the tables.
    for page in (0..8).map(|_| random.random_range(25..whole.len() / PAGE)) {
        let mut bytes = whole.clone();
        zero_its_page(&mut bytes, page * PAGE);
        daemon.write(STORE, bytes);
        raincheckd(&daemon, &["verify"]).says(1, "damaged");
        let said = raincheckd(&daemon, &["salvage", "--output", "new.db"]).ok().stdout;
        let sound = 200 - said.lines().filter(|line| line.starts_with("item ")).count();
        assert!(sound > 100 && said.contains(&format!(" {sound} items sound")), "page {page}: {said}");
        fs::remove_file(daemon.path("new.db")).unwrap();
    }
}

#[test]
fn a_restored_store_starts_paused_and_the_old_one_is_kept_with_its_log() {
    let backend = Backend::start();
    backend.always(503);
    let daemon = Daemon::new(Front::new(&backend, "async").processor("max_attempts = 1000")).on_sqlite().started();
    let before = daemon.submit("/loans/1", json!({}));
    daemon.ask(["backup", daemon.path("backup").to_str().unwrap()]);
    let after = daemon.submit("/loans/2", json!({}));
    raincheckd(&daemon, &["restore", "backup"]).says(1, "stop the daemon");
    daemon.kill();
    raincheckd(&daemon, &["restore", "raincheck.toml"]).says(1, "cannot restore");
    let said = raincheckd(&daemon, &["restore", "backup"]).ok().stdout;

    backend.always(200);
    daemon.restart();
    assert!(daemon.warning(WarningCode::StoreRestored).text.contains("paused") && daemon.queue("service").paused);
    assert_eq!(daemon.get(&format!("/_items/{after}")).status, 404);
    ["service", "connect"].into_iter().for_each(|queue| drop(daemon.ask(["queues", "resume", queue])));
    daemon.succeeded(&before);
    until_equal(|| daemon.overview().warnings.len(), 0);

    daemon.stop();
    let kept = said.lines().find_map(|line| line.strip_prefix("The old store is kept as ")?.strip_suffix('.')).unwrap();
    raincheckd(&daemon, &["restore", kept]).says(0, "2 items sound");
}

#[test]
fn a_store_of_format_1_can_be_verified_salvaged_and_restored() {
    let store = include_bytes!("../../fixtures/format-1/sqlite.store");
    let daemon = Daemon::new("").on_sqlite().file(STORE, store).file("backup", store);
    for words in [&["verify"][..], &["salvage", "--output", "new.db"], &["restore", "backup"], &["verify"]] {
        raincheckd(&daemon, words).says(0, "7 items sound");
    }
}

#[test]
fn salvage_does_not_let_a_later_item_overtake_a_lost_one() {
    let backend = Backend::start();
    let daemon = Daemon::new(Front::new(&backend, "async").service("order_by = 'request.path'")).on_sqlite().started();
    daemon.ask("queues pause service");
    let [first, second] = ["<first>", "<second>"].map(|body| daemon.submit("/loans/1", json!(body)));
    daemon.stop();
    damage(&daemon, b"<first>", |bytes, at| bytes[at + 1] ^= 4);
    salvage_and_restore(&daemon);
    assert_eq!(daemon.item(&second).blocked_by, Some(daemon.broken(&first).id));
    daemon.ask(["items", "cancel", &first]);
    daemon.succeeded(&second);
    assert_eq!(backend.count(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_long_value_that_postgres_cannot_read_stops_only_its_own_item() {
    let (backend, database) = (Backend::start(), Postgres::start().database());
    let daemon = Daemon::new(Front::new(&backend, "async")).node("a", &database).started();
    daemon.ask("queues pause service");
    let token: String = (0..500).map(|_| format!("{:016x}", rand::random::<u64>())).collect();
    daemon.loan().header("authorization", token).send().receipt();
    let sound = daemon.submit("/loans/2", json!({}));
    let long_values = database.sql(
        "CHECKPOINT; SELECT current_setting('data_directory') || '/' || pg_relation_filepath(reltoastrelid)
         FROM pg_class WHERE relname = 'unfinished'",
    );
    database.server().crash();
    fs::write(long_values, [0xff; 8192]).unwrap();
    database.server().resume();
    daemon.restart();
    daemon.ask("queues resume service");
    daemon.succeeded(&sound);
    daemon.warning(WarningCode::StoreDamaged);
    assert_eq!((daemon.queue("service").broken, backend.count()), (1, 1));
}
