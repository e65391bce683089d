//! The selected row of a table, and the part of it that is in view.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use crate::console::keys::Motion;
use crate::table::{ID_JOINT, Sort, Table};

#[derive(Default)]
pub struct Cursor {
    /// The selection is an ID, so it stays on its row when rows move. `index` only says where that row was last.
    pub id: Option<String>,
    pub index: usize,
    pub sort: Option<Sort>,
    pub window: Window,
    /// The widest that each column has been, so that columns do not jump about as values come and go.
    pub widths: RefCell<Vec<usize>>,
}

impl Cursor {
    /// Finds the row again or, if it has gone, takes the one now in its place.
    pub fn settle(&mut self, table: &dyn Table) {
        let Some(last) = table.count().checked_sub(1) else { return };
        let is_sought = |row: &usize| {
            let rest = self.id.as_ref().and_then(|id| Some(table.id(*row).strip_prefix(id)?.chars().next()));
            matches!(rest, Some(None | Some(ID_JOINT)))
        };
        let near = self.index.min(last);
        self.index = [near].into_iter().chain(0..=last).find(is_sought).unwrap_or(near);
        self.id = Some(table.id(self.index));
    }

    pub fn go_to(&mut self, index: usize) {
        (self.id, self.index) = (None, index);
    }
}

/// Only the view knows how much fits, so it records that here as it draws.
#[derive(Debug, Default)]
pub struct Window {
    top: Cell<usize>,
    height: Cell<usize>,
}

impl Window {
    /// Where `motion` leads from `from`. It may be past the end, which is put right when it is next settled or drawn.
    pub fn moved(&self, from: usize, motion: Motion) -> usize {
        let page = self.height.get().saturating_sub(1).max(1);
        match motion {
            Motion::Up => from.saturating_sub(1),
            Motion::Down => from.saturating_add(1),
            Motion::PageUp => from.saturating_sub(page),
            Motion::PageDown => from.saturating_add(page),
            Motion::Top => 0,
            Motion::Bottom => usize::MAX,
        }
    }

    pub fn scroll(&self, motion: Motion) {
        self.top.set(self.moved(self.top.get(), motion));
    }

    pub fn height(&self) -> usize {
        self.height.get()
    }

    /// The lines to draw, of `count`, scrolled no more than it takes to show `needed`.
    pub fn show(&self, count: usize, height: usize, needed: Option<Range<usize>>) -> Range<usize> {
        let top =
            needed.map_or(self.top.get(), |rows| self.top.get().max(rows.end.saturating_sub(height)).min(rows.start));
        let top = top.min(count.saturating_sub(height));
        self.top.set(top);
        self.height.set(height);
        top..count.min(top + height)
    }
}
