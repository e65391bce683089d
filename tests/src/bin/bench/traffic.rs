//! What to configure and what to send.

use toml::{Table, Value};

use crate::request::Request;
use crate::scenario::Bench;
use crate::sink::Manner;
use crate::stage::Stage;

/// The stage adds the connector `core`, which is the sink.
const RULES: &str = "
    package.shop.auth = 'none'
    queue.service.concurrency = 256
    queue.connect.concurrency = 256

    [service.order]
    package = 'shop'
    rest = 'POST /orders/{number}'
    steps = [{ forward = 'core' }]
";

#[derive(Clone)]
pub struct Traffic {
    pub rules: Table,
    pub files: Vec<(&'static str, String)>,
    pub requests: Vec<Request>,
    pub statuses: &'static [u16],
    pub connections: usize,
    /// Whether each request has a connection of its own.
    pub reconnects: bool,
    /// Whether callers use TLS, with a certificate.
    pub tls: bool,
    pub backend: Manner,
    pub backend_tls: bool,
    /// Whether each request must reach the sink, once.
    pub delivers: bool,
}

impl Traffic {
    /// Orders of 256 bytes from 64 callers, which the service `order` of the package `shop` forwards.
    pub fn mode(mode: &str) -> Self {
        let traffic = Self {
            rules: Table::new(),
            files: Vec::new(),
            requests: vec![Request::order()],
            statuses: if mode == "async" { &[202] } else { &[200] },
            connections: 64,
            reconnects: false,
            tls: false,
            backend: Manner::default(),
            backend_tls: false,
            delivers: true,
        };
        traffic.rules(RULES).service(&format!("mode = '{mode}'"))
    }

    /// Lays this TOML over the configuration.
    pub fn rules(mut self, rules: &str) -> Self {
        merge(&mut self.rules, rules.parse().expect("a scenario's rules are TOML"));
        self
    }

    /// Adds or replaces keys of the service `order`.
    pub fn service(self, keys: &str) -> Self {
        self.rules(&format!("[service.order]\n{keys}"))
    }

    pub fn file(mut self, name: &'static str, content: impl Into<String>) -> Self {
        self.files.push((name, content.into()));
        self
    }

    pub fn sending(self, request: Request) -> Self {
        Self { requests: vec![request], ..self }
    }

    pub fn expecting(self, statuses: &'static [u16]) -> Self {
        Self { statuses, ..self }
    }

    pub fn callers(self, connections: usize) -> Self {
        Self { connections, ..self }
    }

    pub fn backend(self, backend: Manner) -> Self {
        Self { backend, ..self }
    }

    pub fn undelivered(self) -> Self {
        Self { delivers: false, ..self }
    }

    pub fn stage(self, bench: &Bench) -> Stage {
        Stage::new(self, bench)
    }
}

fn merge(under: &mut Table, over: Table) {
    for (key, value) in over {
        match (under.get_mut(&key), value) {
            (Some(Value::Table(under)), Value::Table(over)) => merge(under, over),
            (_, value) => drop(under.insert(key, value)),
        }
    }
}
