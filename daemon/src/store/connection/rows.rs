//! The rows that a statement sees as the table `batch`.

use std::ops::RangeInclusive;

use super::Arg;

#[derive(Clone, Copy)]
pub struct Rows<'r, 'a> {
    args: &'r [Arg<'a>],
    width: usize,
}

impl<'r, 'a> Rows<'r, 'a> {
    pub fn new<const N: usize>(rows: &'r [[Arg<'a>; N]]) -> Self {
        Self { args: rows.as_flattened(), width: N }
    }

    pub fn count(self) -> usize {
        self.args.len() / self.width
    }

    pub fn chunks(self, most: usize) -> impl Iterator<Item = Self> {
        self.args.chunks(most * self.width).map(move |args| Self { args, ..self })
    }

    pub fn iter(self) -> impl Iterator<Item = &'r [Arg<'a>]> {
        self.args.chunks(self.width)
    }

    pub fn column(self, at: usize) -> impl Iterator<Item = Arg<'a>> + Clone {
        self.args[at..].iter().step_by(self.width).copied()
    }

    /// From the least to the greatest number in the first column.
    pub fn keys(self) -> RangeInclusive<i64> {
        let keys = self.column(0).filter_map(Arg::int);
        keys.clone().min().unwrap_or(i64::MIN)..=keys.max().unwrap_or(i64::MAX)
    }

    /// The columns that are not null throughout. Half of an ordinary item's are, and only these are sent.
    pub fn filled(self) -> Vec<usize> {
        (0..self.width).filter(|at| self.column(*at).any(|arg| !arg.is_null())).collect()
    }

    /// A select list with every column, from a table named `sent` that has only the `filled` ones.
    pub fn select_list(self, filled: &[usize], null: impl Fn(Arg<'_>) -> &'static str) -> String {
        let column = |at: usize| match filled.binary_search(&at) {
            Ok(nth) => format!("sent.column{} AS column{}", nth + 1, at + 1),
            Err(_) => format!("{} AS column{}", null(self.args[at]), at + 1),
        };
        (0..self.width).map(column).collect::<Vec<_>>().join(",")
    }
}
