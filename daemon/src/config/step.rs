//! The steps of an activity.

use std::collections::BTreeMap;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::soap::SoapCall;
use super::{CallMode, FixedHeader, Headers, Source, Span};
use crate::expr::{Escape, Expr, ExprError, Scope, Template};
use crate::model::{Digest, Message, Name, digest};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenStep")]
#[schemars(with = "WrittenStep")]
pub struct Step {
    pub action: Action,
    pub when: Option<Expr>,
    pub save: Option<String>,
    /// Such as `forward core`.
    pub label: Name,
    /// Of the step as written, so a secret's value is no part of it.
    pub fingerprint: Digest,
}

#[derive(Clone, Debug)]
pub enum Action {
    Forward { connector: Name, path: Option<Template>, headers: Headers<HeaderTemplate> },
    Call(Box<Call>),
    Worker { activity: String },
    Set(BTreeMap<String, Expr>),
    Item(Expr),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub connector: Name,
    pub method: Method,
    pub path: Option<Template>,
    pub content: Content,
    pub mode: Option<CallMode>,
    pub delay: Option<Span>,
    pub order_by: Option<Expr>,
}

impl Step {
    /// The one step of a queued call.
    pub(super) fn deliver(connector: &Name) -> Self {
        let action = Action::Forward { connector: connector.clone(), path: None, headers: Headers::default() };
        Self {
            action,
            when: None,
            save: None,
            label: format!("call {connector}").into(),
            fingerprint: Digest::default(),
        }
    }

    pub fn connector(&self) -> Option<&Name> {
        match &self.action {
            Action::Forward { connector, .. } => Some(connector),
            Action::Call(call) => Some(&call.connector),
            _ => None,
        }
    }
}

/// One step: exactly one of `forward`, `call`, `worker`, `set` and `item`, with its options.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenStep {
    /// Passes the request through this connector.
    forward: Option<Name>,
    /// Makes a new request to this connector.
    call: Option<Name>,
    /// Runs this activity in the requestor's worker.
    worker: Option<String>,
    /// Writes these values to the clipboard.
    set: Option<BTreeMap<String, Expr>>,
    /// Looks up the item with this ID.
    item: Option<Expr>,
    when: Option<Expr>,
    /// Keeps the step's result in the clipboard under this name.
    save: Option<String>,
    method: Option<String>,
    path: Option<Template>,
    headers: Option<Headers<HeaderTemplate>>,
    json: Option<Expr>,
    body: Option<Template>,
    /// Makes it a SOAP call with this action; `body` goes in the envelope.
    soap: Option<SoapCall>,
    mode: Option<CallMode>,
    delay: Option<Span>,
    order_by: Option<Expr>,
}

impl TryFrom<WrittenStep> for Step {
    type Error = String;

    fn try_from(step: WrittenStep) -> Result<Self, String> {
        let mut given: serde_json::Map<_, _> =
            serde_json::to_value(&step).and_then(serde_json::from_value).map_err(|cause| cause.to_string())?;
        given.retain(|_, value| !value.is_null());
        given.sort_keys();
        let (headers, path) = (step.headers.unwrap_or_default(), step.path);
        let (kind, subject, options, action): (_, String, &[&str], _) =
            match (step.forward, step.call, step.worker, step.set, step.item) {
                (Some(connector), None, None, None, None) => (
                    "forward",
                    connector.to_string(),
                    &["path", "headers", "save"],
                    Action::Forward { connector, path, headers },
                ),
                (None, Some(connector), None, None, None) => {
                    let method = step.method.as_deref().unwrap_or("POST").to_ascii_uppercase();
                    let method = method.parse().map_err(|_| format!("`{method}` is not an HTTP method"))?;
                    let content = match step.soap {
                        Some(_) if step.json.is_some() => return Err("a SOAP call takes `body`, not `json`".into()),
                        Some(soap) => soap.content(headers, step.body)?,
                        None => Content::new(headers, step.json, step.body)?,
                    };
                    let (mode, delay, order_by) = (step.mode, step.delay, step.order_by);
                    let options =
                        &["method", "path", "headers", "json", "body", "soap", "mode", "delay", "order_by", "save"];
                    let call = Call { connector, method, path, content, mode, delay, order_by };
                    ("call", call.connector.to_string(), options, Action::Call(Box::new(call)))
                }
                (None, None, Some(activity), None, None) => {
                    ("worker", activity.clone(), &["save"], Action::Worker { activity })
                }
                (None, None, None, Some(values), None) => {
                    ("set", values.keys().cloned().collect::<Vec<_>>().join(", "), &["save"], Action::Set(values))
                }
                (None, None, None, None, Some(id)) => ("item", id.source().to_owned(), &["save"], Action::Item(id)),
                _ => return Err("a step has exactly one of `forward`, `call`, `worker`, `set` and `item`".into()),
            };
        if let Some(key) = given.keys().find(|key| *key != kind && *key != "when" && !options.contains(&key.as_str())) {
            return Err(format!("a `{kind}` step does not take `{key}`"));
        }
        let fingerprint = digest([serde_json::Value::Object(given).to_string().as_bytes()]);
        Ok(Self { action, when: step.when, save: step.save, label: format!("{kind} {subject}").into(), fingerprint })
    }
}

