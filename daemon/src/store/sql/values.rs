//! What goes into a statement and what comes out of it, in the same form for both databases.

use bytes::Bytes;
use raincheck_common::item::Reason;

use crate::model::{Digest, ItemId, Lane, Name, Target};
use crate::store::{Claimant, Effects, Error, Header, Order, Phase, Result, State, StoredItem};

/// A reason's position here is its stored number.
const REASONS: [Reason; 3] = [Reason::Exhausted, Reason::Rejected, Reason::Unknown];

pub fn reason_number(reason: Reason) -> Option<i64> {
    (0..).zip(REASONS).find(|(_, known)| *known == reason).map(|(number, _)| number)
}

/// A parameter. A list is an array for PostgreSQL, and JSON text for SQLite.
#[derive(Clone, Copy, Debug)]
pub enum Arg<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Blob(Option<&'a [u8]>),
    Ints(&'a [i64]),
    Digests(&'a [Digest]),
}

macro_rules! into_arg {
    ($($from:ty => $make:expr),*) => {$(
        impl<'a> From<$from> for Arg<'a> {
            fn from(value: $from) -> Self {
                $make(value.into())
            }
        }
    )*};
}
into_arg!(
    i64 => Arg::Int, Option<i64> => Arg::Int, &'a str => Arg::Text, Option<&'a str> => Arg::Text,
    &'a [u8] => Arg::Blob, Option<&'a [u8]> => Arg::Blob, &'a [i64] => Arg::Ints, &'a [Digest] => Arg::Digests
);

/// The columns of `items`, in order.
pub fn request_args(item: &StoredItem) -> [Arg<'_>; 8] {
    let header = &item.header;
    [
        header.id.seq.into(),
        header.id.secret[..].into(),
        header.created_at.into(),
        header.dedupe.as_ref().map(|digest| &digest[..]).into(),
        header.order_key.as_ref().map(String::as_bytes).into(),
        item.head[..].into(),
        item.body.as_deref().into(),
        item.checksum.into(),
    ]
}

/// The columns of `unfinished` and of `finished`, in order.
pub fn state_args(state: &State) -> [Arg<'_>; 19] {
    [
        state.seq.into(),
        state.lane.queue.as_str().into(),
        state.lane.target.0.as_str().into(),
        (state.phase as i64).into(),
        state.at.into(),
        i64::from(state.attempts).into(),
        state.fence.into(),
        state.claimant.map(|claimant| claimant.run).into(),
        state.claimant.map(|claimant| claimant.claimed_at).into(),
        state.order.map(|order| order.chain).into(),
        state.order.and_then(|order| order.place).into(),
        state.cause.as_deref().into(),
        state.reason.and_then(reason_number).into(),
        // Users' text is stored as bytes, because PostgreSQL's `TEXT` refuses NUL.
        state.error.as_ref().map(String::as_bytes).into(),
        state.failed_at.into(),
        state.expires_at.into(),
        state.progress.as_deref().into(),
        state.wait.filter(|_| state.phase.is_pending()).into(),
        state.lane.waits_for.as_deref().into(),
    ]
}

/// In `counts`, this phase counts every item that has ever arrived.
pub const ARRIVED: i64 = -1;

/// The columns of `counts` after `slot`, for each count that has changed.
pub fn count_args(effects: &Effects) -> impl Iterator<Item = [Arg<'_>; 6]> {
    effects.lanes.iter().flat_map(|(lane, effects)| {
        let [queue, target, waits_for] =
            [&*lane.queue, &lane.target.0, lane.waits_for.as_deref().unwrap_or_default()].map(Arg::from);
        let phases = effects.counts.iter().map(|((phase, cause), change)| (*phase as i64, cause.as_deref(), *change));
        let changed = phases.chain([(ARRIVED, None, effects.arrivals)]).filter(|(.., change)| *change != 0);
        changed.map(move |(phase, cause, change)| {
            [queue, target, waits_for, phase.into(), cause.unwrap_or_default().into(), change.into()]
        })
    })
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Int(i64),
    Text(Name),
    Blob(Vec<u8>),
}

impl Value {
    pub fn as_arg(&self) -> Arg<'_> {
        match self {
            Self::Null => Arg::Int(None),
            Self::Int(number) => (*number).into(),
            Self::Text(text) => text.as_str().into(),
            Self::Blob(bytes) => bytes[..].into(),
        }
    }
}

/// A row whose columns are taken in order. Past its end they are null, as are the columns that format 1 lacks.
pub struct Row(std::vec::IntoIter<Value>);

impl FromIterator<Value> for Row {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        Self(values.into_iter().collect::<Vec<_>>().into_iter())
    }
}

/// Something that is made from the next column of a row, or from the next few.
pub trait FromRow: Sized {
    fn take(row: &mut Row) -> Result<Self>;
}

impl Row {
    pub fn take<T: FromRow>(&mut self) -> Result<T> {
        T::take(self)
    }

    pub fn values(&self) -> &[Value] {
        self.0.as_slice()
    }

