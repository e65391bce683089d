//! What each kind of step does.

use std::fmt::Write;
use std::sync::atomic::Ordering;
use std::time::Instant;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use super::attempt::{Attempt, Stop};
use super::verdict;
use crate::config::{Action, Call, Step};
use crate::connector::{Outbound, Returned};
use crate::expr::{Escape, Expr, ExprError, Scope, Template, request_document};
use crate::metrics::Mark;
use crate::model::{Clipboard, Ending, Failure, Message, Name, QueuedCall, Reply, Request, TargetKind, header};
use crate::queue::MAX_KEY_BYTES;

/// What a step did, none of which counts until its verdict is success.
#[derive(Default)]
pub(super) struct Gave {
    pub reply: Option<Reply>,
    /// The whole clipboard, if the step changed it.
    pub clipboard: Option<Clipboard>,
    pub call: Option<Box<QueuedCall>>,
    /// For `save`, where there is no result.
    pub saved: Option<Value>,
    pub token: Option<HeaderValue>,
}

impl From<Reply> for Gave {
    fn from(reply: Reply) -> Self {
        Self { reply: Some(reply), ..Self::default() }
    }
}

pub fn order_key(order_by: Option<&Expr>, scope: &Scope<'_>) -> Result<Option<String>, ExprError> {
    let Some(order_by) = order_by else { return Ok(None) };
    match order_by.text("order_by", scope)? {
        key if key.len() <= MAX_KEY_BYTES => Ok(Some(key)),
        _ => Err(ExprError::new(
            "order_by",
            order_by.source(),
            format!("it gives over {MAX_KEY_BYTES} bytes; use sha256()"),
        )),
    }
}

fn failed(step: &Step, failure: &Failure) -> Stop {
    let error = format!("{}: {failure}", step.connector().unwrap_or(&step.label));
    Stop { ending: verdict::of_failure(failure, step.when.is_none()), error, reply: None }
}

