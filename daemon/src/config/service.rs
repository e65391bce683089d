//! `[service.N]`.

use std::path::PathBuf;
use std::sync::Arc;

use http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Content, FaultRow, FilePath, HeaderTemplate, Headers, Listener, RestRoute, Size, SoapOperation, Step};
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

impl Service {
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

/// A JSON Schema file that each request's data must match.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "PathBuf")]
#[schemars(with = "PathBuf")]
pub struct Schema {
    /// With what it refers to written out in place, so that it can be published.
    pub document: serde_json::Value,
    pub validator: Arc<jsonschema::Validator>,
}

impl TryFrom<PathBuf> for Schema {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let path = FilePath::from(path);
        let invalid = |cause: &dyn std::fmt::Display| format!("{} is not a JSON Schema: {cause}", path.display());
        let document = serde_json::from_str(&path.read_text()?).map_err(|cause| invalid(&cause))?;
        let base = url::Url::from_file_path(&*path).map(String::from).unwrap_or_default();
        let options = jsonschema::options().with_base_uri(base).should_validate_formats(true);
        let validator = Arc::new(options.build(&document).map_err(|cause| invalid(&cause))?);
        Ok(Self { document: options.dereference(&document).unwrap_or(document), validator })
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
