//! `GetExecutionRequest`.

use serde_json::{Value, json};

use crate::activity::{Engine, Runtime};
use crate::config::SoapEndpoint;
use crate::ingress::items;
use crate::model::Digest;
use crate::model::soap::status;
use crate::queue::{Audience, Item};
use crate::service::{Answer, Answered, Problem};

/// The response's data.
pub async fn look_up(
    engine: &Engine,
    runtime: &Runtime,
    endpoint: &SoapEndpoint,
    owner: Option<Digest>,
    id: &str,
) -> Result<Value, Problem> {
    let stored = engine.find(id).await?.ok_or_else(items::no_such_item)?;
    let (item, found) = (Audience::Caller.document(&stored), Item::decode(stored)?);
    if !runtime.may_see(&found.facts, Some(&endpoint.package), owner) {
        return Err(items::no_such_item());
    }
    let mut data = json!({ "ExecutionStatus": item.status, "Attempts": item.attempts, "Error": item.error });
    if let Answered { answer: Answer::Result { reply, succeeded }, row, .. } =
        items::answer_of(engine, runtime, found).await?
    {
        let own = row.filter(|row| row.has_body).map(|row| row.message);
        if own.is_none() && reply.is_incomplete() {
            data["Error"] = Problem::result_too_long(reply.status).text.into();
            return Ok(data);
        }
        let (is_output, message) = (succeeded || own.is_some(), own.unwrap_or(reply.message));
        let service = endpoint.operations.values().find(|(name, _)| item.service.as_deref() == Some(name));
        let typed = service.filter(|_| is_output).and_then(|(_, service)| {
            let (soap, output) = (service.soap.as_ref()?, super::reply::output_data(&message).ok()??);
            let fits = output.is_object() && soap.output.as_ref()?.element(&soap.operation, "", output).is_ok();
            fits.then(|| (status::result_name(&soap.operation), output.clone()))
        });
        let (name, value) = typed.unwrap_or_else(|| ("Text".into(), message.text().ok().into()));
        data["Result"] = json!({ "Status": reply.status.as_u16(), name: value });
    }
    Ok(data)
}