impl Attempt<'_> {
    /// The rarer kinds are boxed, to keep small the future that every request carries.
    pub(super) async fn perform(&mut self, step: &Step) -> Result<Gave, Stop> {
        match &step.action {
            Action::Forward { connector, path, headers } => {
                let (request, scope) = (&self.work.content.request, self.scope());
                let rendered = render_path(path.as_ref(), &scope)?;
                let (path, query) = match rendered.as_deref() {
                    None => (request.path.as_str(), request.query.as_deref()),
                    Some("") => ("", None),
                    Some(path) => path
                        .split_once('?')
                        .map_or((path, request.query.as_deref()), |(path, query)| (path, Some(query))),
                };
                let mut sent = HeaderMap::with_capacity(request.message.headers.len() + 8);
                sent.extend(request.message.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
                // The daemon has taken the caller's key as its own. A queued call's was set by its step.
                if self.plan.can_queue && self.plan.service.is_some() {
                    sent.remove(header::IDEMPOTENCY_KEY);
                }
                headers.render_into(&mut sent, &scope)?;
                let body = request.message.body.clone();
                let call = Outbound { method: &request.method, path, query, headers: sent, body, message_id: "" };
                self.send(step, connector, call).await
            }
            Action::Call(call) => Box::pin(self.call(step, call)).await,
            Action::Worker { activity } => Box::pin(self.work(step, activity)).await,
            Action::Set(values) => {
                let scope = self.scope();
                let set = values.iter().map(|(name, expr)| Ok((name.clone(), expr.value("set", &scope)?)));
                let set = set.collect::<Result<Clipboard, ExprError>>()?;
                let saved = step.save.is_some().then(|| set.clone().into());
                Ok(Gave {
                    clipboard: Some(self.checkpoint.clipboard.clone().into_iter().chain(set).collect()),
                    saved,
                    ..Gave::default()
                })
            }
            Action::Item(id) => Box::pin(self.look_up(step, id)).await.map(Gave::from),
        }
    }

    async fn call(&self, step: &Step, call: &Call) -> Result<Gave, Stop> {
        let (incoming, scope) = (&self.work.content.request, self.scope());
        let mut message = call.content.render(&scope)?;
        for name in [header::TRACEPARENT, header::TRACESTATE] {
            if let Some(value) = incoming.message.headers.get(&name) {
                message.headers.entry(name).or_insert_with(|| value.clone());
            }
        }
        let request =
            Request { method: call.method.clone(), message, caller: incoming.caller.clone(), ..Request::default() };
        let request = request.at(&render_path(call.path.as_ref(), &scope)?.unwrap_or_default());
        let config = &self.runtime.config;
        let Some(plan) = config.plan(TargetKind::Connector, &call.connector).filter(|_| config.is_queued_call(step))
        else {
            let Request { method, path, query, message: Message { headers, body, .. }, .. } = request;
            let outbound =
                Outbound { method: &method, path: &path, query: query.as_deref(), headers, body, message_id: "" };
            return self.send(step, &call.connector, outbound).await;
        };
        let id = self.engine.queue.store.mint();
        let queued = QueuedCall {
            id,
            connector: call.connector.clone(),
            queue: plan.queue_for(&Scope::new(&request, id))?.clone(),
            delay: call.delay.map(|delay| delay.0).unwrap_or_default(),
            order_key: order_key(call.order_by.as_ref(), &scope)?,
            request,
        };
        Ok(Gave { call: Some(Box::new(queued)), saved: Some(json!({ "id": id.to_string() })), ..Gave::default() })
    }

    async fn send(&self, step: &Step, name: &Name, mut call: Outbound<'_>) -> Result<Gave, Stop> {
        let Some((connector, meter)) = self.runtime.connectors.get(name) else {
            return Err(failed(step, &Failure::NotSent("there is no such connector".into())));
        };
        let nodes = self.engine.live_nodes.load(Ordering::Relaxed);
        let admission = connector.admit(self.patience, nodes).await.map_err(|failure| failed(step, &failure))?;
        let message_id = self.identify(&mut call.headers);
        let began = Instant::now();
        let sent = connector.send(Outbound { message_id: &message_id, ..call }).await;
        // A breaker is for a backend that is down or overloaded, not for one that has a record locked.
        let healthy = sent.as_ref().is_ok_and(|Returned { reply, .. }| {
            let retry = matches!(verdict::of_result(reply, &connector.config.success_status), Ending::Retry { .. });
            !retry || reply.status == StatusCode::LOCKED
        });
        admission.report(healthy);
        meter.record(began.elapsed(), if healthy { Mark::Done } else { Mark::Failed });
        let Returned { reply, token } = sent.map_err(|failure| failed(step, &failure))?;
        Ok(Gave { token, ..reply.into() })
    }

    /// Says whose call it is. Gives a name that is the same on every attempt of this step, and new after an edit.
    fn identify(&self, headers: &mut HeaderMap) -> String {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        let (work, mut message_id) = (self.work, String::with_capacity(40));
        let mut set =
            |name: HeaderName, text: &str| headers.extend(HeaderValue::from_str(text).ok().map(|value| (name, value)));
        _ = write!(message_id, "{}", work.header.id);
        set(header::ITEM, &message_id);
        _ = write!(message_id, "-{}-{}", self.checkpoint.step, work.content.progress.edition);
        if let Some(caller) = &work.content.request.caller {
            set(header::CALLER, &utf8_percent_encode(&caller.name, ESCAPED).to_string());
        }
        headers.insert(header::ATTEMPT, work.state.attempts.into());
        if self.plan.can_queue
            && let Ok(key) = HeaderValue::from_str(&message_id)
        {
            headers.entry(header::IDEMPOTENCY_KEY).or_insert(key);
        }
        message_id
    }

    async fn work(&mut self, step: &Step, activity: &str) -> Result<Gave, Stop> {
        let checkpoint = &self.checkpoint;
        let scope =
            Scope { result: checkpoint.result.as_ref(), clipboard: Some(&checkpoint.clipboard), ..self.work.scope() };
        let requestor =
            self.requestor.as_mut().ok_or_else(|| failed(step, &Failure::NotSent("there is no worker".into())))?;
        let answered = requestor.work(activity, &scope, self.runtime.config.daemon.max_body.0).await;
        let (reply, written) = answered.map_err(|failure| failed(step, &failure))?;
        let clipboard = written.map(|written| {
            let mut clipboard = checkpoint.clipboard.clone();
            for (name, value) in written {
                if value.is_null() {
                    clipboard.remove(&name)
                } else {
                    clipboard.insert(name, value)
                };
            }
            clipboard
        });
        Ok(Gave { clipboard, ..reply.into() })
    }

    async fn look_up(&self, step: &Step, id: &Expr) -> Result<Reply, Stop> {
        let unavailable = |error: crate::store::Error| failed(step, &Failure::NotSent(error.to_string()));
        let (id, facts) = (id.text("item", &self.scope())?, &self.work.content.facts);
        let found = self.engine.find(&id, true).await.map_err(unavailable)?;
        let Some(mut found) =
            found.filter(|found| found.is_visible_to(self.runtime, facts.package.as_ref(), facts.owner))
        else {
            return Ok(Reply::problem(StatusCode::NOT_FOUND, "there is no such item"));
        };
        let mut document = json!(found.document().map_err(unavailable)?);
        let headers = &mut found.content.request.message.headers;
        found.content.progress.credentials.keys().for_each(|name| drop(headers.remove(name)));
        document["request"] = request_document(&found.content.request);
        Ok(Reply::new(StatusCode::OK, Message::json(&document)))
    }
}

fn render_path(path: Option<&Template>, scope: &Scope<'_>) -> Result<Option<String>, ExprError> {
    path.map(|path| path.render("path", Escape::Path, scope)).transpose()
}
