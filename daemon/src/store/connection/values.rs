//! What goes into a statement, and what comes out.

use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Arguments, Decode, Encode, Postgres, Row as _, Sqlite, Type};

use crate::model::Name;
use crate::store::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub enum Arg<'a> {
    Int(Option<i64>),
    /// Text that is likely to be the same in every row.
    Name(Option<&'a Name>),
    Text(&'a str),
    Blob(Option<&'a [u8]>),
}

impl<'a> Arg<'a> {
    pub(super) fn is_null(self) -> bool {
        matches!(self, Self::Int(None) | Self::Name(None) | Self::Blob(None))
    }

    pub(super) fn int(self) -> Option<i64> {
        if let Self::Int(number) = self { number } else { None }
    }

    pub(super) fn blob(self) -> Option<&'a [u8]> {
        if let Self::Blob(bytes) = self { bytes } else { None }
    }

    pub(super) fn text(self) -> Option<&'a str> {
        match self {
            Self::Name(name) => name.map(|name| &**name),
            Self::Text(text) => Some(text),
            Self::Int(_) | Self::Blob(_) => None,
        }
    }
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
    i64 => Arg::Int, Option<i64> => Arg::Int, &'a str => Arg::Text, &'a Name => Arg::Name,
    Option<&'a Name> => Arg::Name, &'a [u8] => Arg::Blob, Option<&'a [u8]> => Arg::Blob
);

/// Binds the first `count` of `args`.
pub(super) fn bind<'a, A: Arguments>(bound: &mut A, args: impl IntoIterator<Item = Arg<'a>>, count: usize) -> Result<()>
where
    Option<i64>: Encode<'a, A::Database> + Type<A::Database>,
    Option<&'a str>: Encode<'a, A::Database> + Type<A::Database>,
    Option<&'a [u8]>: Encode<'a, A::Database> + Type<A::Database>,
{
    bound.reserve(count, 0);
    let add = |arg: Arg<'a>| match arg {
        Arg::Int(value) => bound.add(value),
        Arg::Name(_) | Arg::Text(_) => bound.add(arg.text()),
        Arg::Blob(value) => bound.add(value),
    };
    args.into_iter().take(count).try_for_each(add).map_err(unbindable)
}

pub(super) fn unbindable(cause: sqlx::error::BoxDynError) -> Error {
    Error::Refused(cause.to_string())
}

pub enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub fn get<'r, T>(&'r self, column: usize) -> Result<T>
    where
        T: Decode<'r, Sqlite> + Decode<'r, Postgres>,
    {
        Ok(match self {
            Self::Sqlite(row) => row.try_get_unchecked(column),
            Self::Postgres(row) => row.try_get_unchecked(column),
        }?)
    }
}

/// The rows that a statement gave, and how many it changed.
#[derive(Default)]
pub struct Ran {
    pub rows: Vec<Row>,
    pub changed: u64,
}
