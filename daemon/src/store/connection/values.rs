//! What goes into a statement, and what comes out.

use std::sync::Arc;

use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Arguments, Decode, Encode, Postgres, Row as _, Sqlite, Type};

use crate::store::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub enum Arg<'a> {
    Int(Option<i64>),
    Name(Option<&'a Arc<str>>),
    Text(&'a str),
    Blob(Option<&'a [u8]>),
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
    i64 => Arg::Int, Option<i64> => Arg::Int, &'a str => Arg::Text, &'a Arc<str> => Arg::Name,
    Option<&'a Arc<str>> => Arg::Name, &'a [u8] => Arg::Blob, Option<&'a [u8]> => Arg::Blob
);

pub(super) fn bind<'a, A: Arguments>(bound: &mut A, args: &[Arg<'a>]) -> Result<()>
where
    Option<i64>: Encode<'a, A::Database> + Type<A::Database>,
    Option<Arc<str>>: Encode<'a, A::Database> + Type<A::Database>,
    &'a str: Encode<'a, A::Database> + Type<A::Database>,
    Option<&'a [u8]>: Encode<'a, A::Database> + Type<A::Database>,
{
    bound.reserve(args.len(), 0);
    let add = |arg: &Arg<'a>| match *arg {
        Arg::Int(value) => bound.add(value),
        Arg::Name(value) => bound.add(value.cloned()),
        Arg::Text(value) => bound.add(value),
        Arg::Blob(value) => bound.add(value),
    };
    args.iter().try_for_each(add).map_err(|cause| Error::Refused(cause.to_string()))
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
