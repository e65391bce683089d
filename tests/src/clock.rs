//! A time of day that a test can set. libfaketime misleads a daemon's or a database's processes, and nothing else.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use crate::daemon::Daemon;

pub struct Clock(TempDir);

impl Clock {
    /// It is so many seconds ahead.
    pub fn ahead(seconds: i64) -> Self {
        let clock = Self(tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap());
        clock.set_ahead(seconds);
        clock
    }

    pub fn set_ahead(&self, seconds: i64) {
        let new = self.0.path().join("new");
        fs::write(&new, format!("{seconds:+}")).unwrap();
        fs::set_permissions(&new, Permissions::from_mode(0o644)).unwrap();
        fs::rename(new, self.0.path().join("offset")).unwrap();
    }

    /// For a process that is to follow it.
    pub fn environment(&self) -> [(&'static str, String); 6] {
        let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
        assert!(Path::new(&library).exists(), "install faketime");
        [
            ("LD_PRELOAD", library),
            ("FAKETIME_TIMESTAMP_FILE", self.0.path().join("offset").display().to_string()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            ("FAKETIME_FORCE_MONOTONIC_FIX", "0".into()),
            ("NO_FAKE_STAT", "1".into()),
        ]
    }

    pub fn mislead(&self, daemon: Daemon) -> Daemon {
        let [(_, library), rest @ ..] = self.environment();
        rest.into_iter().fold(daemon.preloading(library), |daemon, (name, value)| daemon.env(name, value))
    }
}
