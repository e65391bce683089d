//! `/_items`: an item's status, its result, and cancelling it.

use http::header::{CACHE_CONTROL, CONTENT_LENGTH, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use tokio::time::Instant;

use super::prefer;
use super::rest::{identify, problem_reply, reply_of};
use super::router::not_allowed;
use crate::activity::{Engine, Found, Runtime};
use crate::auth::Peer;
use crate::model::{Message, Reply};
use crate::queue::{Action, Audience, Reviser};
use crate::service::{Problem, stored_answer};
use crate::store::Phase;

pub async fn serve(engine: &Engine, runtime: &Runtime, peer: &Peer, head: Parts) -> Reply {
    let mut reply = answer(engine, runtime, peer, head).await.unwrap_or_else(problem_reply);
    reply.message.headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    reply.message.headers.remove(CONTENT_LENGTH);
    reply
}

fn no_such_item() -> Problem {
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
    let plan = runtime.config.plans.get(&found.stored.item.state.lane.target);
    let service = plan.and_then(|plan| plan.service.as_deref());
    // A response row may read the request's body.
    if service.is_some_and(|service| !service.response.is_empty()) {
        found = engine.find(id, true).await?.ok_or_else(no_such_item)?;
    }
    Ok(reply_of(stored_answer(plan.map(|plan| &**plan), found), false))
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
