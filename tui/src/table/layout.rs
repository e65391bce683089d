//! Which columns fit, and how wide each is.

use raincheck_common::overview::HISTORY_POINTS;
use raincheck_common::text::{fit, visible};
use unicode_width::UnicodeWidthStr;

use super::{Cell, Heading, Shape};

pub const GAP: usize = 2;

/// The least that is worth showing of a column that can shrink.
const LEAST_PROSE: usize = 22;
/// For prose that is never dropped, because it is the point of its table.
const LEAST_MAIN_PROSE: usize = 40;
const LEAST_HISTORY: usize = 8;
/// Past this width, a history claims a third of the extra room before any column is added.
const NARROW: usize = 60;
const LEAST_ID: usize = 9;
const LEAST_WORD: usize = 28;

#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub column: usize,
    pub heading: Heading,
    pub width: usize,
    /// The width at which nothing in it is cut.
    whole: usize,
    least: usize,
}

impl Slot {
    /// The text, made safe, and cut or padded to the slot.
    pub fn fill(&self, text: &str, mark: &str) -> String {
        let tail = text.get(text.len().saturating_sub(self.width.saturating_sub(mark.width()))..);
        match tail {
            Some(tail) if self.heading.shape == Shape::Id && text.len() > self.width => {
                self.pad(&fit(&format!("{mark}{tail}"), self.width, ""))
            }
            _ => self.pad(&fit(text, self.width, mark)),
        }
    }

    pub fn pad(&self, shown: &str) -> String {
        let padding = " ".repeat(self.width.saturating_sub(shown.width()));
        if self.heading.shape == Shape::Number { padding + shown } else { format!("{shown}{padding}") }
    }

    pub fn keep_whole(&mut self) {
        self.least = self.whole;
    }
}

/// Raises each column's width to that of its widest cell in these rows.
pub fn widen(widths: &mut Vec<usize>, rows: &[Vec<Cell>]) {
    for row in rows {
        widths.resize(row.len(), 0);
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = visible(&cell.text).width().max(cell.series.len()).max(*width);
        }
    }
}

/// Every column, wide enough for its title and its cells.
pub fn slots(headings: &[Heading], widths: &[usize]) -> Vec<Slot> {
    let slot = |(column, &heading): (usize, &Heading)| {
        let whole = match heading.shape {
            Shape::History => HISTORY_POINTS,
            _ => heading.title.width().max(widths.get(column).copied().unwrap_or(0)),
        };
        let least = match heading.shape {
            Shape::Prose if heading.rank == 0 => LEAST_MAIN_PROSE,
            Shape::Prose => LEAST_PROSE,
            Shape::History => LEAST_HISTORY,
            Shape::Id => LEAST_ID,
            Shape::Word => LEAST_WORD,
            Shape::Number | Shape::Gauge => whole,
        };
        Slot { column, heading, width: whole, whole, least: least.min(whole) }
    };
    headings.iter().enumerate().map(slot).collect()
}

/// Drops columns by rank until the rest fit, then shares out the room that is left.
pub fn squeeze(mut slots: Vec<Slot>, room: usize) -> Vec<Slot> {
    for slot in slots.iter_mut().filter(|slot| slot.heading.shape == Shape::History) {
        slot.least = (room.saturating_sub(NARROW) / 3).clamp(slot.least, slot.whole);
    }
    let needed = |slots: &[Slot]| slots.iter().map(|slot| slot.least + GAP).sum::<usize>().saturating_sub(GAP);
    while needed(&slots) > room {
        let droppable = slots.iter().enumerate().filter(|(_, slot)| slot.heading.rank > 0);
        let Some((place, _)) = droppable.max_by_key(|(_, slot)| slot.heading.rank) else { break };
        slots.remove(place);
    }
    let excess = needed(&slots).saturating_sub(room);
    if let Some(prose) = slots.iter_mut().find(|slot| slot.heading.shape == Shape::Prose) {
        prose.least = prose.least.saturating_sub(excess);
    }
    let mut spare = room.saturating_sub(needed(&slots));
    for shape in [Shape::Number, Shape::Gauge, Shape::Word, Shape::Prose, Shape::Id, Shape::History] {
        for slot in slots.iter_mut().filter(|slot| slot.heading.shape == shape) {
            let wanted = slot.whole - slot.least;
            // A longer piece of an ID is of no more use than a short one.
            let given = if shape == Shape::Id && wanted > spare { 0 } else { wanted.min(spare) };
            slot.width = slot.least + given;
            spare -= given;
        }
    }
    slots
}

#[cfg(test)]
mod tests {
    use super::*;

    fn laid_out(room: usize) -> String {
        let heading = |title, shape, rank| Heading { title, shape, rank };
        let headings =
            [heading("ID", Shape::Id, 0), heading("TRIES", Shape::Number, 2), heading("WHY", Shape::Prose, 1)];
        let row = ["0123456789abcdef", "3", "the backend said no, and at length"].map(Cell::text).to_vec();
        let mut widths = Vec::new();
        widen(&mut widths, std::slice::from_ref(&row));
        let slots = squeeze(slots(&headings, &widths), room);
        slots.iter().map(|slot| slot.fill(&row[slot.column].text, "…")).collect::<Vec<_>>().join("  ")
    }

    #[test]
    fn columns_shrink_and_then_go_by_rank() {
        assert_eq!(laid_out(80), "0123456789abcdef      3  the backend said no, and at length");
        assert_eq!(laid_out(42), "…89abcdef      3  the backend said no, an…");
        assert_eq!(laid_out(34), "…89abcdef  the backend said no, a…");
        assert_eq!(laid_out(20), "0123456789abcdef");
    }
}
