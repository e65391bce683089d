//! Saying whose call it is, and under which idempotency key.
//!
//! A backend that honours keys acts once on each. So a call's key must be the same on every attempt, and on every
//! resend of a request that has a key of its own, though that is a new item. An edit makes it a new request.

use std::fmt::Write;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::context::StepContext;
use crate::config::{Action, Step};
use crate::model::{Digest, Name, digest, header};
use crate::queue::CallerKey;

fn caller_key<'a>(context: &StepContext<'a>) -> Option<&'a CallerKey> {
    context.item.facts.caller_key.as_ref().filter(|_| context.item.progress.edition == 0)
}

/// What this step's key is made from, if its request has a key.
pub fn key_seed(context: &StepContext<'_>) -> Option<Digest> {
    caller_key(context).map(|key| digest([&key.seed[..], context.step.id.as_str().as_bytes()]))
}

/// Whether this `forward` leaves the caller's `Idempotency-Key` as it is. A second one to the same connector is
/// another call, so it needs another key.
pub fn passes_callers_key(context: &StepContext<'_>, connector: &Name) -> bool {
    let goes_there = |step: &Step| matches!(step.action, Action::Forward { .. }) && step.connector() == Some(connector);
    match caller_key(context) {
        Some(key) => {
            key.passed_to.contains(connector) && !context.setting.plan.steps[..context.position].iter().any(goes_there)
        }
        None => !context.setting.plan.can_queue,
    }
}

/// Returns the call's key, which also names it as a message or a webhook.
pub fn add_headers(context: &StepContext<'_>, headers: &mut HeaderMap) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let (item, mut key) = (context.item, String::with_capacity(40));
    let mut set =
        |name: HeaderName, text: &str| headers.extend(HeaderValue::from_str(text).ok().map(|value| (name, value)));
    _ = write!(key, "{}", item.header.id);
    set(header::ITEM, &key);
    if let Some(caller) = &item.request.caller {
        set(header::CALLER, &utf8_percent_encode(&caller.name, ESCAPED).to_string());
    }
    headers.insert(header::ATTEMPT, item.state.attempts.into());
    let seed = key_seed(context);
    match seed {
        Some(seed) => key = hex::encode(seed),
        None => _ = write!(key, "-{}-{}", context.step.id, item.progress.edition),
    }
    if (context.setting.plan.can_queue || seed.is_some())
        && let Ok(key) = HeaderValue::from_str(&key)
    {
        headers.entry(header::IDEMPOTENCY_KEY).or_insert(key);
    }
    key
}
