//! `/_items`: an item's status, its result, and cancelling it.

use http::header::{ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use tokio::time::Instant;

use super::arrival::{Arrival, not_allowed};
use super::prefer;
use super::rest::{identify, problem_reply, reply_of};
use super::soap::Responder;
use crate::activity::{Engine, Runtime};
use crate::model::{Message, Name, Reply};
use crate::queue::{Action, Audience, Item, Reviser};
use crate::service::{Answer, Answered, Problem, stored_answer};
use crate::store::{Phase, StoredItem};

/// `rest` is what follows `/_items/`. Sets `package` to the item's, if there is such an item.
pub async fn serve(
    engine: &Engine,
    runtime: &Runtime,
    rest: &str,
    arrival: Arrival<'_>,
    package: &mut Option<Name>,
) -> Reply {
    let mut reply = answer(engine, runtime, rest, arrival, package).await.unwrap_or_else(problem_reply);
    reply.message.headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    reply.message.headers.remove(CONTENT_LENGTH);
    reply
}

pub fn no_such_item() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "there is no such item")
}

async fn answer(
    engine: &Engine,
    runtime: &Runtime,
    rest: &str,
    Arrival { peer, mut head, .. }: Arrival<'_>,
    name: &mut Option<Name>,
) -> Result<Reply, Problem> {
    let (id, wants_result) = rest.strip_suffix("/result").map_or((rest, false), |id| (id, true));
    match head.method {
        Method::GET | Method::HEAD => {}
        Method::DELETE if !wants_result => {}
        _ => return Ok(not_allowed(&[Method::GET, Method::DELETE][..if wants_result { 1 } else { 2 }])),
    }
    let mut stored = engine.find(id).await?.ok_or_else(no_such_item)?;
    let mut found = Item::decode(stored.clone())?;
    name.clone_from(&found.facts.package);
    let owner = match name.as_ref().and_then(|name| runtime.packages.get(name)) {
        Some(package) => identify(runtime, package, peer, &mut head.headers, Some(&[])).await?.owner,
        None => None,
    };
    if !runtime.may_see(&found.facts, name.as_ref(), owner) {
        return Err(no_such_item());
    }
    let (queue, seq) = (&engine.queue, found.state.seq);
    if head.method == Method::DELETE {
        return cancel(engine, runtime, stored).await;
    }
    if let Some(wait) = prefer::take(&mut head.headers).wait.filter(|_| found.state.phase.is_pending()) {
        stored = queue.wait(seq, Instant::now() + wait).await?.ok_or_else(no_such_item)?;
        found = Item::decode(stored.clone())?;
    }
    if !wants_result {
        return status(&stored);
    }
    let responder = Responder::for_item(&runtime.config, &found);
    let answered = answer_of(engine, runtime, found).await?;
    let mut reply = match responder.filter(|_| matches!(answered.answer, Answer::Result { .. })) {
        Some(responder) => responder.reply(answered),
        None => reply_of(answered, false),
    };
    decompress_unless_accepted(&mut reply.message, &head.headers);
    Ok(reply)
}

/// A result is compressed as the request's sender asked, and whoever fetches it may be another program.
fn decompress_unless_accepted(result: &mut Message, asked: &HeaderMap) {
    let accepted = asked.get(ACCEPT_ENCODING).and_then(|list| list.to_str().ok()).unwrap_or_default();
    if result.is_compressed()
        && !accepted.split(',').any(|coding| coding.trim().eq_ignore_ascii_case(result.codings()))
        && let Ok(body) = result.decoded_bytes()
    {
        result.body = body.into();
        result.headers.remove(CONTENT_ENCODING);
    }
}

/// What a caller who had waited for the item would have been told.
pub async fn answer_of(engine: &Engine, runtime: &Runtime, mut found: Item) -> Result<Answered, Problem> {
    let plan = runtime.config.plans.get(&found.state.lane.target).map(|plan| &**plan);
    // A response row may read the request's body.
    if let Some(service) = plan.and_then(|plan| plan.service.as_deref()).filter(|service| !service.response.is_empty())
    {
        found = Item::decode(engine.find_with_body(&found.header.id.to_string()).await?.ok_or_else(no_such_item)?)?;
        // The work is over, so a request that no longer fits its types is only read without them.
        _ = service.read_soap(&mut found.request);
    }
    Ok(stored_answer(plan, found))
}

fn status(stored: &StoredItem) -> Result<Reply, Problem> {
    let item = Audience::Caller.document(stored);
    let json = serde_json::to_vec(&item).map_err(|cause| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, cause))?;
    let mut message = Message::typed("application/json", json);
    if !item.status.has_ended() {
        message.headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    Ok(Reply::new(StatusCode::OK, message))
}

async fn cancel(engine: &Engine, runtime: &Runtime, found: StoredItem) -> Result<Reply, Problem> {
    let (queue, seq) = (&engine.queue, found.state.seq);
    let cancelled = Reviser::new(Action::Cancel, None).turn(queue, &runtime.config, &[seq]).await?.changed;
    let mut now = queue.store.peek(seq).await?.unwrap_or(found);
    if cancelled == 0 {
        let text =
            format!("the item is {}; only one that is scheduled or broken can be cancelled", now.state.phase.status());
        return Err(Problem::new(StatusCode::CONFLICT, text));
    }
    // If cancelled items are not kept, it may be gone already.
    now.state.phase = Phase::Cancelled;
    status(&now)
}
