//! The SQLite store and its disk.

use std::fs;

use raincheck_tests::prelude::*;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor};

#[test]
#[ignore = "needs strace"]
fn a_receipt_is_sent_only_after_its_item_is_synced() {
    let backend = Backend::start();
    let daemon = Daemon::new(Front::new(&backend, "async")).on_sqlite();
    let trace = daemon.path("trace");
    // The tracer detaches itself, and prints each call whole, once it has succeeded.
    let calls = "trace=pwrite64,fsync,fdatasync,write,writev,sendto";
    let daemon =
        daemon.under(&["strace", "-Dfyz", "-s", "70000", "-e", calls, "-o", trace.to_str().unwrap()]).started();
    let ids = in_parallel(40, 4, |turn| daemon.submit("/loans/1", json!(format!("<marker {turn}>"))));
    daemon.stop();

    let trace = until("the whole trace", || {
        fs::read_to_string(&trace).ok().filter(|text| ids.iter().all(|id| text.contains(&format!("/_items/{id}"))))
    });
    for (turn, id) in ids.iter().enumerate() {
        let mut before = trace.lines().take_while(|line| !(line.contains("HTTP/1.1 202") && line.contains(id)));
        let marker = format!("<marker {turn}>");
        assert!(before.any(|line| line.contains("-wal>") && line.contains(&marker)), "{id} was not written first");
        assert!(before.any(|line| line.contains("sync(") && line.contains("-wal>")), "{id} was not synced first");
    }
}

#[test]
fn a_store_that_another_program_has_locked_loses_nothing_and_clears_by_itself() {
    let backend = Backend::start();
    let gate = backend.hold();
    let daemon = Daemon::new(Front::new(&backend, "async")).on_sqlite().started();
    let running = daemon.submit("/loans/1", json!({}));
    backend.wait_for(1);
    let options = SqliteConnectOptions::new().filename(daemon.path("raincheck.db")).busy_timeout(PATIENCE);
    let mut other = block_on(options.connect()).unwrap();
    block_on(other.execute("BEGIN IMMEDIATE")).unwrap();

    gate.open();
    daemon.post("/loans/2", json!({})).problem(503);
    until("the cause", || daemon.warning(WarningCode::StoreTrouble).text.contains("locked"));

    block_on(other.close()).unwrap();
    daemon.wait_until_ready();
    assert_eq!(daemon.succeeded(&running).attempts, 1);
    assert_eq!((daemon.settled().len(), backend.count()), (1, 1));
}

#[test]
#[ignore = "needs unshare and the right to mount"]
fn a_disk_that_fills_loses_nothing_repeats_nothing_and_clears_by_itself() {
    let backend = Backend::start();
    backend.always(Reply::new(200).with_body("text/plain", [b'r'; 20_000]));
    let gate = backend.hold();
    let daemon = Daemon::new(Front::new(&backend, "async").connector("timeout = '10m'"));
    let disk = daemon.path("disk").display().to_string();
    // The small disk is mounted for the daemon's process alone, and goes with it.
    let mount = format!("mkdir {disk} && mount -t tmpfs -o size=96m tmpfs {disk} && exec \"$0\" \"$@\"");
    let daemon =
        daemon.setting("store = 'sqlite:disk/raincheck.db'").under(&["unshare", "-rm", "sh", "-c", &mount]).started();
    let ballast = format!("/proc/{}/root{disk}/ballast", daemon.pid());
    fs::write(&ballast, vec![1; 61 << 20]).unwrap();

    let post = || daemon.request("POST", "/loans/1").body("text/plain", [b'q'; 10_000]).send();
    let (taken, refused): (Vec<_>, Vec<_>) =
        in_parallel(600, 8, |_| post()).into_iter().partition(|reply| reply.status == 202);
    assert!(taken.len() > 32 && !refused.is_empty(), "{} were taken", taken.len());
    refused.iter().for_each(|reply| drop(reply.problem(503)));
    daemon.warning(WarningCode::StoreTrouble);
    gate.open();
    stays(millis(1000), "it runs", || daemon.get("/_health").status == 200);

    fs::remove_file(ballast).unwrap();
    daemon.wait_until_ready();
    for reply in &taken {
        assert_eq!(daemon.succeeded(&reply.receipt()).attempts, 1);
    }
    assert_eq!((daemon.settled().len(), backend.count()), (taken.len(), taken.len()));
    daemon.succeeded(&post().receipt());
    until("the warning to go", || daemon.overview().store.error.is_none());
}
