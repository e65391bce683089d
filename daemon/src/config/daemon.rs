//! `[daemon]`, `[control]` and `[warnings]`.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::path::PathBuf;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{FilePath, Size, Source, Span};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Daemon {
    /// Where plain HTTP is served.
    pub listen: Address,
    pub tls: Option<ServerTls>,
    /// `sqlite:PATH` or `postgres://…`.
    pub store: StoreAddress,
    /// The control socket.
    pub socket: FilePath,
    /// Where Prometheus metrics are served, at `/metrics`; nowhere by default.
    pub metrics: Option<Address>,
    /// This node's name; the host's by default.
    pub node: String,
    /// How long after a node goes silent its attempts are given to others.
    pub lease: Span,
    /// The longest body that is held in memory or stored, 10MiB by default. If set, it limits streamed requests too.
    max_body: Option<Size>,
    /// The addresses and networks whose forwarding headers are believed; loopback by default.
    pub trusted_proxies: Vec<Network>,
    /// The most connections from callers at once.
    pub max_connections: NonZeroU32,
    /// The memory for long request bodies. Backends' replies and parsed bodies each have as much again.
    pub max_buffered: Size,
    /// How long attempts may take to finish after SIGTERM.
    pub shutdown_grace: Span,
}

impl Default for Daemon {
    fn default() -> Self {
        Self {
            listen: Address(SocketAddr::from(([127, 0, 0, 1], 8080))),
            tls: None,
            store: StoreAddress::Sqlite(in_systemd_folder("STATE_DIRECTORY", "raincheck.db")),
            socket: in_systemd_folder("RUNTIME_DIRECTORY", "raincheck.sock"),
            metrics: None,
            node: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            lease: Span::seconds(15),
            max_body: None,
            trusted_proxies: ["127.0.0.0/8", "::1"]
                .into_iter()
                .flat_map(|text| Network::try_from(text.to_owned()))
                .collect(),
            max_connections: const { NonZeroU32::new(10_000).unwrap() },
            max_buffered: Size(32 << 20),
            shutdown_grace: Span::seconds(30),
        }
    }
}

/// Outside systemd the variable is not set, which leaves the file beside the configuration.
fn in_systemd_folder(variable: &str, file: &str) -> FilePath {
    let folders = std::env::var_os(variable).unwrap_or_default();
    std::env::split_paths(&folders).next().unwrap_or_default().join(file).into()
}

impl Daemon {
    pub fn max_body(&self) -> usize {
        self.max_body.map_or(10 << 20, |size| size.0)
    }

    pub(super) fn limits_every_body(&self) -> bool {
        self.max_body.is_some()
    }

    pub fn trusts(&self, proxy: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.0.contains(&proxy))
    }

    /// The keys that differ in `new` and are read only at start.
    pub fn needs_restart(&self, new: &Self) -> Vec<&'static str> {
        let tls_listen = |daemon: &Self| daemon.tls.as_ref().map(|tls| tls.listen);
        let changes = [
            ("daemon.listen", self.listen != new.listen),
            ("daemon.tls.listen", tls_listen(self) != tls_listen(new)),
            ("daemon.store", self.store != new.store),
            ("daemon.socket", self.socket != new.socket),
            ("daemon.metrics", self.metrics != new.metrics),
            ("daemon.max_connections", self.max_connections != new.max_connections),
            ("daemon.max_buffered", self.max_buffered.0 != new.max_buffered.0),
            ("daemon.node", self.node != new.node),
            ("daemon.lease", self.lease != new.lease),
        ];
        changes.into_iter().filter_map(|(key, changed)| changed.then_some(key)).collect()
    }
}

/// An IP address, or a network such as `10.0.0.0/8`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Network(IpNet);

impl TryFrom<String> for Network {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        network.map(Self).ok_or("this is not an IP address, or a network such as \"10.0.0.0/8\"")
    }
}

/// A host and a port to listen on.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "String")]
pub struct Address(pub SocketAddr);

impl TryFrom<toml::Value> for Address {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let first = value.as_str().and_then(|text| text.to_socket_addrs().ok()?.next());
        first.map(Self).ok_or_else(|| "this is not an address such as \"127.0.0.1:8080\"".into())
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerTls {
    /// Where HTTPS is served. Leave it out to use the certificate for the control listener alone.
    pub listen: Option<Address>,
    pub cert: FilePath,
    pub key: FilePath,
    /// Callers' certificates are checked against it.
    pub client_ca: Option<FilePath>,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Source")]
#[schemars(with = "Source")]
pub enum StoreAddress {
    Sqlite(FilePath),
    Postgres(String),
}

/// Stands for an address that is a secret, while secrets are being skipped.
pub(super) const UNREAD_STORE: &str = "postgres://";

impl TryFrom<Source> for StoreAddress {
    type Error = String;

    fn try_from(source: Source) -> Result<Self, String> {
        let text = source.read()?.unwrap_or_else(|| UNREAD_STORE.into());
        match text.split_once(':') {
            Some(("sqlite", "" | ":memory:")) => Err("the store must be a file, or receipts would not last".into()),
            Some(("sqlite", path)) => Ok(Self::Sqlite(PathBuf::from(path.strip_prefix("//").unwrap_or(path)).into())),
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(text)),
            _ => Err("a store is \"sqlite:PATH\" or \"postgres://…\"".into()),
        }
    }
}

impl std::fmt::Debug for StoreAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "sqlite:{}", path.display()),
            Self::Postgres(_) => f.write_str("postgres://…"),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Control {
    /// Unix groups or, over TLS, operator groups, whose members may change things.
    pub administrators: Vec<String>,
    /// Groups whose members may look.
    pub observers: Vec<String>,
    /// Serves the control API over TLS, with the certificate in `daemon.tls`.
    pub listen: Option<Address>,
}

/// When the daemon warns.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    /// An item has been due for this long.
    pub oldest: Span,
    /// A queue has been growing for this long, and is at least `backlog` deep.
    pub growing: Span,
    pub backlog: u64,
    /// A queue has this many broken items.
    pub broken: u64,
    /// Callers have been waiting for a requestor for this long.
    pub exhausted: Span,
    /// Nearly all of a service's requests, or of a connector's calls, have failed for this long.
    pub failing: Span,
    /// The 99th percentile of a service or a connector is over this.
    pub slow: Span,
    /// A requestor has been on one request for this long.
    pub long_running: Span,
    /// A transaction in the PostgreSQL store has been open for this long.
    pub old_transaction: Span,
    /// The SQLite store's disk has less than this free.
    pub free_space: Size,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            oldest: Span::seconds(300),
            growing: Span::seconds(60),
            backlog: 1000,
            broken: 1,
            exhausted: Span::seconds(5),
            failing: Span::seconds(10),
            slow: Span::seconds(10),
            long_running: Span::seconds(120),
            old_transaction: Span::seconds(300),
            free_space: Size(256 << 20),
        }
    }
}
