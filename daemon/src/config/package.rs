//! `[package.N]`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Cors, Secret, Size, Span, Wsdl};
use crate::model::Name;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Package {
    /// `none`, `passthrough`, `basic`, or the name of an `[auth]` table.
    pub auth: Name,
    /// Only callers in this group are served.
    pub access_group: Option<String>,
    /// Unless set, TLS is required of every password or token that is not from loopback.
    pub require_tls: Option<bool>,
    /// Lets web pages from other origins call it.
    pub cors: Option<Cors>,
    /// Requests that return the package's cookie share a clipboard.
    #[serde(default)]
    pub stateful: bool,
    #[serde(default = "ten_minutes")]
    pub session_timeout: Span,
    /// On each node. Past it, a request that would start one gets 503.
    #[serde(default = "default_max_sessions")]
    pub max_sessions: NonZeroUsize,
    /// Of a session's clipboard, written as JSON.
    #[serde(default = "default_max_session_size")]
    pub max_session_size: Size,
    #[serde(default)]
    pub pool: Pool,
    /// The command of the process that `worker` steps run in.
    pub worker: Option<Vec<String>>,
    /// The worker's environment, beside the few harmless variables that it inherits.
    #[serde(default)]
    pub worker_env: BTreeMap<String, Secret>,
    #[serde(default = "thirty_seconds")]
    pub worker_timeout: Span,
    /// The XML namespace of its SOAP operations; `urn:raincheck:NAME` by default.
    pub namespace: Option<String>,
    /// A backend's WSDL, to serve in place of a generated one.
    pub wsdl: Option<Wsdl>,
}

fn default_max_sessions() -> NonZeroUsize {
    const { NonZeroUsize::new(10_000).expect("it is not zero") }
}

fn default_max_session_size() -> Size {
    Size(64 << 10)
}

fn ten_minutes() -> Span {
    Span::seconds(600)
}

pub(super) fn thirty_seconds() -> Span {
    Span::seconds(30)
}

impl Package {
    /// Whether it serves anyone.
    pub fn is_open(&self) -> bool {
        &*self.auth == "none"
    }

    /// `usize::MAX` if unlimited.
    pub fn max_active(&self) -> usize {
        self.pool.max_active.map_or(if self.worker.is_some() { 10 } else { 256 }, |limit| limit.0)
    }

    pub fn max_idle(&self) -> usize {
        self.pool.max_idle.map_or_else(|| self.max_active(), |limit| limit.0)
    }

    /// `None` if unlimited.
    pub fn max_wait(&self) -> Option<std::time::Duration> {
        self.pool.max_wait.map_or(Some(std::time::Duration::from_secs(10)), |wait| wait.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    pub max_active: Option<Limit>,
    pub max_idle: Option<Limit>,
    pub max_wait: Option<Wait>,
}

/// A count, or -1 for no limit.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "i64")]
#[schemars(with = "i64")]
pub struct Limit(usize);

impl TryFrom<i64> for Limit {
    type Error = &'static str;

    fn try_from(count: i64) -> Result<Self, Self::Error> {
        match count {
            -1 => Ok(Self(usize::MAX)),
            _ => count.try_into().map(Self).map_err(|_| "write a count, or -1 for no limit"),
        }
    }
}

/// A duration, or -1 for no limit.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenWait")]
#[schemars(with = "WrittenWait")]
pub struct Wait(Option<std::time::Duration>);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "this must be a duration such as \"10s\", or -1 for no limit")]
enum WrittenWait {
    Number(i64),
    Text(String),
}

impl TryFrom<WrittenWait> for Wait {
    type Error = String;

    fn try_from(written: WrittenWait) -> Result<Self, String> {
        match written {
            WrittenWait::Number(-1) => Ok(Self(None)),
            WrittenWait::Number(0) => Ok(Self(Some(std::time::Duration::ZERO))),
            WrittenWait::Number(number) => Ok(Self(Some(Span::try_from(toml::Value::from(number))?.0))),
            WrittenWait::Text(text) => Ok(Self(Some(Span::try_from(toml::Value::from(text))?.0))),
        }
    }
}
