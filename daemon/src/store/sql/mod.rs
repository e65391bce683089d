//! What the two SQL engines have in common: named statements, their parameters and their rows.
//!
//! The SQL itself is in each engine's `queries.sql`. Users' text is only ever bound as a parameter.

mod statements;
mod values;

pub use statements::Statements;
pub use values::{ARRIVED, Arg, FromRow, Row, Value, count_args, reason_number, request_args, state_args, unexpected};

use super::Result;

/// Which connections a statement uses, outside a transaction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pool {
    Readers,
    /// For leases and settings, which must not wait behind a long read.
    Housekeepers,
}

pub fn decode<T: FromRow>(rows: Vec<Row>) -> Result<Vec<T>> {
    rows.into_iter().map(|mut row| row.take()).collect()
}
