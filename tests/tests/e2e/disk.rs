//! The SQLite store and its disk.

use std::fs;

use raincheck_tests::prelude::*;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor};

/// The small disk is mounted at `disk` for the daemon's process alone, and goes with it.
pub fn on_a_disk_of(size: &str, daemon: Daemon) -> Daemon {
    let disk = daemon.path("disk").display().to_string();
    let mount = format!("mkdir {disk} && mount -t tmpfs -o size={size} tmpfs {disk} && exec \"$0\" \"$@\"");
    daemon.setting("store = 'sqlite:disk/raincheck.db'").under(&["unshare", "-rm", "sh", "-c", &mount])
}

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
    let daemon = on_a_disk_of("96m", Daemon::new(Front::new(&backend, "async").connector("timeout = '10m'"))).started();
    let ballast = format!("/proc/{}/root{}", daemon.pid(), daemon.path("disk/ballast").display());
    fs::write(&ballast, vec![1; 50 << 20]).unwrap();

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

#[test]
#[ignore = "needs unshare and the right to mount"]
fn a_backlog_that_has_filled_the_disk_drains_by_itself() {
    let backend = Backend::start();
    backend.always(Reply::new(200).with_body("text/plain", [b'r'; 10_000]));
    let daemon = on_a_disk_of("128m", Daemon::new(Front::new(&backend, "async"))).started();
    daemon.ask("queues pause service");
    let post = || daemon.request("POST", "/loans/1").body("text/plain", [b'q'; 100_000]).send();
    let taken = std::iter::repeat_with(post).take_while(|reply| reply.status == 202).count();
    until("the cause", || daemon.warning(WarningCode::StoreTrouble).text.contains("its disk is full"));
    daemon.ask("queues resume service");
    assert!(taken > 400 && daemon.settled().iter().all(|item| item.status == Status::Succeeded), "{taken} were taken");
    assert_eq!(backend.count(), taken);
}

#[test]
fn a_sync_that_fails_in_a_checkpoint_loses_nothing_even_to_a_power_cut() {
    for cuts_at_once in [true, false] {
        let backend = Backend::start();
        let (daemon, disk) = Disk::under(Daemon::new(Front::new(&backend, "async")));
        let daemon = daemon.started();
        daemon.ask("queues pause service");
        disk.fail_next_sync(STORE);
        let post = || daemon.request("POST", "/loans/1").body("text/plain", [b'q'; 200_000]).try_send().ok();
        let receipts: Vec<_> = std::iter::repeat_with(post)
            .take(1000)
            .map_while(|reply| reply.filter(|reply| reply.status != 503).map(|reply| reply.receipt()))
            .collect();
        assert_eq!(daemon.wait_for_exit().code(), Some(1));
        if !cuts_at_once {
            daemon.restart();
        }
        disk.cut_power(&daemon, || false);
        daemon.restart();
        assert!(daemon.warning(WarningCode::StoreTrouble).text.contains("failed to sync"));
        daemon.ask("queues resume service");
        receipts.iter().for_each(|id| drop(daemon.succeeded(id)));
    }
}

#[test]
fn files_that_are_deleted_or_replaced_are_written_again_and_lose_nothing() {
    let faults: [fn(&Daemon); 4] = [
        |daemon| fs::remove_file(daemon.path(STORE)).unwrap(),
        |daemon| fs::remove_file(daemon.path(LOG)).unwrap(),
        |daemon| {
            [STORE, LOG, "raincheck.db-shm"].into_iter().for_each(|name| fs::remove_file(daemon.path(name)).unwrap())
        },
        |daemon| fs::rename(daemon.path("backup"), daemon.path(STORE)).unwrap(),
    ];
    for fault in faults {
        let backend = Backend::start();
        let daemon = Daemon::new(Front::new(&backend, "async")).on_sqlite().started();
        daemon.ask(["backup", daemon.path("backup").to_str().unwrap()]);
        daemon.ask("queues pause service");
        let id = daemon.submit("/loans/1", json!({}));
        fault(&daemon);
        assert!(!daemon.loan().try_send().is_ok_and(|reply| reply.status == 202));
        assert_eq!(daemon.wait_for_exit().code(), Some(1));
        daemon.restart();
        assert!(daemon.warning(WarningCode::StoreTrouble).text.contains("deleted or replaced"));
        daemon.ask("queues resume service");
        daemon.succeeded(&id);
    }
}

#[test]
fn a_store_that_is_emptied_beside_its_log_is_refused_and_can_be_salvaged() {
    let backend = Backend::start();
    let daemon = Daemon::new(Front::new(&backend, "async")).on_sqlite().started();
    daemon.ask("queues pause service");
    let ids = in_parallel(20, 1, |turn| daemon.submit("/loans/1", json!(turn)));
    // Held still, so that this does not fall in the middle of a commit.
    daemon.signal(Signal::SIGSTOP);
    daemon.write(STORE, "");
    daemon.signal(Signal::SIGCONT);
    assert_eq!(daemon.wait_for_exit().code(), Some(1));
    daemon.logs("emptied or written over");
    (0..2).for_each(|_| daemon.refusal().says(1, "raincheckd salvage"));
    crate::damage::salvage_and_restore(&daemon);
    ids.iter().for_each(|id| drop(daemon.succeeded(id)));
}

#[test]
fn a_stop_does_not_abandon_a_store_that_has_just_been_deleted() {
    let backend = Backend::start();
    let daemon = Daemon::new(Front::new(&backend, "async")).on_sqlite().started();
    let id = daemon.submit("/loans/1", json!({}));
    daemon.signal(Signal::SIGSTOP);
    fs::remove_file(daemon.path(STORE)).unwrap();
    [Signal::SIGTERM, Signal::SIGCONT].into_iter().for_each(|signal| daemon.signal(signal));
    assert_eq!(daemon.wait_for_exit().code(), Some(1));
    daemon.restart();
    daemon.succeeded(&id);
}

#[test]
fn a_file_that_is_written_over_in_place_stops_the_receipts_and_does_no_more_harm() {
    for name in [LOG, STORE] {
        let backend = Backend::start();
        let daemon = Daemon::new(Front::new(&backend, "async")).on_sqlite().started();
        let fill = || in_parallel(20, 1, |_| daemon.submit("/loans/1", json!("x".repeat(3000))));
        daemon.ask("queues pause service");
        daemon.stop();
        let older = fs::read(daemon.path(STORE)).unwrap();
        daemon.restart();
        let safe = fill();
        daemon.stop();
        daemon.restart();
        fill();

        daemon.write(name, if name == STORE { older } else { Vec::new() });
        assert_eq!(daemon.wait_for_exit().code(), Some(1));
        if name == STORE {
            daemon.refusal().says(1, "the store is damaged");
            continue;
        }
        daemon.restart();
        assert!(daemon.warning(WarningCode::StoreTrouble).text.contains("may be lost"));
        safe.iter().for_each(|id| drop(daemon.item(id)));
    }
}
