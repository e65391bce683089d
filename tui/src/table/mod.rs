//! The columns of each kind of row. The commands and the console both draw from these.

mod cell;
mod cluster;
mod items;
pub mod layout;
mod traffic;

use raincheck_common::Time;

pub use self::cell::{Cell, gauge};

/// Joins the parts of a row's ID. No name holds it, so a leading part can stand for the whole.
pub const ID_JOINT: char = '\0';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Word,
    Number,
    /// Prose, which takes the room that is left.
    Prose,
    /// An item's ID, of which the console may show only the end.
    Id,
    /// Drawn only in the console.
    Gauge,
    /// Drawn only in the console, as wide as there is room for.
    History,
}

#[derive(Clone, Copy, Debug)]
pub struct Heading {
    pub title: &'static str,
    pub shape: Shape,
    /// When room is short, the highest goes first, and 0 stays.
    pub rank: u8,
}

impl Heading {
    pub fn is_picture(&self) -> bool {
        matches!(self.shape, Shape::Gauge | Shape::History)
    }
}

pub struct Column<R> {
    heading: Heading,
    /// Is given the daemon's time.
    cell: fn(&R, Time) -> Cell,
}

const fn column<R>(title: &'static str, shape: Shape, rank: u8, cell: fn(&R, Time) -> Cell) -> Column<R> {
    Column { heading: Heading { title, shape, rank }, cell }
}

pub trait Row: Sized + 'static {
    const COLUMNS: &[Column<Self>];

    /// What stays the same when the row changes or moves.
    fn id(&self) -> String;
}

pub fn id_of(parts: &[&str]) -> String {
    parts.join(ID_JOINT.encode_utf8(&mut [0; 4]))
}

/// Rows of any one kind. A cell is made only when it is asked for.
pub trait Table {
    fn headings(&self) -> Vec<Heading>;
    fn count(&self) -> usize;
    fn id(&self, row: usize) -> String;
    fn cells(&self, row: usize, now: Time) -> Vec<Cell>;
}

impl<R: Row> Table for Vec<&R> {
    fn headings(&self) -> Vec<Heading> {
        R::COLUMNS.iter().map(|column| column.heading).collect()
    }

    fn count(&self) -> usize {
        self.len()
    }

    fn id(&self, row: usize) -> String {
        self[row].id()
    }

    fn cells(&self, row: usize, now: Time) -> Vec<Cell> {
        cells(self[row], now).collect()
    }
}

fn cells<R: Row>(row: &R, now: Time) -> impl Iterator<Item = Cell> {
    R::COLUMNS.iter().map(move |column| (column.cell)(row, now))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sort {
    pub column: usize,
    pub descending: bool,
}

/// The rows that show every word of `filter`, in any letter case, in the order asked for.
pub fn arrange<'a, R: Row>(
    rows: impl IntoIterator<Item = &'a R>,
    filter: &str,
    sort: Option<Sort>,
    now: Time,
) -> Vec<&'a R> {
    let filter = filter.to_lowercase();
    let matches = |row: &&R| {
        let text: String = cells(*row, now).map(|cell| cell.text.to_lowercase() + " ").collect();
        filter.split_whitespace().all(|word| text.contains(word))
    };
    let rows = rows.into_iter().filter(|row| filter.is_empty() || matches(row));
    let Some(Sort { column, descending }) = sort else { return rows.collect() };
    let mut keyed: Vec<_> = rows.map(|row| ((R::COLUMNS[column].cell)(row, now), row)).collect();
    keyed.sort_by(|(a, _), (b, _)| if descending { b.compare(a) } else { a.compare(b) });
    keyed.into_iter().map(|(_, row)| row).collect()
}
