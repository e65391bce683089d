//! Items, as callers and operators see them.

use std::collections::BTreeMap;
use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Time;
use crate::data::Data;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Scheduled,
    Running,
    Succeeded,
    Broken,
    Cancelled,
}

impl Status {
    /// Whether nothing more will happen to the item unless an operator acts.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Scheduled | Self::Running)
    }

    /// Whether its body may be replaced.
    pub fn is_editable(self) -> bool {
        !matches!(self, Self::Running | Self::Succeeded)
    }
}

/// Why an item is broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    /// It ran out of attempts
    Exhausted,
    /// Trying again would not help
    Rejected,
    /// It may have been done, and its processor says not to risk a repeat
    Unknown,
}

/// What one entry of an item's history says happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Success,
    Retry,
    Rejected,
    /// The request may have been acted on: a crash, a time-out, or a connection lost after sending.
    Unknown,
    /// Not an attempt: an operator replaced the body.
    Edited,
}

macro_rules! display_as_value_name {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
            }
        }
    )*};
}
display_as_value_name!(Status, Reason, Verdict);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub id: String,
    pub status: Status,
}

/// The status document. Exactly one of `service`, `connector` and `agent` is set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub id: String,
    pub status: Status,
    pub service: Option<String>,
    pub connector: Option<String>,
    pub agent: Option<String>,
    pub queue: String,
    pub attempts: u32,
    pub created_at: Time,
    pub next_attempt_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub error: Option<String>,
    /// The error with its IDs and numbers folded, which groups it with its like.
    pub cause: Option<String>,
    pub reason: Option<Reason>,
    /// The ordering key.
    pub key: Option<String>,
    /// The earlier item with the same key that this one waits for.
    pub blocked_by: Option<String>,
    pub result: Option<ItemResult>,
}

impl Item {
    /// The name of its service, connector or agent.
    pub fn target(&self) -> &str {
        [&self.service, &self.connector, &self.agent].into_iter().find_map(Option::as_deref).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ItemResult {
    pub status: u16,
    /// A JSON body with its digits and key order untouched, other data parsed, or other text as a string.
    pub data: Option<Box<RawValue>>,
    /// The body was too long to keep or, in a list, to show.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
}

/// One item in full. `raincheck items show --json` prints the fields of `item` beside the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detail {
    pub item: Item,
    /// Masked; absent for an observer.
    pub request: Option<RequestView>,
    /// The latest result, masked; absent for an observer.
    pub reply: Option<ReplyView>,
    pub history: Vec<HistoryEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestView {
    pub method: String,
    pub path: String,
    pub query: Option<String>,
    pub headers: Vec<(String, Data)>,
    pub body: Data,
    pub params: BTreeMap<String, String>,
    pub operation: Option<String>,
    pub caller: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplyView {
    pub status: u16,
    pub headers: Vec<(String, Data)>,
    pub body: Data,
    pub cut: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub attempt: u32,
    pub node: String,
    pub started_at: Time,
    pub duration_ms: u64,
    pub verdict: Verdict,
    pub error: Option<String>,
    /// For an edit, the body that it replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<Data>,
}

/// One line of an export: an item with nothing masked or left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub item: Item,
    pub request: RequestView,
    pub reply: Option<ReplyView>,
    pub history: Vec<HistoryEntry>,
    /// Keys, checkpoint and the rest of what only the daemon reads. Pass it back as it came.
    pub internal: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub queue: String,
    /// `broken`, or `scheduled` for items that will be tried again.
    pub status: Status,
    pub cause: String,
    pub count: u64,
    pub first_at: Time,
    pub last_at: Time,
}
