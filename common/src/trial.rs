//! Requests that an operator makes by hand.

use serde::{Deserialize, Serialize};

use crate::data::Data;
use crate::item::{ReplyView, Verdict};

/// An outbound call to queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Call {
    pub connector: String,
    /// POST if absent.
    pub method: Option<String>,
    /// Follows the connector's own path, and may have a query.
    pub path: Option<String>,
    /// Without a `Content-Type`, a body that is JSON is sent as `application/json`.
    pub headers: Vec<(String, String)>,
    pub body: Data,
    pub delay_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrialRequest {
    pub service: String,
    /// The route's if absent.
    pub method: Option<String>,
    /// May have a query. If absent, the route, with `1` for each parameter.
    pub path: Option<String>,
    pub headers: Vec<(String, String)>,
    pub body: Data,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// What was worked out before the first step: `async_when`, the keys and the queue.
    pub conditions: Vec<Evaluation>,
    pub steps: Vec<TrialStep>,
    pub verdict: Verdict,
    pub error: Option<String>,
    /// What a real caller would have got, in a sentence.
    pub outcome: String,
    pub result: Option<ReplyView>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrialStep {
    /// Such as `forward core`.
    pub step: String,
    pub conditions: Vec<Evaluation>,
    /// Absent if its `when` was false.
    pub verdict: Option<Verdict>,
    pub status: Option<u16>,
    pub duration_ms: u64,
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    /// The setting, such as `service.update-loan.queue_when`.
    pub name: String,
    pub expression: String,
    pub value: String,
}
