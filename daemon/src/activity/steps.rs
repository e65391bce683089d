//! What each kind of step does.

use std::sync::atomic::Ordering;
use std::time::Instant;

use http::{HeaderValue, StatusCode};
use serde_json::{Value, json};

use super::attempt::{Attempt, Stop, Waiting};
use super::verdict;
use crate::config::{Action, Call, Step};
use crate::connector::{Outbound, Reading, Returned};
use crate::expr::{CatchAll, Expr, ExprError, Scope, Template, request_document};
use crate::metrics::{Fate, Mark};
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
    if let Failure::Upload(cause) = failure {
        let reply = Some(Box::new(Reply::problem(StatusCode::BAD_REQUEST, cause)));
        return Stop { reply, ..Stop::new(Ending::Rejected, cause) };
    }
    let error = format!("{}: {failure}", step.connector().unwrap_or(&step.label));
    Stop::new(verdict::of_failure(failure, step.when.is_none()), error)
}

impl Attempt<'_> {
    /// The rarer kinds are boxed, to keep small the future that every request carries.
    pub(super) async fn perform(&mut self, step: &Step) -> Result<Gave, Stop> {
        match &step.action {
            Action::Forward { connector, path, headers } => self.forward(step, connector, path.as_ref(), headers).await,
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
        let request = request.at(&self.render_path(call.path.as_ref(), &scope)?.unwrap_or_default());
        let config = &self.runtime.config;
        let Some(plan) = config.plan(TargetKind::Connector, &call.connector).filter(|_| config.is_queued_call(step))
        else {
            let Request { method, path, query, message, .. } = request;
            return self.send(step, &call.connector, Outbound::new(&method, &path, query.as_deref(), message)).await;
        };
        let id = self.engine.queue.store.mint();
        let queued = QueuedCall {
            id,
            connector: call.connector.clone(),
            queue: plan.queue_for(&Scope::new(&request, id))?.clone(),
            delay: call.delay.map(|delay| delay.0).unwrap_or_default(),
            order_key: order_key(call.order_by.as_ref(), &scope)?,
            key_seed: self.key_seed(),
            request,
        };
        Ok(Gave { call: Some(Box::new(queued)), saved: Some(json!({ "id": id.to_string() })), ..Gave::default() })
    }

    pub(super) async fn send(&self, step: &Step, name: &Name, mut call: Outbound<'_>) -> Result<Gave, Stop> {
        let Some((connector, meter)) = self.runtime.connectors.get(name) else {
            return Err(failed(step, &Failure::NotSent("there is no such connector".into())));
        };
        let nodes = self.engine.live_nodes.load(Ordering::Relaxed);
        let admission = connector.admit(self.patience, nodes).await.map_err(|failure| failed(step, &failure))?;
        let message_id = self.identify(&mut call.message.headers);
        let began = Instant::now();
        let sent = connector.send(Outbound { message_id: &message_id, reading: self.reading(), ..call }).await;
        if let Err(failure @ Failure::Upload(_)) = &sent {
            return Err(failed(step, failure));
        }
        // A breaker is for a backend that is down or overloaded, not for one that has a record locked.
        let healthy = sent.as_ref().is_ok_and(|Returned { reply, .. }| {
            let retry = matches!(verdict::of_result(reply, &connector.config.success_status), Ending::Retry { .. });
            !retry || reply.status == StatusCode::LOCKED
        });
        admission.report(healthy);
        meter.record(began.elapsed(), if healthy { Mark::Done } else { Mark::Failed });
        let sent = sent.inspect_err(|_| meter.work.record(Fate::Failed));
        let Returned { reply, token } = sent.map_err(|failure| failed(step, &failure))?;
        Ok(Gave { token, ..reply.into() })
    }

    pub(super) fn render_path(&self, path: Option<&Template>, scope: &Scope<'_>) -> Result<Option<String>, ExprError> {
        let Some(path) = path else { return Ok(None) };
        let catch_all = self.plan.service.as_ref().and_then(|service| service.rest.as_ref()?.catch_all());
        let catch_all = catch_all.and_then(|(name, position)| CatchAll::of(scope.request, name, position));
        path.render_path(scope, catch_all.as_ref()).map(Some)
    }

    pub(super) fn is_at_last_result(&self) -> bool {
        self.plan.bodies.last_result == Some(self.checkpoint.step)
    }

    /// How the reply to this step's call is read.
    fn reading(&self) -> Reading {
        let bodies = self.plan.bodies;
        match self.waiting {
            Waiting::Nobody => Reading::Cut,
            _ if !bodies.result_is_relayed => Reading::Cut,
            Waiting::Caller if self.is_at_last_result() && !bodies.result_is_read => Reading::Pass,
            // An earlier step's reply goes to the caller too, if it is a failure or the later steps are skipped.
            Waiting::Caller | Waiting::CallerAndStore => Reading::Hold,
        }
    }

    async fn work(&mut self, step: &Step, activity: &str) -> Result<Gave, Stop> {
        let checkpoint = &self.checkpoint;
        let scope =
            Scope { result: checkpoint.result.as_ref(), clipboard: Some(&checkpoint.clipboard), ..self.work.scope() };
        let requestor =
            self.requestor.as_mut().ok_or_else(|| failed(step, &Failure::NotSent("there is no worker".into())))?;
        let answered = requestor.work(activity, &scope, self.runtime.config.daemon.max_body()).await;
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
        let mut document = json!(found.document());
        let headers = &mut found.content.request.message.headers;
        found.content.progress.credentials.keys().for_each(|name| drop(headers.remove(name)));
        document["request"] = request_document(&found.content.request);
        Ok(Reply::new(StatusCode::OK, Message::json(&document)))
    }
}