/// A header's value: a template, or where to find a secret.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Source", into = "Source")]
#[schemars(with = "Source")]
pub enum HeaderTemplate {
    Template(Template),
    Secret(Source, FixedHeader),
}

impl TryFrom<Source> for HeaderTemplate {
    type Error = String;

    fn try_from(source: Source) -> Result<Self, String> {
        match source {
            Source::Text(text) => text.try_into().map(Self::Template),
            _ => Ok(Self::Secret(source.clone(), source.try_into()?)),
        }
    }
}

impl From<HeaderTemplate> for Source {
    fn from(header: HeaderTemplate) -> Self {
        match header {
            HeaderTemplate::Template(template) => Self::Text(template.into()),
            HeaderTemplate::Secret(source, _) => source,
        }
    }
}

impl Headers<HeaderTemplate> {
    /// Sets each in `headers`, in place of any of the same name.
    pub fn render_into(&self, headers: &mut HeaderMap, scope: &Scope<'_>) -> Result<(), ExprError> {
        for (name, value) in &self.0 {
            let value = match value {
                HeaderTemplate::Secret(_, fixed) => fixed.0.clone(),
                HeaderTemplate::Template(template) => {
                    HeaderValue::from_bytes(template.render("header", Escape::Header, scope)?.as_bytes())
                        .map_err(|cause| ExprError::new("header", template.source(), cause))?
                }
            };
            headers.insert(name, value);
        }
        Ok(())
    }
}

/// The headers and body of a call or of a response row.
#[derive(Clone, Debug)]
pub struct Content {
    pub headers: Headers<HeaderTemplate>,
    pub body: Option<Body>,
}

#[derive(Clone, Debug)]
pub enum Body {
    Json(Expr),
    Template(Template, Escape),
}

impl Content {
    pub(super) fn new(
        headers: Headers<HeaderTemplate>,
        json: Option<Expr>,
        body: Option<Template>,
    ) -> Result<Self, String> {
        let declared = headers.0.iter().find_map(|(name, value)| match value {
            HeaderTemplate::Template(value) if name == CONTENT_TYPE && value.expressions().next().is_none() => {
                Some(Escape::for_content_type(value.source()))
            }
            _ => None,
        });
        let body = match (json, body) {
            (Some(_), Some(_)) => return Err("give `json` or `body`, not both".into()),
            (Some(json), None) => Some(Body::Json(json)),
            (None, Some(body)) => {
                let escape = declared.unwrap_or_else(|| body.looks_like());
                Some(Body::Template(body, escape))
            }
            (None, None) => None,
        };
        Ok(Self { headers, body })
    }

    pub fn render(&self, scope: &Scope<'_>) -> Result<Message, ExprError> {
        let mut message = match &self.body {
            None => Message::default(),
            Some(Body::Json(json)) => Message::json(&json.value("json", scope)?),
            Some(Body::Template(body, escape)) => {
                Message::typed(escape.content_type(), body.render("body", *escape, scope)?)
            }
        };
        self.headers.render_into(&mut message.headers, scope)?;
        Ok(message)
    }
}
