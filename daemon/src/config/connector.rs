//! `[connector.N]`.

use std::num::NonZeroU32;
use std::sync::Arc;

use raincheck_common::rate::Rate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::package::thirty_seconds;
use super::{Broker, Conditions, FilePath, FixedHeader, Headers, MessageFormat, Secret, Signature, Span, Url};
use crate::expr::Expr;
use crate::model::{Name, is_credential};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Connector {
    pub url: Option<Url>,
    /// With `address`, in place of `url`: its calls are messages.
    pub broker: Option<Name>,
    pub address: Option<String>,
    /// Of its messages; `bytes` by default.
    pub format: Option<MessageFormat>,
    #[serde(skip)]
    pub broker_settings: Option<Arc<Broker>>,
    /// For one call, from connecting to the last byte of the reply. For a body that streams, the longest silence.
    #[serde(default = "thirty_seconds")]
    pub timeout: Span,
    /// Sent with every call, in place of any of the same name.
    #[serde(default)]
    pub headers: Headers<FixedHeader>,
    /// Sent in place of the caller's own `Authorization`.
    pub auth: Option<ConnectorAuth>,
    #[serde(default)]
    pub tls: ClientTls,
    /// Whether a `call` step waits for it or queues it.
    #[serde(default)]
    pub mode: CallMode,
    /// For its queued calls.
    pub processor: Option<Name>,
    pub queue_when: Option<Expr>,
    pub reject_when: Option<Expr>,
    pub success_when: Option<Expr>,
    /// Statuses beside 2xx that count as success.
    #[serde(default)]
    pub success_status: Vec<u16>,
    pub sign: Option<Signature>,
    /// Such as `50/s`, for the whole cluster.
    #[serde(default, deserialize_with = "super::values::rate")]
    #[schemars(with = "Option<String>", !default)]
    pub rate: Option<Rate>,
    pub breaker: Option<Breaker>,
}

impl Connector {
    /// One with no address, and every default.
    pub(super) fn through(broker: &str) -> Self {
        toml::toml! { broker = broker }.try_into().expect("every other key has a default")
    }

    pub fn conditions(&self) -> Conditions<'_> {
        Conditions::new(&self.reject_when, &self.queue_when, &self.success_when)
    }

    /// Whether its calls may be held back, by a rate or a breaker.
    pub fn has_gate(&self) -> bool {
        self.rate.is_some() || self.breaker.is_some()
    }

    /// Whether its calls carry credentials of its own, so that the backend takes all callers for one.
    pub fn has_credentials(&self) -> bool {
        self.auth.is_some()
            || self.sign.is_some()
            || self.tls.cert.is_some()
            || self.url.as_ref().is_some_and(|url| !url.username().is_empty() || url.password().is_some())
            || self.headers.0.iter().any(|(name, _)| is_credential(name))
    }

    /// Where its calls go, for people to read.
    pub fn destination(&self) -> String {
        let amqp = |broker| format!("AMQP {broker} {}", self.address.as_deref().unwrap_or("(reply-to)"));
        self.url.as_ref().map(ToString::to_string).or(self.broker.as_ref().map(amqp)).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CallMode {
    #[default]
    Run,
    Queue,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
pub enum ConnectorAuth {
    Basic { user: Secret, password: Secret },
    Bearer { token: Secret },
    Oauth2(Box<ClientCredentials>),
}

/// The OAuth 2.0 client credentials grant.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientCredentials {
    pub token_url: Url,
    pub client_id: Secret,
    pub client_secret: Secret,
    /// Scopes, with spaces between them.
    pub scope: Option<String>,
    pub audience: Option<String>,
    /// Where the provider wants the ID and the secret.
    #[serde(default)]
    pub credentials_in: SentIn,
    /// For `token_url`; the connector's by default.
    pub tls: Option<ClientTls>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SentIn {
    #[default]
    Header,
    Body,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientTls {
    /// Trusted in place of the system's roots.
    pub ca: Option<FilePath>,
    pub cert: Option<FilePath>,
    pub key: Option<FilePath>,
}

/// After so many failures in a row, no call is made for `cooldown`; then one is tried.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Breaker {
    pub failures: NonZeroU32,
    #[serde(default = "thirty_seconds")]
    pub cooldown: Span,
}
