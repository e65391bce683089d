//! What an administrator can ask for.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::rate::Rate;

/// A change to anything but items. Where `node` is absent, it is made on every node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Change {
    PauseQueue {
        name: String,
    },
    ResumeQueue {
        name: String,
    },
    /// Overrides the configured limits that are given; `reset` first goes back to the configured ones.
    LimitQueue {
        name: String,
        rate: Option<Rate>,
        concurrency: Option<u32>,
        #[serde(default)]
        reset: bool,
    },
    StartAgent {
        name: String,
        node: Option<String>,
    },
    StopAgent {
        name: String,
        node: Option<String>,
    },
    /// One run now, on `node` or else on the node that was asked.
    RunAgent {
        name: String,
        node: Option<String>,
    },
    StartListener {
        name: String,
        node: Option<String>,
    },
    StopListener {
        name: String,
        node: Option<String>,
    },
    ClearPool {
        package: String,
        node: Option<String>,
    },
    StopRequestor {
        id: String,
    },
    Reload,
    /// Returns once the node is idle.
    Drain,
    Undrain,
    /// `path` is absolute, and is written by the daemon.
    Backup {
        path: PathBuf,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changed {
    /// What was done, in a sentence.
    pub text: String,
    /// After a reload, the changed keys that take effect only at the next start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs_restart: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "lowercase", deny_unknown_fields)]
pub enum ItemAction {
    Requeue {
        /// Spreads the due times.
        rate: Option<Rate>,
        /// Starts over an item whose finished steps have changed, and takes one that a later item has overtaken.
        #[serde(default)]
        force: bool,
    },
    Cancel,
    Delete,
}

impl ItemAction {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Requeue { .. } => "requeue",
            Self::Cancel => "cancel",
            Self::Delete => "delete",
        }
    }
}

/// An action on a fixed set of items. It runs in the daemon, whatever becomes of the client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: u64,
    pub action: ItemAction,
    pub who: String,
    pub state: JobState,
    pub total: u64,
    pub done: u64,
    /// Items that were gone, or in no state for the action, when their turn came.
    pub skipped: u64,
    pub error: Option<String>,
    /// Why it may take fewer items than was meant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Prepared,
    Running,
    Finished,
    Stopped,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "verb", rename_all = "lowercase", deny_unknown_fields)]
pub enum JobVerb {
    /// Starts a prepared job; a requeue may be given its pace now. Starting it again does nothing.
    Start { rate: Option<Rate> },
    /// Answers when the job ends, or after a quarter of a second with its progress.
    Watch,
    /// Drops a prepared job, or stops a running one where it is.
    Stop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub done: u64,
    pub skipped: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub at: Time,
    pub who: String,
    pub node: String,
    pub action: String,
    pub target: String,
}
