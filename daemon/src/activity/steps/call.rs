//! The `call` step, which makes a new request, or queues one.

use serde_json::json;

use crate::activity::context::{Setting, StepContext, StepFailure, StepOutput};
use crate::activity::{identify, send};
use crate::config::Call;
use crate::connector::Outbound;
use crate::expr::{Expr, ExprError, Scope};
use crate::model::{QueuedCall, Request, TargetKind, header};
use crate::queue::MAX_KEY_BYTES;

pub async fn run(context: &StepContext<'_>, call: &Call) -> Result<StepOutput, StepFailure> {
    let (Setting { engine, runtime, .. }, incoming, scope) = (context.setting, &context.item.request, context.scope());
    let mut message = call.content.render(&scope)?;
    for name in [header::TRACEPARENT, header::TRACESTATE] {
        if let Some(value) = incoming.message.headers.get(&name) {
            message.headers.entry(name).or_insert_with(|| value.clone());
        }
    }
    let request =
        Request { method: call.method.clone(), message, caller: incoming.caller.clone(), ..Request::default() };
    let request = request.at(&context.render_path(call.path.as_ref())?.unwrap_or_default());
    let is_queued = runtime.config.is_queued_call(context.step);
    let Some(plan) = runtime.config.plan(TargetKind::Connector, &call.connector).filter(|_| is_queued) else {
        let Request { method, path, query, message, .. } = request;
        return send::send(context, &call.connector, Outbound::new(&method, &path, query.as_deref(), message)).await;
    };
    let id = engine.queue.store.mint();
    let queued = QueuedCall {
        id,
        connector: call.connector.clone(),
        queue: plan.queue_for(&Scope::new(&request, id))?.clone(),
        delay: call.delay.map(|delay| delay.0).unwrap_or_default(),
        order_key: order_key(call.order_by.as_ref(), &scope)?,
        key_seed: identify::key_seed(context),
        request,
    };
    let saved = Some(json!({ "id": id.to_string() }));
    Ok(StepOutput { queued_call: Some(Box::new(queued)), saved, ..StepOutput::default() })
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
