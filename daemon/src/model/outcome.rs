//! What an attempt comes to.

use std::time::Duration;

use raincheck_common::item::Verdict;

use super::{Journal, Reply};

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
    /// A connector would not take a call for about `wait`. The item spends no attempt, and keeps its place in its lane.
    Held {
        wait: Duration,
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
    pub journal: Journal,
    /// The credentials of its connectors, which its result may echo.
    pub credentials: Vec<http::HeaderValue>,
}

impl Outcome {
    /// An attempt that ended with no result and got no further than `journal`.
    pub fn failed(ending: Ending, error: impl Into<String>, journal: Journal) -> Self {
        Self { ending, reply: None, error: Some(error.into()), journal, credentials: Vec::new() }
    }
}
