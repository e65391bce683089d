//! The journal of an activity: what its finished steps did. An attempt goes on from where the journal ends.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Clipboard, Digest, ItemId, Name, Reply, Request};

/// It is stored as an array, and its first five fields are all that format 1 had.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    /// How many steps were finished under format 1, which kept no entries.
    pub inherited_steps: usize,
    /// One fingerprint of all those steps, as they were configured.
    pub inherited_fingerprint: Digest,
    #[serde(with = "super::clipboard")]
    pub clipboard: Clipboard,
    /// The whole of the latest reply.
    pub result: Option<Reply>,
    /// The calls that are to be queued if the activity succeeds.
    pub calls: Vec<QueuedCall>,
    /// Names the `when` of the next step, if that has held and the step has begun.
    #[serde(default)]
    pub begun: Option<Digest>,
    /// One for each finished step, in the order in which they finished.
    #[serde(default)]
    pub entries: Vec<JournalEntry>,
}

impl Journal {
    /// Whether a retry from here is the same as a first attempt.
    pub fn is_empty(&self) -> bool {
        self.inherited_steps == 0 && self.entries.is_empty() && self.begun.is_none()
    }
}

/// Names a step among those of its activity. It is part of the step's idempotency key, so it never changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StepId(Name);

impl StepId {
    pub fn at(position: usize) -> Self {
        Self(position.to_string().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A step that has succeeded, or that its `when` has skipped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JournalEntry {
    pub step: StepId,
    /// Of the step as it was configured. If the step changes, its finished work no longer counts.
    pub fingerprint: Digest,
    pub call: Option<CallSummary>,
    pub reply: Option<ReplySummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallSummary {
    pub connector: Name,
    pub method: Name,
    /// It has no query, which may hold a secret.
    pub path: Name,
    pub idempotency_key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplySummary {
    pub status: u16,
    pub start_of_body: Bytes,
}

impl ReplySummary {
    const KEPT_BYTES: usize = 1024;

    pub fn of(reply: &Reply) -> Self {
        // It is a copy, so that a long reply's memory is freed.
        let start = &reply.message.body[..reply.message.body.len().min(Self::KEPT_BYTES)];
        Self { status: reply.status.as_u16(), start_of_body: Bytes::copy_from_slice(start) }
    }
}

/// An outbound call that becomes an item when its activity succeeds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueuedCall {
    pub id: ItemId,
    pub connector: Name,
    pub queue: Name,
    #[serde(with = "request_with_body")]
    pub request: Request,
    pub delay: Duration,
    pub order_key: Option<String>,
    /// What its idempotency key is made from, if that is not its ID.
    #[serde(default)]
    pub key_seed: Option<Digest>,
}

mod request_with_body {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::model::{Caller, Message, Request};

    pub fn serialize<S: Serializer>(request: &Request, serializer: S) -> Result<S::Ok, S::Error> {
        (request.method.as_str(), &request.path, &request.query, &request.message, &request.caller)
            .serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Request, D::Error> {
        let (method, path, query, message, caller) =
            <(String, String, Option<String>, Message, Option<Caller>)>::deserialize(deserializer)?;
        let method = method.parse().map_err(serde::de::Error::custom)?;
        Ok(Request { method, path, query, message, caller, ..Request::default() })
    }
}
