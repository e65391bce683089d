//! A real daemon in a folder of its own.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

use crate::client::{Client, Request};
use crate::message::Reply;
use crate::port::Port;
use crate::postgres::{Database, on_postgres};
use crate::programs::{Ran, raincheckd, run};
use crate::raw::Raw;
use crate::wait::until;

/// Dropping it kills the process and, if the test is failing, prints the end of its log.
pub struct Daemon {
    process: Mutex<Option<Child>>,
    client: Mutex<Client>,
    rules: Mutex<String>,
    settings: Mutex<toml::Table>,
    environment: Vec<(OsString, OsString)>,
    wrapper: Vec<String>,
    database: Mutex<Option<Arc<Database>>>,
    port: Port,
    folder: TempDir,
}

/// Setting one up.
impl Daemon {
    /// Starts a daemon and waits until it is ready. `rules` is the whole configuration but for `[daemon]`.
    #[track_caller]
    pub fn start(rules: impl Display) -> Self {
        Self::new(rules).started()
    }

    /// A daemon that has not been started.
    pub fn new(rules: impl Display) -> Self {
        let port = Port::reserve();
        let listen = port.address().to_string();
        Self {
            process: Mutex::default(),
            client: Mutex::new(Client::new(format!("http://{listen}"))),
            rules: Mutex::new(rules.to_string()),
            settings: Mutex::new(toml::toml! { listen = listen }),
            environment: Vec::new(),
            wrapper: Vec::new(),
            database: Mutex::default(),
            port,
            folder: tempfile::Builder::new().prefix("raincheck-").tempdir().unwrap(),
        }
    }

    /// Adds or replaces keys of `[daemon]`, given as TOML.
    pub fn setting(self, keys: &str) -> Self {
        self.set(keys);
        self
    }

    /// Keeps it on SQLite whatever `RAINCHECK_STORE` says.
    pub fn on_sqlite(self) -> Self {
        self.setting("store = 'sqlite:raincheck.db'")
    }

    /// Makes it a node of the cluster on this database.
    pub fn node(self, name: &str, database: &Arc<Database>) -> Self {
        self.join(database.clone());
        self.setting(&format!("node = '{name}'"))
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.write(name, content);
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Adds a library to `LD_PRELOAD`.
    pub fn preloading(self, library: impl Into<OsString>) -> Self {
        let earlier = self.environment.iter().rfind(|(name, _)| name == "LD_PRELOAD").map(|(_, all)| all.clone());
        let all = earlier.into_iter().chain([library.into()]).collect::<Vec<_>>().join(" ".as_ref());
        self.env("LD_PRELOAD", all)
    }

    /// Runs it under a program that becomes it, such as `prlimit --nofile=64`.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(ToString::to_string).collect();
        self
    }

    #[track_caller]
    pub fn started(self) -> Self {
        self.launch();
        self.wait_until_ready();
        self
    }

    fn join(&self, database: Arc<Database>) {
        // A killed node's items wait out its lease, but a busy machine can stall a live one for seconds.
        self.settings.lock().entry("lease").or_insert("10s".into());
        self.set(&format!("store = '{}'", database.url()));
        *self.database.lock() = Some(database);
    }
}

/// Its files.
impl Daemon {
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn socket(&self) -> PathBuf {
        self.path(self.settings.lock().get("socket").and_then(toml::Value::as_str).unwrap_or("raincheck.sock"))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, content)).unwrap();
        path
    }

    /// Changes keys of `[daemon]` for the next [`configure`](Self::configure), reload or start.
    pub fn set(&self, keys: &str) {
        self.settings.lock().extend(keys.parse::<toml::Table>().unwrap());
    }

    /// Rewrites the configuration file, and tells the daemon nothing.
    pub fn configure(&self, rules: impl Display) {
        *self.rules.lock() = rules.to_string();
        self.config();
    }

    /// Writes the configuration file, and gives its path.
    pub fn config(&self) -> PathBuf {
        if on_postgres() && !self.settings.lock().contains_key("store") {
            self.join(Database::create());
        }
        let settings: String = self.settings.lock().iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
        self.write("raincheck.toml", format!("[daemon]\n{settings}\n{}", self.rules.lock()))
    }

    /// Its PostgreSQL database, if it is on one.
    pub fn database(&self) -> Option<Arc<Database>> {
        self.database.lock().clone()
    }

    /// All that it has written to either stream, over every start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("daemon.log")).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn logs(&self, text: &str) {
        until(&format!("the log to say {text:?}"), || self.log().contains(text));
    }
}

