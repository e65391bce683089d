//! Moving items between stores.

use raincheck_tests::prelude::*;

/// Fills a SQLite store with items of every kind, moves them, and lets them finish in their new home.
fn move_into(prepare: impl FnOnce(Daemon) -> Daemon) {
    let backend = Backend::start();
    backend.answer(|call| if call.path == "/loans/bad" { 404 } else { 200 });
    let front = Front::new(&backend, "async").service("order_by = 'request.params.number'");
    let front = front.steps("{ call = 'core', path = '/first' }, { forward = 'core' }");
    let old = Daemon::new(&front).on_sqlite().started();
    let keyed = |daemon: &Daemon| daemon.request("POST", "/loans/good").header("idempotency-key", "k").send().receipt();
    let done = old.succeeded(&keyed(&old)).id;
    let broken = old.broken(&old.request("POST", "/loans/bad").body("image/png", [0xff, 0]).send().receipt()).id;
    let blocked = old.submit("/loans/bad", json!({}));
    let cancelled = old.submit("/loans/bad", json!({}));
    old.ask(["items", "cancel", &cancelled]);
    old.ask("call core --delay 5h");
    let export = old.command("items export").ok().stdout;

    let new = prepare(Daemon::new(&front)).started();
    let import = || new.command_with("--json items import", &export).ok().json();
    assert_eq!([import(), import()], [json!({ "done": 5, "skipped": 0 }), json!({ "done": 0, "skipped": 5 })]);
    for item in old.items() {
        assert_eq!(json!(new.detail(&item.id)), json!(old.detail(&item.id)));
    }
    until_equal(
        || (new.queue("service").broken, new.queue("service").blocked, new.queue("connect").scheduled),
        (1, 1, 1),
    );
    assert_eq!((keyed(&new), new.get(&format!("/_items/{done}/result")).status), (done, 200));

    backend.always(200);
    new.ask(["items", "requeue", &broken]);
    new.succeeded(&blocked);
    let calls = backend.calls();
    assert_eq!(backend.paths()[4..], ["/loans/bad", "/first", "/loans/bad"]);
    assert_eq!(
        (&calls[4].body, calls[4].header("idempotency-key")),
        (&calls[3].body, calls[3].header("idempotency-key"))
    );
}

#[test]
fn an_import_keeps_ids_keys_checkpoints_and_history() {
    move_into(|daemon| daemon);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_sqlite_store_moves_into_postgres_whole() {
    move_into(|daemon| daemon.node("a", &Database::create()));
}

#[test]
fn an_item_exported_while_running_runs_again_where_it_is_imported() {
    let backend = Backend::start();
    backend.hold();
    let [old, new] = [(); 2].map(|()| Daemon::start(Front::new(&backend, "async")));
    let id = old.submit("/loans/1", json!({}));
    backend.wait_for(1);
    backend.always(200);
    new.command_with("items import", old.command("items export").ok().stdout).ok();
    new.succeeded(&id);
}

#[test]
fn an_export_imports_the_same_however_windows_saved_it() {
    let backend = Backend::start();
    let old = Daemon::start(Front::new(&backend, "async"));
    let ids = ["Köln", "日本 🌧"].map(|town| old.succeeded(&old.submit("/loans/1", json!({ "town": town }))).id);
    let export = old.command("items export").ok().stdout;
    let saved = format!("\u{feff}{}", export.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(bytes).collect::<Vec<_>>();

    let new = Daemon::start(Front::new(&backend, "async"));
    for file in [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), saved.clone().into_bytes()] {
        new.write("saved.jsonl", &file);
        assert_eq!(new.ask("items import saved.jsonl"), json!({ "done": 2, "skipped": 0 }));
        assert_eq!(new.command("items export").ok().stdout, export);
        new.command_with("items import", &file).says(0, "skipped 2");
        new.ask(["items", "delete", &ids[0], &ids[1]]);
    }
}

#[test]
fn an_empty_import_fails_and_a_bad_line_is_named_once() {
    let daemon = Daemon::start("");
    for empty in [&b""[..], b"\r\n\n", b"\xff\xfe", b"\xff\xfe\r\0\n\0", b"\xef\xbb\xbf"] {
        daemon.command_with("items import", empty).says(1, "no items in the input");
    }
    for bad in [&b"\n\n{\"item\": 5}\n"[..], b"\n\noops", b"\n\n{\"item\": \"K\xf6ln\"}"] {
        let refused = daemon.command_with("items import", bad);
        refused.says(1, "line 3");
        assert_eq!(refused.stderr.matches("line").count(), 1, "{refused:?}");
    }
}

#[test]
fn a_damaged_export_is_refused() {
    let backend = Backend::start();
    let [old, new] = [(); 2].map(|()| Daemon::start(Front::new(&backend, "async")));
    old.succeeded(&old.submit("/loans/1", json!({})));
    let mut record = old.command("items export").ok().json();
    record["internal"] = "damaged".into();
    for input in [record.to_string(), "{\"item\": ".into()] {
        assert_eq!(new.command_with("items import", input).code, 1);
    }
    assert!(new.items().is_empty());
}
