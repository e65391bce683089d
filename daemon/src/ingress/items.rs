//! `/_items`: an item's status, its result, and cancelling it.

use http::header::{CACHE_CONTROL, CONTENT_LENGTH, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use tokio::time::Instant;

use super::prefer;
use super::rest::{identify, problem_reply, reply_of};
use super::router::not_allowed;
use super::soap::Responder;
use crate::activity::{Engine, Found, Runtime};
use crate::auth::Peer;
use crate::model::{Message, Reply};
use crate::queue::{Action, Audience, Reviser};
use crate::service::{Answer, Answered, Problem, stored_answer};
use crate::store::Phase;

pub async fn serve(engine: &Engine, runtime: &Runtime, peer: &Peer, head: Parts) -> Reply {
    let mut reply = answer(engine, runtime, peer, head).await.unwrap_or_else(problem_reply);
    reply.message.headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    reply.message.headers.remove(CONTENT_LENGTH);
    reply
}

pub fn no_such_item() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "there is no such item")
}

async fn answer(engine: &Engine, runtime: &Runtime, peer: &Peer, mut head: Parts) -> Result<Reply, Problem> {
    let rest = head.uri.path().trim_start_matches("/_items/");
    let (id, wants_result) = rest.strip_suffix("/result").map_or((rest, false), |id| (id, true));
    match head.method {
        Method::GET | Method::HEAD => {}
        Method::DELETE if !wants_result => {}
        _ => return Ok(not_allowed(&[Method::GET, Method::DELETE][..if wants_result { 1 } else { 2 }])),
    }
    let mut found = engine.find(id, false).await?.ok_or_else(no_such_item)?;
    let name = found.content.facts.package.clone();
    let owner = match name.as_ref().and_then(|name| runtime.packages.get(name)) {
        Some(package) => identify(runtime, package, peer, &mut head.headers, Some(&[])).await?.owner,
        None => None,
    };
    if !found.is_visible_to(runtime, name.as_ref(), owner) {
        return Err(no_such_item());
    }
    let (queue, seq) = (&engine.queue, found.stored.item.state.seq);
    if head.method == Method::DELETE {
        return cancel(engine, runtime, &found).await;
    }
    if let Some(wait) = prefer::take(&mut head.headers).wait.filter(|_| found.stored.item.state.phase.is_pending()) {
        found = Found::new(queue.wait(seq, Instant::now() + wait).await?.ok_or_else(no_such_item)?)?;
    }
    if !wants_result {
        return status(&found);
    }
    let responder = Responder::for_item(&runtime.config, &found);
    let answered = answer_of(engine, runtime, found).await?;
    Ok(match responder.filter(|_| matches!(answered.answer, Answer::Result { .. })) {
        Some(responder) => responder.reply(answered),
        None => reply_of(answered, false),
    })
}

/// What a caller who had waited for the item would have been told.
pub async fn answer_of(engine: &Engine, runtime: &Runtime, mut found: Found) -> Result<Answered, Problem> {
    let plan = runtime.config.plans.get(&found.stored.item.state.lane.target).map(|plan| &**plan);
    // A response row may read the request's body.
    if let Some(service) = plan.and_then(|plan| plan.service.as_deref()).filter(|service| !service.response.is_empty())
    {
        found = engine.find(&found.stored.item.header.id.to_string(), true).await?.ok_or_else(no_such_item)?;
        // The work is over, so a request that no longer fits its types is only read without them.
        _ = service.read_soap(&mut found.content.request);
    }
    Ok(stored_answer(plan, found))
}

fn status(found: &Found) -> Result<Reply, Problem> {
    document(&found.document()?)
}

fn document(item: &raincheck_common::item::Item) -> Result<Reply, Problem> {
    let json = serde_json::to_vec(item).map_err(|cause| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, cause))?;
    let mut message = Message::typed("application/json", json);
    if !item.status.has_ended() {
        message.headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    Ok(Reply::new(StatusCode::OK, message))
}

async fn cancel(engine: &Engine, runtime: &Runtime, found: &Found) -> Result<Reply, Problem> {
    let (queue, seq) = (&engine.queue, found.stored.item.state.seq);
    let (_, cancelled) = Reviser::new(Action::Cancel, None).turn(queue, &runtime.config, &[seq]).await?;
    let mut now = queue.store.peek(seq).await?.unwrap_or_else(|| found.stored.clone());
    if cancelled == 0 {
        let text = format!(
            "the item is {}; only one that is scheduled or broken can be cancelled",
            now.item.state.phase.status()
        );
        return Err(Problem::new(StatusCode::CONFLICT, text));
    }
    // If cancelled items are not kept, it may be gone already.
    now.item.state.phase = Phase::Cancelled;
    document(&Audience::Caller.document(&now)?)
}