/// Its process.
impl Daemon {
    /// `raincheckd WORDS --config FILE`, with this daemon's environment.
    pub fn program(&self, words: &[&str]) -> Command {
        let mut command = raincheckd();
        if let Some((wrapper, options)) = self.wrapper.split_first() {
            let program = command.get_program().to_owned();
            command = Command::new(wrapper);
            command.args(options).arg(program);
        }
        command.args(words).arg("--config").arg(self.config());
        // Tests may themselves run under systemd, whose directories and sockets are not theirs to use.
        for name in ["STATE_DIRECTORY", "RUNTIME_DIRECTORY", "NOTIFY_SOCKET", "JOURNAL_STREAM"] {
            command.env_remove(name);
        }
        command.envs(self.environment.iter().cloned());
        command
    }

    #[track_caller]
    pub fn check(&self) -> Ran {
        run(self.program(&["check"]), "")
    }

    /// Runs a daemon that is expected to refuse to start.
    #[track_caller]
    pub fn refusal(&self) -> Ran {
        run(self.program(&[]), "")
    }

    /// Starts the process and does not wait for it.
    #[track_caller]
    pub fn launch(&self) {
        assert!(self.process.lock().is_none() || self.exit_status().is_some(), "the daemon is already running");
        let log = File::options().create(true).append(true).open(self.path("daemon.log")).unwrap();
        let child = self.program(&[]).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn();
        *self.process.lock() = Some(child.unwrap());
        *self.client.lock() = Client::new(self.url());
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        let socket = self.socket();
        until("the daemon to be ready", || {
            assert_eq!(self.exit_status(), None, "the daemon ended");
            self.is_ready() && UnixStream::connect(&socket).is_ok()
        });
    }

    pub fn is_ready(&self) -> bool {
        self.request("GET", "/_ready").try_send().is_ok_and(|reply| reply.status == 200)
    }

    pub fn pid(&self) -> u32 {
        self.process.lock().as_ref().expect("a running daemon").id()
    }

    /// The most memory that has been resident since it started.
    pub fn peak_mib(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("a running daemon");
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
        peak.map(|kib: usize| kib >> 10).expect("a peak")
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        assert_eq!(self.exit_status(), None, "the daemon has ended");
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
        if signal == Signal::SIGSTOP {
            // Its other threads run on until one of them has taken the signal.
            let stat = format!("/proc/{}/stat", self.pid());
            until("the daemon to stand still", || fs::read_to_string(&stat).unwrap().contains(") T"));
        }
    }

    /// SIGKILL, if it is running.
    pub fn kill(&self) {
        if let Some(mut child) = self.process.lock().take() {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }

    /// SIGTERM, which must end it cleanly.
    #[track_caller]
    pub fn stop(&self) {
        self.signal(Signal::SIGTERM);
        assert_eq!(self.wait_for_exit().code(), Some(0));
    }

    /// Kills it if it is running, starts it, and waits until it is ready.
    #[track_caller]
    pub fn restart(&self) {
        self.kill();
        self.launch();
        self.wait_until_ready();
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.process.lock().as_mut()?.try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        until("the daemon to exit", || self.exit_status())
    }
}

/// Calling it.
impl Daemon {
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    pub fn raw(&self) -> Raw {
        Raw::connect(self.address())
    }

    pub fn request(&self, method: &str, path: &str) -> Request {
        self.client.lock().request(method, path)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.request("GET", path).send()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.request("POST", path).json(body).send()
    }

    /// Posts a request that must get a receipt, and gives the item's ID.
    #[track_caller]
    pub fn submit(&self, path: &str, body: Value) -> String {
        self.post(path, body).receipt()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if std::thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- log of {} ---\n{}", self.address(), lines[lines.len().saturating_sub(30)..].join("\n"));
        } else {
            assert!(!log.contains("panicked at"), "the daemon panicked:\n{log}");
        }
    }
}
