//! A disk that fails, under a daemon's SQLite store. `disk.c` is its other half, and needs a C compiler.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::daemon::Daemon;
use crate::programs::run;

pub const STORE: &str = "raincheck.db";
pub const LOG: &str = "raincheck.db-wal";
const SECTOR: usize = 512;

pub struct Disk(PathBuf);

impl Disk {
    /// For a daemon that has not been started.
    pub fn under(daemon: Daemon) -> (Daemon, Self) {
        let (source, library) = (daemon.write("disk/disk.c", include_str!("disk.c")), daemon.path("disk/disk.so"));
        let mut compile = Command::new("cc");
        compile.args(["-O1", "-shared", "-fPIC", "-o"]).arg(&library).arg(source);
        run(compile, "").ok();
        let folder = daemon.path("disk");
        (daemon.on_sqlite().preloading(library).env("FAULTY_DISK", &folder), Self(folder))
    }

    /// `flag` is `slow`, `full`, or a file's name and `.fail`.
    pub fn set(&self, flag: &str, is_on: bool) {
        match is_on {
            true => fs::write(self.0.join(flag), "").unwrap(),
            false => drop(fs::remove_file(self.0.join(flag))),
        }
    }

    pub fn fail_next_sync(&self, file: &str) {
        self.set(&format!("{file}.fail"), true);
    }

    /// Kills the daemon. Each sector that it has written but not synced reaches the disk only if `is_lucky` says so.
    pub fn cut_power(&self, daemon: &Daemon, mut is_lucky: impl FnMut() -> bool) {
        daemon.kill();
        for name in [STORE, LOG] {
            let (synced, unsynced) = (self.0.join(name), self.0.join(format!("{name}.unsynced")));
            let Ok(written) = fs::read(daemon.path(name)) else { continue };
            let mut kept = fs::read(&synced).unwrap_or_default();
            for range in fs::read(&unsynced).unwrap_or_default().as_chunks::<8>().0.as_chunks::<2>().0 {
                let [start, length] = range.map(usize::from_ne_bytes);
                let end = (start + length).min(written.len());
                for sector in (start..end).step_by(SECTOR).filter(|_| is_lucky()).map(|at| at..(at + SECTOR).min(end)) {
                    kept.resize(kept.len().max(sector.end), 0);
                    kept[sector.clone()].copy_from_slice(&written[sector]);
                }
            }
            for (path, content) in [(daemon.path(name), &kept[..]), (synced, &kept), (unsynced, &[])] {
                fs::write(path, content).unwrap();
            }
        }
        drop(fs::remove_file(daemon.path("raincheck.db-shm")));
    }
}