    /// For columns that are all null if a join has found nothing. It must be the last thing that is taken.
    pub fn take_if_present<T: FromRow>(&mut self) -> Result<Option<T>> {
        if matches!(self.values(), [] | [Value::Null, ..]) { Ok(None) } else { self.take().map(Some) }
    }

    fn take_code<T: Copy>(&mut self, known: &[T]) -> Result<Option<T>> {
        let find = |number: i64| {
            let found = usize::try_from(number).ok().and_then(|at| known.get(at));
            found.copied().ok_or_else(|| Error::Damaged(format!("a row has the unknown code {number}")))
        };
        self.take::<Option<i64>>()?.map(find).transpose()
    }
}

pub fn unexpected() -> Error {
    Error::Damaged("a row has a value of the wrong type".into())
}

macro_rules! column {
    ($($type:ty { $($pattern:pat => $value:expr),* })*) => {$(
        impl FromRow for Option<$type> {
            fn take(row: &mut Row) -> Result<Self> {
                match row.0.next() {
                    None | Some(Value::Null) => Ok(None),
                    $(Some($pattern) => Ok(Some($value)),)*
                    Some(_) => Err(unexpected()),
                }
            }
        }

        impl FromRow for $type {
            fn take(row: &mut Row) -> Result<Self> {
                row.take::<Option<Self>>()?.ok_or_else(unexpected)
            }
        }
    )*};
}
column! {
    i64 { Value::Int(number) => number }
    u64 { Value::Int(number) => number.try_into().unwrap_or(0) }
    Name { Value::Text(text) => text }
    String { Value::Text(text) => text.into(), Value::Blob(bytes) => String::from_utf8_lossy(&bytes).into_owned() }
    Bytes { Value::Blob(bytes) => bytes.into() }
}

macro_rules! columns {
    ($(($($part:ident),*))*) => {$(
        impl<$($part: FromRow),*> FromRow for ($($part,)*) {
            fn take(row: &mut Row) -> Result<Self> {
                Ok(($(row.take::<$part>()?,)*))
            }
        }
    )*};
}
columns!((A, B)(A, B, C));

/// For a statement whose rows, if it has any, are only counted.
impl FromRow for () {
    fn take(_: &mut Row) -> Result<Self> {
        Ok(())
    }
}

impl FromRow for Row {
    fn take(row: &mut Row) -> Result<Self> {
        Ok(Self(std::mem::take(&mut row.0)))
    }
}

impl FromRow for Phase {
    fn take(row: &mut Row) -> Result<Self> {
        row.take_code(&Self::ALL)?.ok_or_else(unexpected)
    }
}

/// The columns of [`state_args`].
impl FromRow for State {
    fn take(row: &mut Row) -> Result<Self> {
        let (seq, queue, target) = row.take()?;
        let (phase, at, attempts) = row.take::<(_, _, u64)>()?;
        let (fence, run, claimed_at) = row.take::<(_, Option<i64>, Option<i64>)>()?;
        let (chain, place, cause) = row.take::<(Option<i64>, _, _)>()?;
        let reason = row.take_code(&REASONS)?;
        let (error, failed_at, expires_at) = row.take()?;
        let (progress, wait, waits_for) = row.take()?;
        Ok(Self {
            seq,
            lane: Lane { queue, target: Target(target), waits_for },
            phase,
            at,
            wait,
            attempts: attempts.try_into().unwrap_or(u32::MAX),
            fence,
            claimant: run.zip(claimed_at).map(|(run, claimed_at)| Claimant { run, claimed_at }),
            order: chain.map(|chain| Order { chain, place }),
            cause,
            reason,
            error,
            failed_at,
            expires_at,
            progress,
        })
    }
}

/// The columns `seq` and `secret`.
impl FromRow for ItemId {
    fn take(row: &mut Row) -> Result<Self> {
        let (seq, secret) = row.take::<(i64, Bytes)>()?;
        let damaged = |_| Error::Damaged(format!("item {} has a damaged ID", Self::handle(seq)));
        Ok(Self { seq, secret: secret[..].try_into().map_err(damaged)? })
    }
}

/// The first five columns of [`request_args`].
impl FromRow for Header {
    fn take(row: &mut Row) -> Result<Self> {
        let (id, created_at, dedupe) = row.take::<(_, _, Option<Bytes>)>()?;
        Ok(Self { id, created_at, dedupe: dedupe.and_then(|key| key[..].try_into().ok()), order_key: row.take()? })
    }
}

/// A state, a request, the item's size, and the ID of the item that blocks it.
impl FromRow for StoredItem {
    fn take(row: &mut Row) -> Result<Self> {
        let (state, header) = row.take()?;
        let (head, body, checksum) = row.take::<(Option<Bytes>, _, _)>()?;
        let (size, blocked_by) = (row.take::<u64>()? as usize, row.take_if_present()?);
        Ok(Self { header, state, head: head.unwrap_or_default(), body, checksum, size, blocked_by })
    }
}
