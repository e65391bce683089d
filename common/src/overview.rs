//! The state of the whole cluster at one moment.

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::change::Job;
use crate::rate::Rate;

/// The seconds between two points of a queue's history.
pub const HISTORY_STEP_SECONDS: u64 = 5;
/// Five minutes of them.
pub const HISTORY_POINTS: usize = 60;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    /// The node that answered.
    pub node: String,
    pub version: String,
    pub at: Time,
    pub started_at: Time,
    pub store: Store,
    /// The worst first.
    pub warnings: Vec<Warning>,
    pub queues: Vec<Queue>,
    pub pools: Vec<Pool>,
    pub agents: Vec<Agent>,
    pub listeners: Vec<Agent>,
    pub nodes: Vec<Node>,
    /// Actions on items that this node is running, or has ended in the last minute.
    pub jobs: Vec<Job>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Store {
    /// `sqlite` or `postgres`.
    pub kind: String,
    /// The file, or the server and database, with no password.
    pub location: String,
    pub bytes: u64,
    /// Free space on the disk, where the daemon can see it.
    pub free_bytes: Option<u64>,
    pub items: u64,
    /// Why it cannot be used just now.
    pub error: Option<String>,
    /// Set while it cannot be read: the counts, and all that is known of other nodes, are from then.
    pub stale_since: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub level: Level,
    pub code: WarningCode,
    /// A kind and a name, such as `queue invoices`. The kinds: `queue`, `package`, `agent`, `listener`, `service`,
    /// `connector`, `requestor`, `node`, `store`.
    pub target: String,
    pub text: String,
    /// The cause that the text names, exactly as `causes` has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Critical,
    Warning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WarningCode {
    StoreTrouble,
    StoreDamaged,
    StoreRestored,
    ClockStepped,
    NodeLost,
    NodeFrozen,
    RepeatedCrashes,
    BacklogGrowing,
    OldestTooOld,
    ItemsRetrying,
    ItemsBreaking,
    KeyBlocked,
    QueuePaused,
    QueueFull,
    AgentStopped,
    ListenerDown,
    UnknownTarget,
    PoolExhausted,
    LongRunning,
    BreakerOpen,
    ConnectorFailing,
    ServiceFailing,
    Slow,
    Overloaded,
    NodeDrained,
    ConfigsDiffer,
    /// One from a newer daemon.
    #[serde(other)]
    Other,
}

impl std::fmt::Display for WarningCode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub name: String,
    pub paused: bool,
    /// Includes those that are `blocked`.
    pub scheduled: u64,
    /// Waiting for an earlier item with the same key.
    pub blocked: u64,
    pub running: u64,
    pub broken: u64,
    /// How long the item that has been due for longest has waited; 0 if none is due.
    pub oldest_seconds: f64,
    /// On each node.
    pub concurrency: u32,
    pub rate: Option<Rate>,
    /// An operator has overridden the configured limits.
    pub limited: bool,
    pub max_depth: Option<u64>,
    pub in_per_second: f64,
    pub out_per_second: f64,
    /// Until it is empty at today's rates; absent if it is empty or not shrinking.
    pub drain_seconds: Option<f64>,
    /// Oldest first.
    pub history: Vec<Point>,
    /// The store cannot be read, so the counts are the last that it gave.
    pub stale: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub depth: u64,
    pub in_per_second: f32,
    pub out_per_second: f32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PoolKind {
    /// For callers who wait.
    #[default]
    Service,
    /// For queued work.
    Batch,
}

impl PoolKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Service => "service",
            Self::Batch => "batch",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub package: String,
    pub node: String,
    pub kind: PoolKind,
    pub active: u64,
    pub idle: u64,
    pub waiting: u64,
    pub created: u64,
    pub timeouts: u64,
    pub longest_wait_ms: u64,
    /// Absent if unlimited.
    pub max_active: Option<u64>,
    /// Requestors handed out.
    pub served: u64,
    /// How long there have been callers waiting without a break.
    pub exhausted_seconds: f64,
    /// The package's, shown on its `service` pool.
    pub sessions: u64,
    /// Callers refused with 401 or 403; the package's, shown on its `service` pool.
    pub refused: u64,
    pub per_second: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Requestor {
    pub id: String,
    pub package: String,
    pub node: String,
    pub kind: PoolKind,
    /// `active` or `idle`.
    pub state: String,
    /// How long it has been in that state.
    pub seconds: f64,
    pub service: Option<String>,
    pub item: Option<String>,
    /// Such as `forward core`.
    pub step: Option<String>,
    pub worker_pid: Option<u32>,
    pub served: u64,
}

/// An agent or a listener, on one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub name: String,
    pub node: String,
    pub state: AgentState,
    /// For a listener, the address that it reads.
    pub queues: Vec<String>,
    pub schedule: Option<String>,
    /// For an agent with no schedule, when it last began an attempt on that node.
    pub last_run_at: Option<Time>,
    pub next_run_at: Option<Time>,
    /// The cause of an agent's last failed attempt on that node. For a listener, set only while it is not connected.
    pub last_error: Option<String>,
    pub last_error_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AgentState {
    #[default]
    Running,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub state: NodeState,
    pub version: String,
    pub config_hash: String,
    pub started_at: Time,
    pub seen_at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    #[default]
    Live,
    Draining,
    Lost,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Endpoints {
    pub services: Vec<Service>,
    pub connectors: Vec<Connector>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    pub package: String,
    pub mode: String,
    /// Such as `PUT /loans/{number}`, `SOAP UpdateLoan` or `AMQP orders`.
    pub endpoint: String,
    pub traffic: Traffic,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Connector {
    pub name: String,
    /// With no credentials or query.
    pub url: String,
    pub mode: String,
    pub rate: Option<Rate>,
    /// `closed`, `open` or `half-open`; absent if it has none.
    pub breaker: Option<String>,
    pub traffic: Traffic,
}

/// On the node that answered. Totals are since it started; the rest is of the last minute or so.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub total: u64,
    pub errors: u64,
    pub queued: u64,
    pub per_second: f64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    /// From 0 to 1.
    pub error_share: f64,
    pub queued_share: f64,
    /// How long nearly all of it has been failing, if it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failing_seconds: Option<f64>,
    /// Most of those failures may be the callers' own mistakes, such as a 404.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failures_may_be_callers: bool,
}
