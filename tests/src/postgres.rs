//! A throwaway PostgreSQL, and databases on it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use nix::unistd::{Uid, User};

use crate::port::Port;
use crate::programs::{Ran, run};

/// Waits for its input to close, which it does however the tests end, and then removes the server.
const JANITOR: &str = r#"read -r _; "$0" stop -D "$1/data" -m immediate; rm -rf "$1""#;

/// Whether `RAINCHECK_STORE` asks for the suite to run on PostgreSQL.
pub fn on_postgres() -> bool {
    match std::env::var("RAINCHECK_STORE").as_deref() {
        Ok("postgres") => true,
        Ok("sqlite" | "") | Err(_) => false,
        Ok(other) => panic!("RAINCHECK_STORE is {other:?}; it may be sqlite or postgres"),
    }
}

pub struct Postgres {
    folder: PathBuf,
    port: Port,
    settings: String,
    janitor: Child,
}

impl Postgres {
    /// A server of the caller's own, with PostgreSQL's default durability.
    pub fn start() -> Arc<Self> {
        Self::start_with("", &[])
    }

    /// `settings` are lines for `postgresql.conf`, and `files` go beside it.
    pub fn start_with(settings: &str, files: &[(&str, &str)]) -> Arc<Self> {
        let server = Self::empty(settings);
        server
            .manage("initdb", &["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]);
        server.configure(files);
        server.resume();
        Arc::new(server)
    }

    /// A streaming replica with the same settings, which has not been started.
    pub fn standby(&self) -> Arc<Self> {
        let standby = Self::empty(&self.settings);
        standby
            .manage("pg_basebackup", &["-d", &self.url(), "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]);
        standby.configure(&[]);
        Arc::new(standby)
    }

    pub fn promote(&self) {
        self.manage("pg_ctl", &["promote", "--wait"]);
    }

    fn empty(settings: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("raincheck-postgres-").tempdir().unwrap().keep();
        hand_over(&folder, 0o700);
        let mut janitor = as_owner("sh".as_ref());
        janitor.args(["-c", JANITOR]).arg(tool("pg_ctl")).arg(&folder).process_group(0);
        let janitor = janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        Self { folder, port: Port::reserve(), settings: settings.into(), janitor }
    }

    fn configure(&self, files: &[(&str, &str)]) {
        let settings = format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = ''\nmax_connections = 500\n{}",
            self.port(),
            self.settings
        );
        for (name, content) in [("postgresql.conf", settings.as_str())].iter().chain(files) {
            let path = self.folder.join("data").join(name);
            fs::write(&path, content).unwrap();
            hand_over(&path, 0o600);
        }
    }

    /// Of the database `postgres`, which a standby has too.
    pub fn url(&self) -> String {
        Self::url_at(self.port())
    }

    pub fn url_at(port: u16) -> String {
        url(port, "postgres")
    }

    /// As [`Database::sql`], in the database `postgres`.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        run(self.psql("postgres"), statements).ok().stdout.trim_end().to_owned()
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Stops it in immediate mode, so that it must recover from its log.
    pub fn crash(&self) {
        self.manage("pg_ctl", &["stop", "--mode=immediate"]);
    }

    pub fn resume(&self) {
        self.resume_with(&[]);
    }

    pub fn resume_with(&self, environment: &[(&str, String)]) {
        let mut command = self.manager("pg_ctl", &["start", "--log", self.folder.join("log").to_str().unwrap()]);
        command.envs(environment.iter().cloned());
        run(command, "").ok();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap()
    }

    /// A new, empty database.
    pub fn database(self: &Arc<Self>) -> Arc<Database> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("test{}", MADE.fetch_add(1, Ordering::Relaxed));
        run(self.psql("postgres"), format!("CREATE DATABASE {name}")).ok();
        Arc::new(Database { server: self.clone(), name })
    }

    fn manage(&self, name: &str, options: &[&str]) -> Ran {
        run(self.manager(name, options), "").ok()
    }

    fn manager(&self, name: &str, options: &[&str]) -> Command {
        let mut command = as_owner(&tool(name));
        command.arg("-D").arg(self.folder.join("data")).args(options);
        command
    }

    fn psql(&self, database: &str) -> Command {
        let mut command = Command::new(tool("psql"));
        command.args(["-XAtq", "-v", "ON_ERROR_STOP=1", &url(self.port(), database)]);
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.janitor.wait().ok();
    }
}

pub struct Database {
    server: Arc<Postgres>,
    name: String,
}

impl Database {
    /// A new database on the server that tests share. A test that stops the server starts a [`Postgres`] of its own.
    pub fn create() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Postgres>> = LazyLock::new(|| Postgres::start_with("fsync = off", &[]));
        SHARED.database()
    }

    pub fn server(&self) -> &Postgres {
        &self.server
    }

    pub fn url(&self) -> String {
        self.url_at(self.server.port())
    }

    /// Its URL by way of another port, such as a [`Link`](crate::Link)'s.
    pub fn url_at(&self, port: u16) -> String {
        url(port, &self.name)
    }

    /// `psql`, which reads statements on its standard input.
    pub fn psql(&self) -> Command {
        self.server.psql(&self.name)
    }

    /// Runs statements, and gives their rows as lines with `|` between the columns.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        run(self.psql(), statements).ok().stdout.trim_end().to_owned()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // It may fail, since a test may leave its own server stopped.
        run(self.server.psql("postgres"), format!("DROP DATABASE {} WITH (FORCE)", self.name));
    }
}

fn url(port: u16, database: &str) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/{database}")
}

/// Debian keeps the server's programs off the path, in a folder for each version.
fn tool(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions.map(|version| version.path().join("bin").join(name)).max().unwrap_or_else(|| name.into())
}

/// PostgreSQL refuses to run as root.
fn owner() -> Option<User> {
    Uid::effective().is_root().then(|| User::from_name("postgres").unwrap().expect("PostgreSQL is installed"))
}

fn as_owner(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/");
    if let Some(user) = owner() {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command
}

pub(crate) fn hand_over(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    chown(path, owner().map(|user| user.uid.as_raw()), None).unwrap();
}
