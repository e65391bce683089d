//! The tarpc service.

use serde::{Deserialize, Serialize};

use crate::change::{AuditEntry, Change, Changed, ItemAction, Job, JobVerb, Tally};
use crate::data::Data;
use crate::item::{Cause, Detail, Item, Receipt, Record};
use crate::overview::{Endpoints, Overview, Requestor};
use crate::select::{Page, Paging, Selection};
use crate::trial::{Call, Trial, TrialRequest};

/// Raised when a method or a type changes in a way that the other side could not read.
pub const PROTOCOL: u32 = 1;

/// The longest frame either side reads. JSON can take six bytes for one byte of a body.
pub const MAX_FRAME: usize = 128 << 20;

/// The longest that one `wait` call is held. Call again to wait longer.
pub const MAX_WAIT_MS: u64 = 20_000;

pub type Answer<T> = Result<T, Refusal>;

#[tarpc::service]
pub trait Control {
    /// Exchanges versions and, over TLS, logs in. It never changes shape, so a mismatch can always be explained.
    async fn hello(protocol: u32, login: Option<Login>) -> Answer<Welcome>;
    /// Warnings, queues, pools, agents and nodes, at most a second old.
    async fn overview() -> Answer<Overview>;
    /// Services and connectors, with their recent traffic.
    async fn endpoints() -> Answer<Endpoints>;
    async fn requestors() -> Answer<Vec<Requestor>>;
    /// Broken and retrying items, grouped: broken first, then by count.
    async fn causes() -> Answer<Vec<Cause>>;
    /// Items, newest or oldest first. A page may be short or empty and still have a `next`: one call scans only so far.
    async fn items(selection: Selection, paging: Paging) -> Answer<Page<Item>>;
    async fn item(id: String) -> Answer<Detail>;
    /// The item once it has ended, or as it is when the time is up.
    async fn wait(id: String, timeout_ms: u64) -> Answer<Item>;
    /// Fixes the targets of an action and changes nothing. `job` then starts it.
    async fn prepare(action: ItemAction, selection: Selection) -> Answer<Job>;
    async fn job(id: u64, verb: JobVerb) -> Answer<Job>;
    /// Replaces the body of a scheduled, broken or cancelled item.
    async fn edit(id: String, body: Data) -> Answer<Item>;
    /// Items exactly as stored, oldest first.
    async fn export(selection: Selection, paging: Paging) -> Answer<Page<Record>>;
    /// Stores exported items. One that is already there is skipped.
    async fn import(records: Vec<Record>) -> Answer<Tally>;
    async fn change(change: Change) -> Answer<Changed>;
    /// Queues an outbound call.
    async fn call(call: Call) -> Answer<Receipt>;
    /// Runs one request against the real backends, stores nothing, and reports each step.
    async fn trial(request: TrialRequest) -> Answer<Trial>;
    /// Who changed what, newest first.
    async fn audit(limit: u32) -> Answer<Vec<AuditEntry>>;
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub user: String,
    pub password: String,
}

impl std::fmt::Debug for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Login").field("user", &self.user).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    pub protocol: u32,
    pub version: String,
    pub node: String,
    pub user: String,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Changes nothing, sees no bodies or results, and gets handles in place of IDs.
    Observer,
    Administrator,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Observer => "observer",
            Self::Administrator => "administrator",
        })
    }
}

/// Why the daemon did not do what was asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{text}")]
pub struct Refusal {
    pub code: RefusalCode,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RefusalCode {
    Version,
    Forbidden,
    NotFound,
    Invalid,
    /// The store cannot be reached; the same call may work later.
    Unavailable,
}

impl RefusalCode {
    pub fn because(self, text: impl ToString) -> Refusal {
        Refusal { code: self, text: text.to_string() }
    }
}
