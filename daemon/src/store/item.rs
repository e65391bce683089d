//! An item as the store holds it: a request that is written once, and a state that changes.

use bytes::Bytes;
use raincheck_common::item::{Reason, Status};

use crate::model::{Digest, ItemId, Lane, Millis, Name};

/// The numbers are stored, and the SQL files use them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    Waiting = 0,
    Running = 1,
    /// It is behind an earlier item with the same ordering key.
    Blocked = 2,
    Broken = 3,
    Succeeded = 4,
    Cancelled = 5,
    /// It is waiting for the connector that its lane names, which the other items of its target may not need.
    Parked = 6,
}

impl Phase {
    pub const ALL: [Self; 7] =
        [Self::Waiting, Self::Running, Self::Blocked, Self::Broken, Self::Succeeded, Self::Cancelled, Self::Parked];

    pub fn status(self) -> Status {
        match self {
            Self::Waiting | Self::Blocked | Self::Parked => Status::Scheduled,
            Self::Running => Status::Running,
            Self::Broken => Status::Broken,
            Self::Succeeded => Status::Succeeded,
            Self::Cancelled => Status::Cancelled,
        }
    }

    /// Whether a claim may take the item once it is due.
    pub fn is_claimable(self) -> bool {
        matches!(self, Self::Waiting | Self::Parked)
    }

    /// Whether the item counts towards its queue's depth.
    pub fn is_pending(self) -> bool {
        self != Self::Broken && !self.is_finished()
    }

    /// A broken item is not finished: it still holds up its ordering key.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Cancelled)
    }
}

/// An item's place among those with the same ordering key, which are called a chain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Order {
    pub chain: i64,
    /// The store assigns it. A finished item has none, unless it is cancelled and has not been overtaken.
    pub place: Option<i64>,
}

/// Who has claimed a running item.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Claimant {
    /// One start of one node.
    pub run: i64,
    pub claimed_at: Millis,
}

/// The part of an item that changes.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub seq: i64,
    pub lane: Lane,
    pub phase: Phase,
    /// When it is due, or when it ended.
    pub at: Millis,
    /// How far ahead `at` was when it was set. `None` if that is not known.
    pub wait: Option<Millis>,
    pub attempts: u32,
    /// Each claim raises it. The end of an attempt is stored only if it still matches.
    pub fence: i64,
    pub claimant: Option<Claimant>,
    pub order: Option<Order>,
    pub cause: Option<Name>,
    pub reason: Option<Reason>,
    pub error: Option<String>,
    pub failed_at: Option<Millis>,
    pub expires_at: Option<Millis>,
    /// The encoded history and journal. `None` if they were not read, and then a write leaves them as they are.
    pub progress: Option<Bytes>,
}

impl State {
    pub fn new(seq: i64, lane: Lane, due: Millis) -> Self {
        let mut state = Self {
            seq,
            lane,
            phase: Phase::Waiting,
            at: due,
            wait: Some(0),
            attempts: 0,
            fence: 0,
            claimant: None,
            order: None,
            cause: None,
            reason: None,
            error: None,
            failed_at: None,
            expires_at: None,
            progress: Some(Bytes::new()),
        };
        state.make_claimable();
        state
    }

    pub fn make_claimable(&mut self) {
        self.phase = if self.lane.waits_for.is_some() { Phase::Parked } else { Phase::Waiting };
        self.claimant = None;
    }

    pub fn set_due(&mut self, now: Millis, wait: Millis) {
        (self.at, self.wait) = (now + wait, Some(wait));
    }

    /// The state of a running item whose attempt never began.
    pub fn unclaimed(&self) -> Self {
        let mut state =
            Self { attempts: self.attempts.saturating_sub(1), wait: Some(0), progress: None, ..self.clone() };
        state.make_claimable();
        state
    }

    /// The state of an item that is broken by something other than an attempt's outcome. Its history does not change.
    pub fn broken(&self, now: Millis, error: &str, cause: Name) -> Self {
        Self {
            phase: Phase::Broken,
            at: now,
            claimant: None,
            reason: Some(Reason::Unknown),
            cause: Some(cause),
            error: Some(error.to_owned()),
            failed_at: Some(now),
            progress: None,
            ..self.clone()
        }
    }

    /// Whether any of its steps may have run. An attempt that was held part of the way is not in `attempts`.
    pub(super) fn was_claimed(&self) -> bool {
        self.fence > 0
    }

    /// Whether it is in an attempt that began in the commit that stored it.
    pub fn began_as_stored(&self) -> bool {
        self.phase == Phase::Running && self.fence == 1
    }

    /// Starts an attempt in the commit that stores the item.
    pub(super) fn start(&mut self, claimant: Claimant) {
        self.claim(claimant);
        self.fence -= 1;
    }

    /// Starts an attempt of an item that is already stored. The `claim` statements make the same changes.
    pub fn claim(&mut self, claimant: Claimant) {
        (self.phase, self.claimant) = (Phase::Running, Some(claimant));
        self.attempts += 1;
        self.fence += 2;
    }

    pub fn progress_bytes(&self) -> usize {
        self.progress.as_ref().map_or(0, Bytes::len)
    }
}

/// The small fixed facts about an item.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub id: ItemId,
    pub created_at: Millis,
    /// The digest of its idempotency key and that key's scope.
    pub dedupe: Option<Digest>,
    pub order_key: Option<String>,
}

/// An item in encoded form. The store does not look inside `head`, `body` or `checksum`.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredItem {
    pub header: Header,
    pub state: State,
    /// The request but for its body. It is empty in a list.
    pub head: Bytes,
    /// `None` if it was not read.
    pub body: Option<Bytes>,
    pub checksum: Option<i64>,
    /// The bytes of its body and progress, whether or not they were read.
    pub size: usize,
    /// The first item of its chain, if it is blocked.
    pub blocked_by: Option<ItemId>,
}

impl StoredItem {
    /// A claim brings an item's body and progress only if they come to no more than this.
    pub const SHORT: usize = 64 << 10;

    pub fn is_long(&self) -> bool {
        self.size > Self::SHORT
    }
}
