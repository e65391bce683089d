//! Outbound calls. A connector is a gate, which says whether and when a call may go, and a transport, which makes it.

mod amqp;
mod http;
mod token;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ::http::{HeaderValue, Method};
use anyhow::Context;

use crate::config;
use crate::flow::{Admission, Gate};
use crate::model::{Failure, Message, Name, Reply};
pub use crate::net::{Reading, strip_hop_by_hop};

pub struct Outbound<'a> {
    pub method: &'a Method,
    /// After the connector's own; empty for its exact URL.
    pub path: &'a str,
    pub query: Option<&'a str>,
    /// With end-to-end headers only.
    pub message: Message,
    /// The same on every attempt of a step.
    pub message_id: &'a str,
    /// Names the connection of the caller whose request this passes on, if that caller is waiting on it.
    pub connection: Option<u64>,
    pub reading: Reading,
}

impl<'a> Outbound<'a> {
    pub fn new(method: &'a Method, path: &'a str, query: Option<&'a str>, message: Message) -> Self {
        Self { method, path, query, message, message_id: "", connection: None, reading: Reading::Cut }
    }
}

pub struct Returned {
    pub reply: Reply,
    /// The access token that the call was made with, which the reply may echo.
    pub token: Option<HeaderValue>,
}

impl From<Reply> for Returned {
    fn from(reply: Reply) -> Self {
        Self { reply, token: None }
    }
}

pub struct Connector {
    pub config: Arc<config::Connector>,
    pub gate: Arc<Gate>,
    transport: Transport,
}

enum Transport {
    Http(Box<http::Transport>),
    Amqp(Box<amqp::Transport>),
}

impl Connector {
    /// The gate carries over from `previous`, the connector that this one replaces.
    pub fn new(
        name: &Name,
        config: &Arc<config::Connector>,
        max_body: usize,
        previous: Option<&Self>,
    ) -> anyhow::Result<Self> {
        let transport = match &config.broker_settings {
            Some(broker) => amqp::Transport::new(config, broker).map(Box::new).map(Transport::Amqp),
            None => http::Transport::new(config, max_body).map(Box::new).map(Transport::Http),
        };
        Ok(Self {
            config: config.clone(),
            gate: previous.map_or_else(|| Gate::new(name), |old| old.gate.clone()),
            transport: transport.with_context(|| format!("connector {name}"))?,
        })
    }

    pub fn apply_limits(&self) {
        self.gate.configure(self.config.rate.map(|rate| rate.interval()), self.config.breaker);
    }

    /// Waits for this call's turn, unless that is further off than `patience`. With no rate or breaker it returns `None`.
    pub async fn admit(&self, patience: Duration) -> Result<Option<Admission>, Failure> {
        if !self.config.has_gate() {
            return Ok(None);
        }
        let now = Instant::now();
        let admission = self.gate.admit(patience, now)?;
        if admission.turn > now {
            Box::pin(tokio::time::sleep_until(admission.turn.into())).await;
            admission.confirm(Instant::now())?;
        }
        Ok(Some(admission))
    }

    pub async fn send(&self, call: Outbound<'_>) -> Result<Returned, Failure> {
        match &self.transport {
            Transport::Http(transport) => transport.send(call).await,
            Transport::Amqp(transport) => Box::pin(transport.send(call)).await.map(Returned::from),
        }
    }

    /// The secret headers that it adds to every call.
    pub fn credentials(&self) -> Vec<HeaderValue> {
        match &self.transport {
            Transport::Http(transport) => transport.credentials(),
            Transport::Amqp(_) => Vec::new(),
        }
    }
}
