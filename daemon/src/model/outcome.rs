//! What an attempt comes to.

use std::time::Duration;

use raincheck_common::item::Verdict;
use serde::{Deserialize, Serialize};

use super::{Clipboard, Digest, ItemId, Name, Reply, Request};

/// Why a step has no result. The text names the cause, without the connector's name or any secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// The other side cannot have acted on the request.
    #[error("{0}")]
    NotSent(String),
    /// It may have: the connection was lost after sending, the reply was nonsense, or the worker died.
    #[error("{0}")]
    Unknown(String),
    /// Also unknown.
    #[error("no reply within {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    /// The caller's own body broke off or stalled while it was being passed on. That says nothing of the backend.
    #[error("{0}")]
    Upload(String),
    /// Nothing was tried, because of a rate or an open breaker. It is worth asking again after `wait`.
    #[error("{why}")]
    Held { wait: Duration, why: &'static str },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Success,
    /// `asked`: a `queue_when` was true. `after`: the backend's `Retry-After`.
    Retry {
        asked: bool,
        after: Option<Duration>,
    },
    Rejected,
    Unknown {
        timed_out: bool,
    },
    /// Not an attempt at all. `whole_lane`: every item of this target would be held up in the same way.
    Held {
        wait: Duration,
        whole_lane: bool,
    },
}

impl Ending {
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Success => Verdict::Success,
            Self::Retry { .. } | Self::Held { .. } => Verdict::Retry,
            Self::Rejected => Verdict::Rejected,
            Self::Unknown { .. } => Verdict::Unknown,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub ending: Ending,
    /// The activity's result or, if a step failed, that step's.
    pub reply: Option<Reply>,
    pub error: Option<String>,
    /// How far it got. Its calls are to be queued only on success.
    pub checkpoint: Checkpoint,
    /// Those of its connectors, which its result may echo.
    pub credentials: Vec<http::HeaderValue>,
}

impl Outcome {
    /// For an item that was claimed as the node's lease ran out, or as its target left the configuration.
    pub fn not_begun(checkpoint: Checkpoint) -> Self {
        let ending = Ending::Held { wait: Duration::from_millis(250), whole_lane: true };
        Self::failed(ending, "this node cannot run it just now", checkpoint)
    }

    /// An attempt that ended with no result and got no further than `checkpoint`.
    pub fn failed(ending: Ending, error: impl Into<String>, checkpoint: Checkpoint) -> Self {
        Self { ending, reply: None, error: Some(error.into()), checkpoint, credentials: Vec::new() }
    }
}

/// Where an activity resumes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// How many steps are finished.
    pub step: usize,
    /// Of those steps as they were configured.
    pub fingerprint: Digest,
    #[serde(with = "super::clipboard")]
    pub clipboard: Clipboard,
    pub result: Option<Reply>,
    pub calls: Vec<QueuedCall>,
    /// Names the `when` of the next step, if that has held and the step has begun.
    #[serde(default)]
    pub begun: Option<Digest>,
}

impl Checkpoint {
    /// Whether a retry from here is the same as a first attempt.
    pub fn is_at_start(&self) -> bool {
        self.step == 0 && self.begun.is_none()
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
