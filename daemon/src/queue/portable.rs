//! An item outside the store: exported, and imported again.

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderName, HeaderValue};
use raincheck_common::data::Data;
use raincheck_common::item::{Detail, HistoryEntry, Reason, Record, RequestView, Status};
use raincheck_common::text::visible;
use serde::{Deserialize, Serialize};

use super::cause::cause_of;
use super::codec::encode;
use super::detail::detail;
use super::document::Audience;
use super::item::{Entry, Facts, Item, Progress};
use crate::model::{
    Caller, Digest, ItemId, Journal, Lane, Message, Millis, Reply, Request, Spelling, Target, TargetKind,
};
use crate::store::{self, Header, Order, Phase, State, StoredItem};

/// What an export holds beside the fields that people read. It is written as an array, like the stored values.
#[derive(Serialize, Deserialize)]
struct Internal {
    facts: Facts,
    caller: Option<Caller>,
    dedupe: Option<Digest>,
    order: Option<(i64, Option<i64>)>,
    at: Millis,
    fence: i64,
    failed_at: Option<Millis>,
    expires_at: Option<Millis>,
    journal: Option<Journal>,
    forgiven: u32,
    edition: u32,
    quiet: bool,
    sensitive_headers: Vec<String>,
    #[serde(default)]
    echoes: Vec<std::ops::Range<usize>>,
    #[serde(default)]
    spelling: Spelling,
    #[serde(default)]
    properties: Option<std::sync::Arc<bytes::Bytes>>,
}

pub fn export(stored: &StoredItem) -> store::Result<Record> {
    let Detail { item, request: view, reply, history } = detail(stored, Audience::Caller)?;
    let Item { header, state, request, facts, progress } = Item::decode(stored.clone())?;
    let sensitive = request.message.headers.iter().filter(|(_, value)| value.is_sensitive());
    let internal = Internal {
        facts,
        sensitive_headers: sensitive.map(|(name, _)| name.to_string()).collect(),
        caller: request.caller,
        dedupe: header.dedupe,
        order: state.order.map(|order| (order.chain, order.place)),
        at: state.at,
        fence: state.fence,
        failed_at: state.failed_at,
        expires_at: state.expires_at,
        journal: progress.journal,
        forgiven: progress.forgiven,
        edition: progress.edition,
        quiet: progress.quiet,
        echoes: progress.echoes,
        spelling: request.message.spelling,
        properties: request.message.properties,
    };
    Ok(Record {
        item,
        request: view.unwrap_or_default(),
        reply,
        history,
        internal: BASE64_STANDARD.encode(encode(&internal)),
    })
}

fn message(headers: Vec<(String, Data)>, body: Data, sensitive: &[String]) -> anyhow::Result<Message> {
    let header = |(name, value): (String, Data)| {
        let mut value = HeaderValue::from_bytes(&value.0).with_context(|| format!("the header {name:?}"))?;
        value.set_sensitive(sensitive.contains(&name));
        Ok((HeaderName::try_from(&name).with_context(|| format!("the header {name:?}"))?, value))
    };
    Ok(Message::new(headers.into_iter().map(header).collect::<anyhow::Result<_>>()?, body.0))
}

pub fn import(record: Record) -> anyhow::Result<StoredItem> {
    let Record { item, request, reply, history, internal } = record;
    let id: ItemId = item.id.parse().ok().context("that is not an item ID")?;
    let internal =
        BASE64_STANDARD.decode(internal).ok().and_then(|bytes| rmp_serde::from_slice::<Internal>(&bytes).ok());
    let internal = internal.context("`internal` is not as it was exported")?;
    let state = imported_state(id.seq, &item, &internal)?;
    ensure!(!crate::model::has_dot_segment(&request.path), "the path has a dot segment");
    let entry = |entry: HistoryEntry| Entry {
        attempt: entry.attempt,
        node: entry.node,
        started_at: entry.started_at.timestamp_millis(),
        duration_ms: entry.duration_ms,
        verdict: entry.verdict,
        error: entry.error,
        body: entry.body.map(|body| body.0.into()),
    };
    let result = reply.map(|reply| {
        let mut message = message(reply.headers, reply.body, &[])?;
        if reply.cut {
            message.body.cut_off();
        }
        anyhow::Ok(Reply::new(reply.status.try_into()?, message))
    });
    let Internal {
        facts,
        caller,
        dedupe,
        journal,
        forgiven,
        edition,
        quiet,
        sensitive_headers,
        echoes,
        spelling,
        properties,
        ..
    } = internal;
    let (history, result) = (history.into_iter().map(entry).collect(), result.transpose()?);
    let progress = Progress { history, result, journal, forgiven, edition, quiet, echoes, ..Progress::default() };
    let RequestView { method, path, query, headers, body, params, operation, .. } = request;
    let mut message = message(headers, body, &sensitive_headers)?;
    (message.spelling, message.properties) = (spelling, properties);
    let request =
        Request { method: method.parse()?, path, query, params, operation, message, caller, connection: None };
    let header = Header { id, created_at: item.created_at.timestamp_millis(), dedupe, order_key: item.key };
    Ok(Item { header, state, request, facts, progress }.encode())
}

fn imported_state(seq: i64, item: &raincheck_common::item::Item, internal: &Internal) -> anyhow::Result<State> {
    let named = [
        (TargetKind::Service, &item.service),
        (TargetKind::Connector, &item.connector),
        (TargetKind::Agent, &item.agent),
    ];
    let target = named.iter().find_map(|(kind, name)| Some(Target::new(*kind, &visible(name.as_ref()?))));
    let lane = Lane::new(visible(&item.queue).into(), target.context("it has no service, connector or agent")?);
    let mut state = State {
        attempts: item.attempts,
        fence: internal.fence,
        order: internal.order.map(|(chain, place)| Order { chain, place }),
        cause: item.cause.as_deref().map(|cause| visible(cause).into()),
        reason: item.reason,
        error: item.error.clone(),
        failed_at: internal.failed_at,
        expires_at: internal.expires_at,
        wait: None,
        ..State::new(seq, lane, internal.at)
    };
    state.phase = match item.status {
        Status::Running if internal.facts.break_on_unknown => {
            let error = "it was running when it was exported, so its outcome is unknown";
            (state.reason, state.cause, state.error) =
                (Some(Reason::Unknown), Some(cause_of(error)), Some(error.into()));
            state.failed_at = Some(state.at);
            Phase::Broken
        }
        Status::Scheduled | Status::Running => Phase::Waiting,
        Status::Succeeded => Phase::Succeeded,
        Status::Broken => Phase::Broken,
        Status::Cancelled => Phase::Cancelled,
    };
    Ok(state)
}
