//! A throwaway RabbitMQ, its queues, and Qpid Proton to send to them and read them.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::certificates::Authority;
use crate::port::Port;
use crate::programs::run;
use crate::wait::{PATIENCE, until, until_within};

/// Obeys a word a line. Its input closes however the tests end, and then it removes all that it started.
const JANITOR: &str = r#"
epmd -address 127.0.0.1 </dev/null & epmd=$!
while read -r order; do
    case $order in
        start) rabbitmq-server </dev/null >>"$0/log" 2>&1 & server=$! ;;
        *) kill -s "$order" "$server"; wait "$server"; server=; echo halted >>"$0/log" ;;
    esac
done
kill -s KILL $server "$epmd"; wait; rm -rf "$0"
"#;

/// Queues are declared as the broker boots, so it has a stock of them.
const QUEUES: usize = 64;

pub struct Rabbit {
    folder: PathBuf,
    /// AMQP, AMQP over TLS, Erlang's distribution, and its port mapper.
    ports: [Port; 4],
    authority: Authority,
    janitor: Mutex<Child>,
    queues_taken: AtomicUsize,
}

impl Rabbit {
    /// The password of the user `raincheck`. It needs escaping in a URL.
    pub const PASSWORD: &str = "p@ss/word";

    /// The broker that tests share. A test that stops the broker starts one of its own.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Rabbit>> = LazyLock::new(Rabbit::start);
        SHARED.clone()
    }

    pub fn start() -> Arc<Self> {
        let folder = tempfile::Builder::new().prefix("raincheck-rabbit-").tempdir().unwrap().keep();
        let ports = [(); 4].map(|()| Port::reserve());
        let janitor = Mutex::new(janitor(&folder, &ports).spawn().unwrap());
        let rabbit = Self { folder, ports, authority: Authority::generate(), janitor, queues_taken: 0.into() };
        rabbit.configure();
        // Finding none, the broker would start a port mapper that outlives it.
        until("epmd, from RabbitMQ in target/rabbitmq or on the PATH", || {
            TcpStream::connect(rabbit.ports[3].address()).is_ok()
        });
        rabbit.resume();
        Arc::new(rabbit)
    }

    fn configure(&self) {
        let (folder, [plain, tls, ..]) = (self.folder.display(), self.ports.each_ref().map(Port::address));
        let settings = format!(
            "listeners.tcp.default = {plain}\nlisteners.ssl.default = {tls}\n\
             ssl_options.certfile = {folder}/cert.pem\nssl_options.keyfile = {folder}/key.pem\n\
             definitions.import_backend = local_filesystem\ndefinitions.local.path = {folder}/definitions.json\n\
             definitions.skip_if_unchanged = true\nlog.console = true\nlog.file = false\n"
        );
        let queue = |vhost, name: &str, arguments| json!({ "vhost": vhost, "name": name, "durable": true, "auto_delete": false, "arguments": arguments });
        let mut queues: Vec<_> = (0..QUEUES).map(|number| queue("/", &format!("q{number}"), json!({}))).collect();
        queues.push(queue("/", "holds-one", json!({ "x-max-length": 1, "x-overflow": "reject-publish" })));
        queues.push(queue("branch", "in-branch", json!({ "x-queue-type": "quorum" })));
        let user = |name, password| json!({ "name": name, "password": password, "tags": [] });
        let permissions = [("guest", "/"), ("raincheck", "/"), ("raincheck", "branch")]
            .map(|(user, vhost)| json!({ "user": user, "vhost": vhost, "configure": "", "write": ".*", "read": ".*" }));
        let definitions = json!({
            "vhosts": [{ "name": "/" }, { "name": "branch" }],
            "users": [user("guest", "guest"), user("raincheck", Self::PASSWORD)],
            "permissions": permissions,
            "queues": queues,
        });
        let identity = self.authority.issue("broker");
        for (name, content) in [
            ("rabbitmq.conf", settings),
            ("definitions.json", definitions.to_string()),
            ("plugins", "[].".into()),
            ("cert.pem", identity.cert),
            ("key.pem", identity.key),
        ] {
            fs::write(self.folder.join(name), content).unwrap();
        }
    }

    pub fn port(&self) -> u16 {
        self.ports[0].number()
    }

    pub fn tls_port(&self) -> u16 {
        self.ports[1].number()
    }

    /// What signed its certificate.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port())
    }

    /// By way of another port, such as a [`Link`](crate::Link)'s.
    pub fn url_at(port: u16) -> String {
        format!("amqp://raincheck:p%40ss%2Fword@127.0.0.1:{port}")
    }

    /// A durable queue that no other test has.
    pub fn queue(self: &Arc<Self>) -> Mailbox {
        let number = self.queues_taken.fetch_add(1, Ordering::Relaxed);
        assert!(number < QUEUES, "the broker's stock of queues has run out");
        self.at(&format!("/queues/q{number}"))
    }

    pub fn at(self: &Arc<Self>, address: &str) -> Mailbox {
        Mailbox { rabbit: self.clone(), address: address.to_owned() }
    }

    /// Shuts it down in good order.
    pub fn stop(&self) {
        self.order("TERM", "halted");
    }

    pub fn resume(&self) {
        self.order("start", "Server startup complete");
    }

    fn order(&self, word: &str, done: &str) {
        let log = || fs::read_to_string(self.folder.join("log")).unwrap_or_default();
        let before = log().len();
        writeln!(self.janitor.lock().stdin.as_ref().unwrap(), "{word}").unwrap();
        until_within(PATIENCE * 5, &format!("RabbitMQ to log {done:?}"), || {
            let log = log();
            assert!(!log.contains("BOOT FAILED"), "{log}");
            log[before..].contains(done)
        });
    }
}

