//! An item's two rows.

use bytes::Bytes;
use raincheck_common::item::{Reason, Status};

use super::connection::{Arg, Row};
use super::{Error, Result};
use crate::model::{Digest, ItemId, Lane, Millis, Name, Target};

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    Waiting = 0,
    Running = 1,
    /// Behind an earlier item with the same ordering key.
    Blocked = 2,
    Broken = 3,
    Succeeded = 4,
    Cancelled = 5,
}

impl Phase {
    pub const ALL: [Self; 6] =
        [Self::Waiting, Self::Running, Self::Blocked, Self::Broken, Self::Succeeded, Self::Cancelled];

    pub fn status(self) -> Status {
        match self {
            Self::Waiting | Self::Blocked => Status::Scheduled,
            Self::Running => Status::Running,
            Self::Broken => Status::Broken,
            Self::Succeeded => Status::Succeeded,
            Self::Cancelled => Status::Cancelled,
        }
    }

    /// Whether it counts towards its queue's depth.
    pub fn is_pending(self) -> bool {
        self < Self::Broken
    }

    /// A broken item is not: it still holds up its ordering key.
    pub fn is_finished(self) -> bool {
        self > Self::Broken
    }

    pub(super) fn table(self) -> &'static str {
        if self.is_finished() { "finished" } else { "unfinished" }
    }
}

/// A reason's place here is its stored number.
const REASONS: [Reason; 3] = [Reason::Exhausted, Reason::Rejected, Reason::Unknown];

pub(super) fn reason_number(reason: Reason) -> Option<i64> {
    (0..).zip(REASONS).find(|(_, known)| *known == reason).map(|(number, _)| number)
}

