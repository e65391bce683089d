//! An item as the daemon works with it, whether or not it has been stored.
//!
//! The structs here are stored as arrays. So a field is only ever added at the end, with `#[serde(default)]`.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use raincheck_common::item::Verdict;
use serde::{Deserialize, Serialize};

use crate::config::{OnUnknown, Plan};
use crate::expr::Scope;
use crate::model::{
    Clipboard, Digest, ItemId, Journal, Lane, Millis, Name, Reply, Request, digest, headers_as_pairs, is_credential,
    millis,
};
use crate::store::{Header, Order, State};

pub const MAX_KEY_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Item {
    pub header: Header,
    /// Its `progress` is not used. That is decoded, below.
    pub state: State,
    /// Its body is empty if that was not read.
    pub request: Request,
    pub facts: Facts,
    pub progress: Progress,
}

#[derive(Clone, Debug, Default)]
pub struct Keys {
    pub order: Option<String>,
    pub dedupe: Option<Digest>,
}

pub(super) fn chain_of(scope: &str, key: &str) -> i64 {
    u128::from_be_bytes(digest([scope.as_bytes(), key.as_bytes()])) as i64
}

impl Item {
    /// It is due at `now`.
    pub fn new(plan: &Plan, id: ItemId, queue: Name, request: Request, facts: Facts, keys: Keys, now: Millis) -> Self {
        // A service's key is its package's, and a queued call's is its connector's.
        let scope = plan.package.as_deref().unwrap_or(&plan.target.0);
        let order = keys.order.as_ref().map(|key| Order { chain: chain_of(scope, key), place: None });
        Self {
            header: Header { id, created_at: now, dedupe: keys.dedupe, order_key: keys.order },
            state: State { order, ..State::new(id.seq, Lane::new(queue, plan.target.clone()), now) },
            request,
            facts: Facts { break_on_unknown: plan.processor.on_unknown == OnUnknown::Break, ..facts },
            progress: Progress::default(),
        }
    }

    /// For a request that the daemon makes itself. If its queue's condition fails, it goes in the last queue.
    pub fn internal(plan: &Plan, id: ItemId, request: Request, now: Millis) -> Self {
        let queue = plan.queue_for(&Scope::new(&request, id)).unwrap_or(plan.last_queue()).clone();
        Self::new(plan, id, queue, request, Facts::default(), Keys::default(), now)
    }

    pub fn after(mut self, delay: Duration) -> Self {
        self.state.set_due(self.state.at, millis(delay));
        self
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope { attempt: self.state.attempts, ..Scope::new(&self.request, self.header.id) }
    }

    /// Puts an item that is about to wait in the lane of the connector that it will need next.
    pub fn choose_lane(&mut self, plan: &Plan) {
        if self.state.phase.is_claimable() {
            let has_run = self.state.fence > 0 || self.state.attempts > 0;
            self.state.lane.waits_for = plan.next_gate(self.progress.journal.as_ref(), has_run, &self.scope()).cloned();
            self.state.make_claimable();
        }
    }

    /// Copies the request's credentials to the progress, which is where they are stored.
    pub fn note_credentials(&mut self) {
        let credentials = self.request.message.headers.iter().filter(|(name, _)| is_credential(name));
        self.progress.credentials = credentials.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
}

/// What was settled about a request when it came in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts {
    /// Whose authentication a look-up needs.
    pub package: Option<Name>,
    /// Who may look it up; anyone with its ID if `None`.
    pub owner: Option<Digest>,
    /// Of the request, if a repeat of its idempotency key must be the same request.
    pub fingerprint: Option<Digest>,
    /// The clipboard that its activity starts with.
    #[serde(with = "crate::model::clipboard")]
    pub clipboard: Clipboard,
    /// Its `on_unknown` was `break`, for a node that must settle its attempt without knowing its service.
    pub break_on_unknown: bool,
    /// Its caller is waiting for the result, so it is kept for a moment even if nothing is to be kept.
    pub awaited: bool,
    /// Its first try is made for a waiting caller, and it is deleted if that try's failure is handed back.
    pub provisional: bool,
    /// If it came with an idempotency key: what its calls' keys are made from. Otherwise they are made from its ID.
    #[serde(default)]
    pub caller_key: Option<CallerKey>,
    /// Of the headers that tell its sender from others, if it has a key and the daemon does not check who sent it.
    #[serde(default)]
    pub sender: Option<Digest>,
}

/// It is settled once, so that a change to the configuration does not change the keys of an item that is under way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallerKey {
    pub seed: Digest,
    /// The connectors to which `forward` passes the caller's own header.
    pub passed_to: Vec<Name>,
}

/// What has happened to an item so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub history: Vec<Entry>,
    /// The result of the latest attempt.
    pub result: Option<Reply>,
    pub journal: Option<Journal>,
    /// The attempts made before its latest requeue, which no longer count against it.
    pub forgiven: u32,
    /// Raised by an edit and by starting over, which makes its outbound idempotency keys new.
    pub edition: u32,
    /// The request's credential headers. They are here, not in the head, so that success erases them.
    #[serde(with = "headers_as_pairs")]
    pub credentials: HeaderMap,
    /// It is a notification, so its own end is not notified.
    pub quiet: bool,
    /// Where the result first repeats each credential, so that it can be masked after they have been erased.
    #[serde(default)]
    pub echoes: Vec<Range<usize>>,
    /// How many of its latest attempts in a row were cut off by a crash.
    #[serde(default)]
    pub crashes: u32,
    /// The fence of the latest attempt that is known to have begun while it was a suspect.
    #[serde(default)]
    pub begun_alone: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub attempt: u32,
    pub node: String,
    pub started_at: Millis,
    pub duration_ms: u64,
    pub verdict: Verdict,
    pub error: Option<String>,
    /// The body that an edit replaced.
    pub body: Option<Bytes>,
}

impl Progress {
    /// The history keeps its first entry, its edits, and this many of the latest attempts.
    const ATTEMPTS_KEPT: usize = 100;

    pub fn record(&mut self, entry: Entry) {
        self.history.push(entry);
        let mut attempts = self.history.iter().enumerate().skip(1).filter(|(_, entry)| entry.body.is_none());
        if let Some((oldest, _)) = attempts.nth_back(Self::ATTEMPTS_KEPT) {
            self.history.remove(oldest);
        }
    }
}
