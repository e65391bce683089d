//! Saying whose call it is, and under which idempotency key.
//!
//! A backend that honours keys acts once on each. So a call's key must be the same on every attempt, and on every
//! resend of a request that has a key of its own, though that is a new item. An edit makes it a new request.

use std::fmt::Write;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::attempt::Attempt;
use crate::config::{Action, Step};
use crate::model::{Digest, Name, digest, header};
use crate::queue::CallerKey;

impl Attempt<'_> {
    fn caller_key(&self) -> Option<&CallerKey> {
        self.work.content.facts.caller_key.as_ref().filter(|_| self.work.content.progress.edition == 0)
    }

    /// What this step's key is made from, if its request has a key.
    pub(super) fn key_seed(&self) -> Option<Digest> {
        self.caller_key().map(|key| digest([&key.seed[..], &(self.checkpoint.step as u64).to_be_bytes()]))
    }

    /// Whether this `forward` leaves the caller's `Idempotency-Key` as it is. A second one to the same connector is
    /// another call, so it needs another key.
    pub(super) fn passes_callers_key(&self, connector: &Name) -> bool {
        let goes_there =
            |step: &Step| matches!(step.action, Action::Forward { .. }) && step.connector() == Some(connector);
        match self.caller_key() {
            Some(key) => {
                key.passed_to.contains(connector) && !self.plan.steps[..self.checkpoint.step].iter().any(goes_there)
            }
            None => !self.plan.can_queue,
        }
    }

    /// Returns the call's key, which also names it as a message or a webhook.
    pub(super) fn identify(&self, headers: &mut HeaderMap) -> String {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        let (work, mut key) = (self.work, String::with_capacity(40));
        let mut set =
            |name: HeaderName, text: &str| headers.extend(HeaderValue::from_str(text).ok().map(|value| (name, value)));
        _ = write!(key, "{}", work.header.id);
        set(header::ITEM, &key);
        if let Some(caller) = &work.content.request.caller {
            set(header::CALLER, &utf8_percent_encode(&caller.name, ESCAPED).to_string());
        }
        headers.insert(header::ATTEMPT, work.state.attempts.into());
        let seed = self.key_seed();
        match seed {
            Some(seed) => key = hex::encode(seed),
            None => _ = write!(key, "-{}-{}", self.checkpoint.step, work.content.progress.edition),
        }
        if (self.plan.can_queue || seed.is_some())
            && let Ok(key) = HeaderValue::from_str(&key)
        {
            headers.entry(header::IDEMPOTENCY_KEY).or_insert(key);
        }
        key
    }
}