impl Drop for Rabbit {
    fn drop(&mut self) {
        self.janitor.lock().wait().ok();
    }
}

fn janitor(folder: &Path, ports: &[Port; 4]) -> Command {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/rabbitmq/bin");
    let path = format!("{}:{}", installed.display(), std::env::var("PATH").unwrap_or_default());
    let mut command = Command::new("sh");
    command.args(["-c", JANITOR]).arg(folder).process_group(0).stdin(Stdio::piped());
    command.stdout(Stdio::null()).stderr(Stdio::null()).env("PATH", path).env("HOME", folder);
    command.envs([
        ("RABBITMQ_CONFIG_FILE", folder.join("rabbitmq.conf")),
        ("RABBITMQ_ENABLED_PLUGINS_FILE", folder.join("plugins")),
        ("RABBITMQ_MNESIA_BASE", folder.join("data")),
        ("RABBITMQ_LOG_BASE", folder.join("logs")),
        ("ERL_CRASH_DUMP", folder.join("crash")),
    ]);
    command.envs([
        ("RABBITMQ_NODENAME", "rabbit@localhost"),
        ("RABBITMQ_DIST_PORT", &ports[2].number().to_string()),
        ("ERL_EPMD_PORT", &ports[3].number().to_string()),
        ("ERL_EPMD_ADDRESS", "127.0.0.1"),
        ("ERL_AFLAGS", "-kernel inet_dist_use_interface {127,0,0,1}"),
        // With this the script becomes the server, so a signal reaches it.
        ("RUNNING_UNDER_SYSTEMD", "true"),
    ]);
    command
}

/// An address at a broker, as Qpid Proton sees it. `tests/clients/proton_peer.py` says how messages are written as JSON.
pub struct Mailbox {
    rabbit: Arc<Rabbit>,
    pub address: String,
}

impl Mailbox {
    /// Returns once the broker has them all.
    #[track_caller]
    pub fn send(&self, messages: impl IntoIterator<Item = Value>) {
        self.proton(&["send"], &Value::from_iter(messages).to_string());
    }

    /// Takes so many messages, which must come.
    #[track_caller]
    pub fn take(&self, count: usize) -> Vec<Value> {
        serde_json::from_str(&self.proton(&["take", &count.to_string()], "")).unwrap()
    }

    /// Takes all that are there now. Those that a listener holds unsettled are not.
    #[track_caller]
    pub fn rest(&self) -> Vec<Value> {
        serde_json::from_str(&self.proton(&["rest"], "")).unwrap()
    }

    #[track_caller]
    fn proton(&self, words: &[&str], input: &str) -> String {
        // Debian installs Proton for its own Python only.
        let mut command = Command::new("/usr/bin/python3");
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("clients/proton_peer.py"));
        command.arg(format!("127.0.0.1:{}", self.rabbit.port())).arg(&self.address).args(words);
        run(command, input).ok().stdout
    }
}
