//! An item's status document.

use raincheck_common::item::{Item, ItemResult};
use serde_json::value::{RawValue, to_raw_value};

use super::cause::cause_of;
use super::item::Progress;
use super::mask::Mask;
use crate::model::{ItemId, Message, Reply, TargetKind, time};
use crate::store::{Header, Phase, State, StoredItem};

#[derive(Clone, Copy)]
pub enum Audience<'a> {
    /// Whoever sent the request: nothing is hidden.
    Caller,
    /// Also a system that is notified.
    Administrator(Mask<'a>),
    /// No ID, result or key, and the cause in place of an error, which may quote a result.
    Observer,
}

impl Audience<'_> {
    pub fn id(self, id: ItemId) -> String {
        if matches!(self, Self::Observer) { ItemId::handle(id.seq) } else { id.to_string() }
    }

    pub(super) fn error(self, error: &str) -> String {
        if matches!(self, Self::Observer) { cause_of(error).to_string() } else { error.to_owned() }
    }

    /// Returns the status document of an item as it was read.
    pub fn document(self, stored: &StoredItem) -> Item {
        // An item whose history is damaged must still be listed, and must not keep the others from being.
        let progress = Progress::of(&stored.state).unwrap_or_default();
        Item {
            blocked_by: stored.blocked_by.map(|id| self.id(id)),
            ..status_document(&stored.header, &stored.state, &progress, self)
        }
    }
}

pub(super) fn status_document(header: &Header, state: &State, progress: &Progress, audience: Audience<'_>) -> Item {
    let target = &state.lane.target;
    let named = |kind| (target.kind() == kind).then(|| target.name().to_owned());
    let cause = state.cause.as_deref().map(str::to_owned);
    let ended = !state.phase.is_pending();
    let reply = progress.result.as_ref().filter(|_| matches!(state.phase, Phase::Succeeded | Phase::Broken));
    let key = header.order_key.clone();
    let (key, result) = match audience {
        Audience::Caller => (key, reply.map(|reply| result(reply, &reply.message))),
        Audience::Administrator(mask) => {
            (key.map(|key| mask.key(&key)), reply.map(|reply| result(reply, &mask.result(reply, &progress.echoes))))
        }
        Audience::Observer => (None, None),
    };
    Item {
        id: audience.id(header.id),
        status: state.phase.status(),
        service: named(TargetKind::Service),
        connector: named(TargetKind::Connector),
        agent: named(TargetKind::Agent),
        queue: state.lane.queue.to_string(),
        attempts: state.attempts,
        created_at: time(header.created_at),
        next_attempt_at: state.phase.is_claimable().then(|| time(state.at)),
        ended_at: ended.then(|| time(state.at)),
        error: state.error.as_deref().map(|error| audience.error(error)),
        cause,
        reason: state.reason,
        key,
        blocked_by: None,
        result,
    }
}

fn result(reply: &Reply, message: &Message) -> ItemResult {
    let text = message.text().ok().filter(|text| !text.is_empty() && !reply.is_cut());
    let data = text.and_then(|text| {
        // On one line, for JSON Lines. A line break in JSON is never inside a string, so nothing else changes.
        let exact = serde_json::from_str::<&RawValue>(&text).ok().map(|json| json.get().replace(['\r', '\n'], " "));
        exact.and_then(|json| RawValue::from_string(json).ok()).or_else(|| match message.data() {
            Ok(Some(data)) => to_raw_value(data).ok(),
            _ => to_raw_value(&text).ok(),
        })
    });
    ItemResult { status: reply.status.as_u16(), data, cut: reply.is_cut() }
}
