//! The `item` step, which looks up another item.

use http::StatusCode;
use serde_json::json;

use crate::activity::context::{Setting, StepContext, StepFailure, StepOutput};
use crate::expr::{Expr, request_document};
use crate::model::{Failure, Message, Reply};
use crate::queue::{Audience, Item};

pub async fn run(context: &StepContext<'_>, id: &Expr) -> Result<StepOutput, StepFailure> {
    let (Setting { engine, runtime, .. }, facts) = (context.setting, &context.item.facts);
    let unavailable = |error: crate::store::Error| StepFailure::of(context.step, &Failure::NotSent(error.to_string()));
    let stored = engine.find_with_body(&id.text("item", &context.scope())?).await.map_err(unavailable)?;
    let found = stored.clone().map(Item::decode).transpose().map_err(unavailable)?;
    let found = found.filter(|found| runtime.may_see(&found.facts, facts.package.as_ref(), facts.owner));
    let Some((stored, mut found)) = stored.zip(found) else {
        return Ok(Reply::problem(StatusCode::NOT_FOUND, "there is no such item").into());
    };
    found.progress.credentials.keys().for_each(|name| drop(found.request.message.headers.remove(name)));
    let mut document = json!(Audience::Caller.document(&stored));
    document["request"] = request_document(&found.request);
    Ok(Reply::new(StatusCode::OK, Message::json(&document)).into())
}
