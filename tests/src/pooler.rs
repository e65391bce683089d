//! PgBouncer, in front of a throwaway PostgreSQL.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::outside::Server;
use crate::port::Port;
use crate::postgres::{Postgres, hand_over};

pub struct Pooler {
    _server: Server,
    port: Port,
    _folder: TempDir,
}

impl Pooler {
    /// Debian 12's, which is 1.18. `settings` are lines for its file.
    pub fn old(server: &Postgres, settings: &str) -> Self {
        Self::start(Path::new("/usr/sbin/pgbouncer"), server, settings)
    }

    /// The one that `.ci/unpack-pgbouncer target/pgbouncer` gives.
    pub fn recent(server: &Postgres, settings: &str) -> Self {
        Self::start(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/pgbouncer/pgbouncer"), server, settings)
    }

    fn start(program: &Path, server: &Postgres, settings: &str) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), Port::reserve());
        let (file, users) = (folder.path().join("pgbouncer.ini"), folder.path().join("users"));
        let text = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\n\
             unix_socket_dir =\nauth_type = trust\nauth_file = {}\n{settings}\n",
            server.port(),
            port.number(),
            users.display()
        );
        fs::write(&file, text).and_then(|()| fs::write(&users, "\"postgres\" \"\"\n")).unwrap();
        [folder.path(), &file, &users].into_iter().for_each(|path| hand_over(path, 0o700));
        let mut command = Command::new(program);
        // It refuses to run as root.
        command.args(nix::unistd::geteuid().is_root().then_some("--user=postgres")).arg(file);
        Self { _server: Server::start(&mut command, port.number()), port, _folder: folder }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }
}
