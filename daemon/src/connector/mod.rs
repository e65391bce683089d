//! Outbound calls. A connector is a gate, which says whether and when a call may go, and a transport, which makes it.

mod amqp;
mod breaker;
mod http;
mod pace;
mod token;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use ::http::{HeaderValue, Method};
use anyhow::Context;
pub use breaker::Admission;
use breaker::Breaker;
use pace::Pace;

use crate::config;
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
    breaker: Option<Arc<Breaker>>,
    pace: Arc<Pace>,
    transport: Transport,
}

enum Transport {
    Http(Box<http::Transport>),
    Amqp(Box<amqp::Transport>),
}

impl Connector {
    /// The state of the breaker and the rate carries over from `previous`, the connector that this one replaces.
    pub fn new(
        name: &Name,
        config: &Arc<config::Connector>,
        max_body: usize,
        previous: Option<&Self>,
    ) -> anyhow::Result<Self> {
        let breaker =
            config.breaker.map(|limits| Breaker::new(name, limits, previous.and_then(|old| old.breaker.clone())));
        let transport = match &config.broker_settings {
            Some(broker) => amqp::Transport::new(config, broker).map(Box::new).map(Transport::Amqp),
            None => http::Transport::new(config, max_body).map(Box::new).map(Transport::Http),
        };
        Ok(Self {
            config: config.clone(),
            breaker,
            pace: previous.map(|old| old.pace.clone()).unwrap_or_default(),
            transport: transport.with_context(|| format!("connector {name}"))?,
        })
    }

    /// Waits for this call's turn, unless that is further off than `patience`. The rate is shared among `nodes`.
    pub async fn admit(&self, patience: Duration, nodes: u32) -> Result<Admission, Failure> {
        let ask_breaker = || self.breaker.as_ref().map_or(Ok(Admission::default()), Breaker::admit);
        let admission = ask_breaker()?;
        let Some(rate) = self.config.rate else { return Ok(admission) };
        let Some(turn) = self.pace.take_turn(rate.interval() * nodes.max(1), patience)? else { return Ok(admission) };
        tokio::time::sleep_until(turn).await;
        // The breaker may have opened meanwhile.
        if admission.is_probe() { Ok(admission) } else { ask_breaker() }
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

    /// `closed`, `open` or `half-open`, if it has a breaker.
    pub fn breaker(&self) -> Option<&'static str> {
        self.breaker.as_deref().map(Breaker::state)
    }

    /// Whether the breaker would hold a call back just now.
    pub fn is_open(&self) -> bool {
        self.breaker.as_deref().is_some_and(Breaker::would_hold)
    }
}
