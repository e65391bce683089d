//! What the scheduler knows of one lane.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Opening;
use super::resources::Priority;
use crate::model::{Lane, Millis, Name};
use crate::store::StoredItem;

/// The most items that one lane has claimed, or is claiming, and has not started.
pub const MOST_CLAIMED: usize = 1024;
/// The most bytes of items that one lane claims ahead.
const MOST_BYTES_AHEAD: usize = 8 << 20;
/// A lane's speed is measured over at least this long, so that one burst of ends does not look like a fast backend.
const SHORTEST_WINDOW: Duration = Duration::from_millis(50);

/// An attempt needs both leave and a claimed item. Usually the leave comes first, and the lane then claims an item for
/// it. A fast lane also claims ahead, so that a freed slot need not wait for a commit.
pub struct LaneBook {
    pub lane: Lane,
    pub opening: Opening,
    pub resources: Vec<usize>,
    pub may_claim_ahead: bool,
    pub sometimes_gated_by: Vec<Name>,
    /// Nothing in the store is due before this. It may be too early, which costs one empty claim. It is too late only
    /// if another node has added work, until the next look at the store.
    pub due: Option<Millis>,
    /// The earliest due time that has been heard of since the latest claim was sent, which that claim may have missed.
    pub due_since_claim: Option<Millis>,
    pub running: usize,
    /// Leave that is waiting for an item.
    pub granted: usize,
    /// Items that the commit in flight may claim.
    pub claiming: usize,
    /// Items that are waiting for leave, each with the time of its claim.
    pub claimed: VecDeque<(Instant, Box<StoredItem>)>,
    /// The size of the latest item to be claimed, as a guess at the size of the next.
    pub item_bytes: usize,
    /// The bytes of the long items that are running.
    pub long_bytes: usize,
    pub paused_until: Option<Instant>,
    pub place: Place,
    pub wake_at: Option<Instant>,
    speed: Speed,
}

/// Where a lane that wants leave is queued.
#[derive(Clone, Copy)]
pub enum Place {
    Nowhere,
    Ready(Priority),
    Waiting { resource: usize, priority: Priority },
}

#[derive(Default)]
struct Speed {
    window_began: Option<Instant>,
    successes: usize,
    /// How many items succeeded in the time of two commits, during the last whole window.
    per_two_commits: usize,
}

impl LaneBook {
    pub fn new(lane: Lane) -> Self {
        Self {
            lane,
            opening: Opening::Closed,
            resources: Vec::new(),
            may_claim_ahead: false,
            sometimes_gated_by: Vec::new(),
            due: None,
            due_since_claim: None,
            running: 0,
            granted: 0,
            claiming: 0,
            claimed: VecDeque::new(),
            item_bytes: 0,
            long_bytes: 0,
            paused_until: None,
            place: Place::Nowhere,
            wake_at: None,
            speed: Speed::default(),
        }
    }

    pub fn held(&self) -> usize {
        self.running + self.granted
    }

    pub fn is_due(&self, now: Millis) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    pub fn is_busy(&self, now: Millis) -> bool {
        self.held() + self.claiming + self.claimed.len() > 0 || self.is_due(now)
    }

    /// How much more leave it could use.
    pub fn demand(&self, now: Millis) -> usize {
        let in_store = if self.is_due(now) { MOST_CLAIMED } else { self.claiming };
        if self.claimed.is_empty() { in_store.saturating_sub(self.granted) } else { self.claimed.len() }
    }

    /// The size of the next item to start, or 0 if that is short.
    pub fn next_long_bytes(&self) -> usize {
        let bytes = self.claimed.front().map_or(self.item_bytes, |(_, item)| item.size);
        if bytes > StoredItem::SHORT { bytes } else { 0 }
    }

    /// How many more items it should claim.
    pub fn room_to_claim(&self, commit_time: Duration, now: Instant) -> usize {
        let is_recent = self.speed.window_began.is_some_and(|began| now < began + 2 * window(commit_time));
        let is_safe = self.may_claim_ahead && self.opening == Opening::Open && self.next_long_bytes() == 0;
        let ahead = if is_recent && is_safe { self.speed.per_two_commits } else { 0 };
        let wanted = self.granted + ahead.min(MOST_BYTES_AHEAD / self.item_bytes.max(1));
        wanted.min(MOST_CLAIMED).saturating_sub(self.claiming + self.claimed.len())
    }

    pub fn note_success(&mut self, commit_time: Duration, now: Instant) {
        let speed = &mut self.speed;
        speed.successes += 1;
        let elapsed = now.saturating_duration_since(*speed.window_began.get_or_insert(now));
        if elapsed >= window(commit_time) {
            let per_two_commits = (speed.successes as f64 * (2 * commit_time).div_duration_f64(elapsed)) as usize;
            *speed = Speed { window_began: Some(now), successes: 0, per_two_commits };
        }
    }

    /// A lane whose backend is failing claims nothing ahead.
    pub fn note_failure(&mut self) {
        self.speed = Speed::default();
    }
}

fn window(commit_time: Duration) -> Duration {
    SHORTEST_WINDOW.max(2 * commit_time)
}
