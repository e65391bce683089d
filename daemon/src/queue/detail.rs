//! An item in full, with as much of its request and result as its audience may see.

use http::HeaderMap;
use raincheck_common::data::Data;
use raincheck_common::item::{Detail, HistoryEntry, ReplyView, RequestView};

use super::document::Audience;
use super::item::{Entry, Item};
use crate::model::{Message, Reply, Request, time};
use crate::store::{self, StoredItem};

fn pairs(headers: &HeaderMap) -> Vec<(String, Data)> {
    headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect()
}

fn request_view(request: &Request) -> RequestView {
    RequestView {
        method: request.method.to_string(),
        path: request.path.clone(),
        query: request.query.clone(),
        headers: pairs(&request.message.headers),
        body: request.message.body[..].into(),
        params: request.params.clone(),
        operation: request.operation.clone(),
        caller: request.caller.as_ref().map(|caller| caller.name.clone()),
    }
}

/// With `message` in place of the reply's own, which may need masking.
pub fn reply_view(reply: &Reply, message: &Message) -> ReplyView {
    ReplyView {
        status: reply.status.as_u16(),
        headers: pairs(&message.headers),
        body: message.body[..].into(),
        cut: reply.is_cut(),
    }
}

pub fn detail(stored: &StoredItem, audience: Audience<'_>) -> store::Result<Detail> {
    let Item { request, progress, .. } = Item::decode(stored.clone())?;
    let shown = |message: &Message| match audience {
        Audience::Caller => Some(message.clone()),
        Audience::Administrator(mask) => Some(mask.message(message)),
        Audience::Observer => None,
    };
    let entry = |entry: Entry| HistoryEntry {
        attempt: entry.attempt,
        node: entry.node,
        started_at: time(entry.started_at),
        duration_ms: entry.duration_ms,
        verdict: entry.verdict,
        error: entry.error.map(|error| audience.error(&error)),
        body: entry
            .body
            .and_then(|body| Some(shown(&Message::new(request.message.headers.clone(), body))?.body[..].into())),
    };
    Ok(Detail {
        item: audience.document(stored),
        reply: progress.result.as_ref().and_then(|reply| match audience {
            Audience::Administrator(mask) => Some(reply_view(reply, &mask.result(reply, &progress.echoes))),
            _ => Some(reply_view(reply, &shown(&reply.message)?)),
        }),
        history: progress.history.into_iter().map(entry).collect(),
        request: match audience {
            Audience::Caller => Some(request_view(&request)),
            Audience::Administrator(mask) => Some(request_view(&mask.request(&request))),
            Audience::Observer => None,
        },
    })
}
