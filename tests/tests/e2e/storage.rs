//! Backups of the SQLite store, and the space that it takes.

use std::fs;
use std::io::Write;

use raincheck_tests::prelude::*;

const MIB: u64 = 1 << 20;

fn post(daemon: &Daemon, bytes: usize) -> Reply {
    daemon.request("POST", "/loans/1").body("text/plain", vec![b'q'; bytes]).send()
}

fn size(daemon: &Daemon, name: &str) -> u64 {
    fs::metadata(daemon.path(name)).unwrap().len()
}

#[test]
fn a_backup_taken_under_load_restores_every_earlier_receipt() {
    let backend = Backend::start();
    let front = Front::new(&backend, "async");
    let daemon = Daemon::new(&front).on_sqlite().started();
    let keyed = |daemon: &Daemon| daemon.request("POST", "/loans/1").header("idempotency-key", "k").send().receipt();
    let done = keyed(&daemon);
    daemon.succeeded(&done);
    daemon.ask("queues pause service");
    let waiting = in_parallel(50, 4, |turn| daemon.submit("/loans/2", json!(turn)));
    let copy = daemon.path("copy.db");
    std::thread::scope(|scope| {
        let backup = scope.spawn(|| daemon.command(["backup", copy.to_str().unwrap()]));
        while !backup.is_finished() {
            daemon.submit("/loans/3", json!({}));
        }
        backup.join().unwrap().ok();
    });
    daemon.command(["backup", copy.to_str().unwrap()]).says(1, "exists already");
    daemon.kill();

    let restored = Daemon::new(&front).on_sqlite().file("raincheck.db", fs::read(copy).unwrap()).started();
    assert!(restored.queue("service").paused && keyed(&restored) == done);
    restored.ask("queues resume service");
    waiting.iter().for_each(|id| assert_eq!(restored.succeeded(id).attempts, 1));
    assert_eq!(
        (restored.settled().len(), backend.paths().iter().filter(|path| *path == "/loans/1").count()),
        (backend.count(), 1)
    );
}

#[test]
#[ignore = "writes 300 MB"]
fn the_log_stays_bounded_and_pruned_space_is_used_again() {
    let front = Front::to("http://127.0.0.1:9", "async").steps("{ set = { seen = 'true' } }");
    let daemon = Daemon::new(front.processor("keep_succeeded = '1ms'")).on_sqlite().started();
    for _ in 0..8 {
        in_parallel(100, 4, |_| {
            post(&daemon, 200_000).receipt();
            daemon.overview();
            assert!(size(&daemon, "raincheck.db-wal") < 96 * MIB);
        });
        until("the items to be pruned", || daemon.items().is_empty());
    }
    daemon.stop();
    assert!(size(&daemon, "raincheck.db") < 25 * MIB, "160 MB passed through, 20 at a time");
}

#[test]
#[ignore = "needs unshare and the right to mount"]
fn on_a_disk_that_others_have_filled_deleting_items_makes_room() {
    let backend = Backend::start();
    let daemon = crate::disk::on_a_disk_of("128m", Daemon::new(Front::new(&backend, "async"))).started();
    daemon.ask("queues pause service");
    in_parallel(130, 4, |_| post(&daemon, 100_000).receipt());
    let mut hog =
        fs::File::create(format!("/proc/{}/root{}", daemon.pid(), daemon.path("disk/hog").display())).unwrap();
    while hog.write_all(&[1; 4096]).is_ok() {}

    until("a refusal", || post(&daemon, 100_000).status == 503);
    until("the cause", || daemon.warning(WarningCode::StoreTrouble).text.contains("delete items"));
    stays(millis(2000), "it is not ready", || !daemon.is_ready() && post(&daemon, 1).status == 503);
    assert_eq!(daemon.log().matches("can be written again").count(), 0);

    assert!(daemon.ask("items delete --status scheduled --yes")["done"].as_u64() >= Some(130));
    daemon.wait_until_ready();
    let taken = std::iter::repeat_with(|| post(&daemon, 100_000)).take(400).take_while(|reply| reply.status == 202);
    let taken = taken.count();
    assert!((100..400).contains(&taken), "{taken} were taken");
    assert_eq!(daemon.ask("items delete --status scheduled --yes")["done"], taken);
    daemon.wait_until_ready();
}
