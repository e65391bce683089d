//! The steps of an activity.

use std::collections::BTreeMap;

use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::soap::SoapCall;
use super::{CallMode, Content, HeaderTemplate, Headers, Span};
use crate::expr::{Expr, Template};
use crate::model::{Digest, Name, StepId, digest};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenStep")]
#[schemars(with = "WrittenStep")]
pub struct Step {
    /// Its plan assigns it.
    pub id: StepId,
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
            id: StepId::default(),
            action,
            when: None,
            save: None,
            label: format!("call {connector}").into(),
            fingerprint: Digest::default(),
        }
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let own: Vec<_> = match &self.action {
            Action::Forward { path, headers, .. } => {
                path.iter().flat_map(Template::expressions).chain(headers.expressions()).collect()
            }
            Action::Call(call) => {
                let in_path = call.path.iter().flat_map(Template::expressions);
                in_path.chain(call.content.expressions()).chain(&call.order_by).collect()
            }
            Action::Worker { .. } => Vec::new(),
            Action::Set(values) => values.values().collect(),
            Action::Item(id) => vec![id],
        };
        self.when.iter().chain(own)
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

/// Each kind's key, and the keys that may go with it beside `when` and `save`.
const KINDS: [(&str, &[&str]); 5] = [
    ("forward", &["path", "headers"]),
    ("call", &["method", "path", "headers", "json", "body", "soap", "mode", "delay", "order_by"]),
    ("worker", &[]),
    ("set", &[]),
    ("item", &[]),
];

impl TryFrom<WrittenStep> for Step {
    type Error = String;

    fn try_from(step: WrittenStep) -> Result<Self, String> {
        let given = step.given().map_err(|cause| cause.to_string())?;
        let mut kinds = KINDS.iter().filter(|(kind, _)| given.contains_key(*kind));
        let (Some((kind, options)), None) = (kinds.next(), kinds.next()) else { return Err(not_one_kind()) };
        let is_taken = |key: &str| [kind, "when", "save"].contains(&key) || options.contains(&key);
        if let Some(key) = given.keys().find(|key| !is_taken(key)) {
            return Err(format!("a `{kind}` step does not take `{key}`"));
        }
        let fingerprint = digest([serde_json::Value::Object(given).to_string().as_bytes()]);
        let (when, save) = (step.when.clone(), step.save.clone());
        let (subject, action) = step.action()?;
        Ok(Self { id: StepId::default(), action, when, save, label: format!("{kind} {subject}").into(), fingerprint })
    }
}

fn not_one_kind() -> String {
    format!("a step has exactly one of `{}`", KINDS.map(|(kind, _)| kind).join("`, `"))
}

impl WrittenStep {
    /// The keys that were written, sorted.
    fn given(&self) -> serde_json::Result<serde_json::Map<String, serde_json::Value>> {
        let mut given: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(self)?)?;
        given.retain(|_, value| !value.is_null());
        given.sort_keys();
        Ok(given)
    }

    /// With what follows the kind in its label.
    fn action(mut self) -> Result<(String, Action), String> {
        Ok(if let Some(connector) = self.forward {
            let (path, headers) = (self.path, self.headers.unwrap_or_default());
            (connector.to_string(), Action::Forward { connector, path, headers })
        } else if let Some(connector) = self.call.take() {
            (connector.to_string(), Action::Call(Box::new(self.call_to(connector)?)))
        } else if let Some(activity) = self.worker {
            (activity.clone(), Action::Worker { activity })
        } else if let Some(values) = self.set {
            (values.keys().cloned().collect::<Vec<_>>().join(", "), Action::Set(values))
        } else if let Some(id) = self.item {
            (id.source().to_owned(), Action::Item(id))
        } else {
            return Err(not_one_kind());
        })
    }

    fn call_to(self, connector: Name) -> Result<Call, String> {
        let Self { method, path, headers, json, body, soap, mode, delay, order_by, .. } = self;
        let method = method.as_deref().unwrap_or("POST").to_ascii_uppercase();
        let method = method.parse().map_err(|_| format!("`{method}` is not an HTTP method"))?;
        let content = match soap {
            Some(_) if json.is_some() => return Err("a SOAP call takes `body`, not `json`".into()),
            Some(soap) => soap.content(headers.unwrap_or_default(), body)?,
            None => Content::new(headers.unwrap_or_default(), json, body)?,
        };
        Ok(Call { connector, method, path, content, mode, delay, order_by })
    }
}
