//! `[service.N]`.

use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Content, FaultRow, HeaderTemplate, Headers, Listener, RestRoute, Schema, Size, SoapOperation, Step};
use crate::expr::{Expr, Template};
use crate::model::{Ending, Name};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub package: Name,
    /// Such as `PUT /loans/{number}`.
    pub rest: Option<RestRoute>,
    pub soap: Option<SoapOperation>,
    pub amqp: Option<Listener>,
    #[serde(deserialize_with = "super::values::each_in_its_place")]
    pub steps: Vec<Step>,
    #[serde(default)]
    pub mode: Mode,
    /// The reply has no body.
    #[serde(default)]
    pub one_way: bool,
    /// Tested on the request; makes it `async`.
    pub async_when: Option<Expr>,
    /// Tested on each step's result; makes its verdict retry.
    pub queue_when: Option<Expr>,
    /// Tested on each step's result; makes its verdict rejected.
    pub reject_when: Option<Expr>,
    /// Tested on each step's result; unless it is true, a success is retried.
    pub success_when: Option<Expr>,
    pub processor: Option<Name>,
    /// Requests of the package with the same value run one at a time, in order.
    pub order_by: Option<Expr>,
    /// A request that repeats a value runs nothing.
    pub idempotency_key: Option<Expr>,
    pub schema: Option<Schema>,
    pub max_body: Option<Size>,
    /// Fields that are masked wherever they are shown.
    #[serde(default)]
    pub redact: Vec<String>,
    #[serde(default)]
    pub end_session: bool,
    /// Replies in place of the usual ones; the first that matches is used.
    #[serde(default, deserialize_with = "super::values::each_in_its_place")]
    pub response: Vec<Response>,
}

/// A service's or a connector's conditions on a result.
#[derive(Clone, Copy, Default)]
pub struct Conditions<'a> {
    pub reject_when: Option<&'a Expr>,
    pub queue_when: Option<&'a Expr>,
    pub success_when: Option<&'a Expr>,
}

impl<'a> Conditions<'a> {
    pub(super) fn new(reject: &'a Option<Expr>, queue: &'a Option<Expr>, success: &'a Option<Expr>) -> Self {
        Self { reject_when: reject.as_ref(), queue_when: queue.as_ref(), success_when: success.as_ref() }
    }

    /// Each with its key.
    pub fn all(self) -> impl Iterator<Item = (&'static str, &'a Expr)> {
        let all =
            [("reject_when", self.reject_when), ("queue_when", self.queue_when), ("success_when", self.success_when)];
        all.into_iter().filter_map(|(key, condition)| Some((key, condition?)))
    }
}

impl Service {
    pub fn conditions(&self) -> Conditions<'_> {
        Conditions::new(&self.reject_when, &self.queue_when, &self.success_when)
    }

    /// Where callers reach it, for people to read.
    pub fn endpoint(&self) -> String {
        let soap = |soap: &SoapOperation| format!("SOAP {} {}", soap.path_in(&self.package), soap.operation);
        let amqp = |listener: &Listener| format!("AMQP {} {}", listener.broker, listener.address);
        let rest = self.rest.as_ref().map(ToString::to_string);
        rest.or(self.soap.as_ref().map(soap)).or(self.amqp.as_ref().map(amqp)).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Sync,
    QueueOnError,
    Async,
}

impl Mode {
    /// Whether a first try that ends so leaves the request queued, rather than being the caller's answer.
    pub fn queues(self, ending: Ending) -> bool {
        match ending {
            Ending::Success | Ending::Rejected => false,
            Ending::Retry { asked: true, .. } => true,
            _ => self != Self::Sync,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sync => "sync",
            Self::QueueOnError => "queue-on-error",
            Self::Async => "async",
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenResponse")]
#[schemars(with = "WrittenResponse")]
pub struct Response {
    pub on: Occasion,
    pub when: Option<Expr>,
    pub status: Option<StatusCode>,
    pub content: Content,
    pub fault: Option<FaultRow>,
}

impl Response {
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let in_fault = self.fault.iter().flat_map(|fault| fault.reason.expressions());
        self.when.iter().chain(self.content.expressions()).chain(in_fault)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Occasion {
    /// The activity gave a result.
    #[default]
    Result,
    Queued,
    /// The request was malformed, did not match its schema, or made an expression fail.
    MappingError,
    /// The caller was refused.
    SecurityError,
    /// There is no result and the request was not queued.
    ServiceError,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenResponse {
    #[serde(default)]
    on: Occasion,
    when: Option<Expr>,
    status: Option<u16>,
    #[serde(default)]
    headers: Headers<HeaderTemplate>,
    json: Option<Expr>,
    body: Option<Template>,
    fault: Option<FaultRow>,
}

impl TryFrom<WrittenResponse> for Response {
    type Error = String;

    fn try_from(row: WrittenResponse) -> Result<Self, String> {
        let status = row.status.map(|number| {
            let status = StatusCode::from_u16(number).ok().filter(|_| (200..600).contains(&number));
            status.ok_or("a status is from 200 to 599")
        });
        let content = Content::new(row.headers, row.json, row.body)?;
        if row.fault.is_some() && content.body.is_some() {
            return Err("give one of `json`, `body` and `fault`".into());
        }
        Ok(Self { on: row.on, when: row.when, status: status.transpose()?, content, fault: row.fault })
    }
}
