//! The rows that a statement sees as the table `batch`.

use super::Arg;
use crate::store::Result;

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

    /// The numbers in the first column.
    pub fn keys(self) -> impl Iterator<Item = i64> {
        self.column(0).filter_map(Arg::int)
    }

    /// Half of an ordinary item's columns are null throughout, and a commit's items mostly have the same names. The
    /// names are sent once only if all of them can be, which keeps down the number of different statements.
    pub fn layout(self) -> Layout<'a> {
        let is_name = |at: &usize| matches!(self.args[*at], Arg::Name(_));
        let is_same = |at: usize| self.column(at).all(|arg| arg.text() == self.args[at].text());
        let same_names = (0..self.width).filter(is_name).all(is_same);
        let is_constant = |at: usize| at > 0 && (same_names && is_name(&at) || self.column(at).all(Arg::is_null));
        let constants: Vec<_> = (0..self.width).map(|at| is_constant(at).then_some(self.args[at])).collect();
        Layout { varying: (0..self.width).filter(|at| constants[*at].is_none()).collect(), constants }
    }
}

/// How the columns of some rows are sent.
pub struct Layout<'a> {
    /// The value of each that has the same in every row.
    constants: Vec<Option<Arg<'a>>>,
    /// Those that make up the table `sent`.
    pub varying: Vec<usize>,
}

const COLUMNS: [&str; 18] = [
    "column1", "column2", "column3", "column4", "column5", "column6", "column7", "column8", "column9", "column10",
    "column11", "column12", "column13", "column14", "column15", "column16", "column17", "column18",
];

impl<'a> Layout<'a> {
    /// Adds a select list that has every column. `constant` adds the value of one that is not in `sent`.
    pub fn select(&self, sql: &mut String, mut constant: impl FnMut(&mut String, Arg<'a>) -> Result<()>) -> Result<()> {
        let mut varying = 0;
        for (at, value) in self.constants.iter().enumerate() {
            sql.push(if at == 0 { ' ' } else { ',' });
            match value {
                Some(value) => constant(sql, *value)?,
                None => {
                    sql.extend(["sent.", COLUMNS[varying]]);
                    varying += 1;
                }
            }
            sql.extend([" AS ", COLUMNS[at]]);
        }
        Ok(())
    }
}