fn nth<T: Copy>(known: &[T], number: i64) -> Result<T> {
    let found = usize::try_from(number).ok().and_then(|at| known.get(at));
    found.copied().ok_or_else(|| Error::Damaged(format!("a row has the unknown code {number}")))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Order {
    pub chain: i64,
    /// The store gives it. A finished item has none, unless it is cancelled and has not been overtaken.
    pub place: Option<i64>,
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
    pub fence: i64,
    /// While it is running: whose attempt it is, and when that began.
    pub runner: Option<(i64, Millis)>,
    pub order: Option<Order>,
    pub cause: Option<Name>,
    pub reason: Option<Reason>,
    pub error: Option<String>,
    pub failed_at: Option<Millis>,
    pub expires_at: Option<Millis>,
    /// Opaque here.
    pub progress: Bytes,
}

impl State {
    pub(super) const COLUMNS: &str = "s.seq, s.queue, s.target, s.phase, s.at, s.attempts, s.fence, s.runner, \
        s.started_at, s.chain, s.place, s.cause, s.reason, s.error, s.failed_at, s.expires_at, s.wait";
    /// Of [`Self::COLUMNS`] and `progress`.
    pub(super) const WIDTH: usize = 18;

    pub fn waiting(seq: i64, lane: Lane, at: Millis) -> Self {
        Self {
            seq,
            lane,
            phase: Phase::Waiting,
            at,
            wait: Some(0),
            attempts: 0,
            fence: 0,
            runner: None,
            order: None,
            cause: None,
            reason: None,
            error: None,
            failed_at: None,
            expires_at: None,
            progress: Bytes::new(),
        }
    }

    pub fn set_due(&mut self, now: Millis, wait: Millis) {
        (self.at, self.wait) = (now + wait, Some(wait));
    }

    /// Broken by something other than an attempt's outcome. All else about it is left as it was.
    pub fn broken(&self, now: Millis, error: &str, cause: Name) -> Self {
        Self {
            phase: Phase::Broken,
            at: now,
            runner: None,
            reason: Some(Reason::Unknown),
            cause: Some(cause),
            error: Some(error.to_owned()),
            failed_at: Some(now),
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

    /// What a claim does to it. The commit that stores it raises its fence by 1, and any later one by 2.
    pub(super) fn start(&mut self, run: i64, now: Millis, as_stored: bool) {
        (self.phase, self.runner) = (Phase::Running, Some((run, now)));
        self.attempts += 1;
        self.fence += if as_stored { 1 } else { 2 };
    }

    /// In the order of the tables' columns.
    pub(super) fn args(&self) -> [Arg<'_>; Self::WIDTH] {
        [
            self.seq.into(),
            (&self.lane.queue).into(),
            (&self.lane.target.0).into(),
            (self.phase as i64).into(),
            self.at.into(),
            i64::from(self.attempts).into(),
            self.fence.into(),
            self.runner.map(|(run, _)| run).into(),
            self.runner.map(|(_, started_at)| started_at).into(),
            self.order.map(|order| order.chain).into(),
            self.order.and_then(|order| order.place).into(),
            self.cause.as_ref().into(),
            self.reason.and_then(reason_number).into(),
            self.error.as_ref().map(String::as_bytes).into(),
            self.failed_at.into(),
            self.expires_at.into(),
            Some(&self.progress[..]).filter(|bytes| !bytes.is_empty()).into(),
            self.wait.filter(|_| self.phase.is_pending()).into(),
        ]
    }

    /// From [`Self::COLUMNS`] and then `progress`.
    pub(super) fn read(row: &Row) -> Result<Self> {
        let place = row.get(10)?;
        Ok(Self {
            seq: row.get(0)?,
            lane: read_lane(row, 1)?,
            phase: nth(&Phase::ALL, row.get(3)?)?,
            at: row.get(4)?,
            attempts: row.get::<i64>(5)?.try_into().unwrap_or(u32::MAX),
            fence: row.get(6)?,
            runner: row.get::<Option<i64>>(7)?.zip(row.get(8)?),
            order: row.get::<Option<i64>>(9)?.map(|chain| Order { chain, place }),
            cause: row.get::<Option<&str>>(11)?.map(Name::from),
            reason: row.get::<Option<i64>>(12)?.map(|number| nth(&REASONS, number)).transpose()?,
            error: read_text(row, 13)?,
            failed_at: row.get(14)?,
            expires_at: row.get(15)?,
            wait: row.get(16)?,
            progress: read_bytes(row, 17)?,
        })
    }
}

pub(super) fn read_lane(row: &Row, from: usize) -> Result<Lane> {
    Ok(Lane { queue: row.get::<&str>(from)?.into(), target: Target(row.get::<&str>(from + 1)?.into()) })
}

pub(super) fn read_phase(row: &Row, column: usize) -> Result<Phase> {
    nth(&Phase::ALL, row.get(column)?)
}

pub(super) fn read_bytes(row: &Row, column: usize) -> Result<Bytes> {
    Ok(Bytes::copy_from_slice(row.get::<Option<&[u8]>>(column)?.unwrap_or_default()))
}

/// Users' text is stored as bytes, because PostgreSQL's `TEXT` refuses NUL.
pub(super) fn read_text(row: &Row, column: usize) -> Result<Option<String>> {
    Ok(row.get::<Option<&[u8]>>(column)?.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
}

/// The small fixed facts about an item.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub id: ItemId,
    pub created_at: Millis,
    pub dedupe: Option<Digest>,
    pub order_key: Option<String>,
}

impl Header {
    pub(super) const COLUMNS: &str = "i.secret, i.created_at, i.dedupe, i.order_key";

    pub(super) fn read(seq: i64, row: &Row, from: usize) -> Result<Self> {
        Ok(Self {
            id: read_id(seq, row.get(from)?)?,
            created_at: row.get(from + 1)?,
            dedupe: row.get::<Option<&[u8]>>(from + 2)?.and_then(|bytes| bytes.try_into().ok()),
            order_key: read_text(row, from + 3)?,
        })
    }
}

pub(super) fn read_id(seq: i64, secret: &[u8]) -> Result<ItemId> {
    let secret =
        secret.try_into().map_err(|_| Error::Damaged(format!("item {} has a damaged ID", ItemId::handle(seq))))?;
    Ok(ItemId { seq, secret })
}

/// A whole item.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub header: Header,
    pub state: State,
    /// The request but for its body. Opaque here.
    pub head: Bytes,
    pub body: Bytes,
}

impl Item {
    pub fn size(&self) -> usize {
        self.head.len() + self.body.len() + self.state.progress.len()
    }

    /// Its halves are apart, so that an edit of the body does not vouch for the rest.
    pub(super) fn checksum(&self) -> i64 {
        let mut head = crc32fast::Hasher::new();
        [&self.header.id.secret[..], &self.head].into_iter().for_each(|part| head.update(part));
        (i64::from(head.finalize()) << 32) | i64::from(crc32fast::hash(&self.body))
    }

    /// An item from format 1 has no checksum, and has only its body's after an edit.
    pub(super) fn matches(&self, stored: Option<i64>) -> bool {
        stored.is_none_or(|stored| {
            let own = self.checksum();
            stored == own || stored == own & i64::from(u32::MAX)
        })
    }

    /// From the state's columns, the header's, `head` and `body`.
    pub(super) fn read(row: &Row) -> Result<Self> {
        let state = State::read(row)?;
        Ok(Self {
            header: Header::read(state.seq, row, State::WIDTH)?,
            state,
            head: read_bytes(row, State::WIDTH + 4)?,
            body: read_bytes(row, State::WIDTH + 5)?,
        })
    }
}

/// An item as it was read.
#[derive(Clone, Debug)]
pub struct Stored {
    pub item: Item,
    /// The first of its chain, if it is blocked.
    pub blocked_by: Option<ItemId>,
    /// Its progress was too long for a list, and is left out.
    pub abridged: bool,
    /// It was read with its body, and fails its checksum.
    pub is_altered: bool,
}

/// The error of an item that fails its checksum.
pub const ALTERED: &str = "the stored request fails its checksum, so it is not sent";
