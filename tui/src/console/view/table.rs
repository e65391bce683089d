//! A table. Only the rows in view are built.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use super::chart;
use super::paint::{CUT, GUTTER, take_top};
use crate::console::pane::Pane;
use crate::console::state::State;
use crate::style::{FAINT, KEY, MARKED, PLAIN, SELECTED};
use crate::table::layout::{self, GAP, Slot};
use crate::table::{Cell, Heading, Shape, Sort};

/// Returns the rows that it showed.
pub fn draw(buffer: &mut Buffer, mut area: Rect, pane: Pane, is_focused: bool, state: &State) -> Range<usize> {
    let (page, cursor) = (&state.page, state.page.cursor(pane));
    let table = page.table(pane, &state.overview);
    let heading_area = take_top(&mut area, 1);
    let shown = cursor.window.show(table.count(), area.height.into(), Some(cursor.index..cursor.index + 1));
    let rows: Vec<_> = shown.clone().map(|row| table.cells(row, state.overview.at)).collect();
    let room = usize::from(area.width).saturating_sub(GUTTER + 1);
    layout::widen(&mut cursor.widths.borrow_mut(), &rows);
    let slots = lay_out(table.headings(), &cursor.widths.borrow(), cursor.sort, state.overview.nodes.len(), room);
    headings(&slots, cursor.sort).render(heading_area, buffer);
    for ((index, cells), area) in shown.clone().zip(&rows).zip(area.rows()) {
        let is_marked = page.all_marked || page.marks.contains(&table.id(index));
        row(&slots, cells, room, is_focused && index == cursor.index, is_marked).render(area, buffer);
    }
    shown
}

/// Leaves out a column that tells nothing: one that has always been empty, or that names the only node.
fn lay_out(mut headings: Vec<Heading>, widths: &[usize], sort: Option<Sort>, nodes: usize, room: usize) -> Vec<Slot> {
    if let Some(sort) = sort {
        headings[sort.column].rank = 0;
    }
    let mut slots = layout::slots(&headings, widths);
    slots.retain(|slot| {
        let is_filled = widths.get(slot.column).is_some_and(|&width| width > 0);
        sort.is_some_and(|sort| sort.column == slot.column)
            || (is_filled && (nodes > 1 || slot.heading.title != "NODE"))
    });
    layout::squeeze(slots, room)
}

fn headings(slots: &[Slot], sort: Option<Sort>) -> Line<'static> {
    let mut line = Line::raw(" ".repeat(GUTTER));
    for slot in slots {
        let title = slot.fill(slot.heading.title, CUT);
        line.push_span(match sort.filter(|sort| sort.column == slot.column) {
            None => Span::styled(title + &" ".repeat(GAP), FAINT),
            Some(sort) => {
                let arrow = if sort.descending { '↓' } else { '↑' };
                Span::styled(format!("{:<1$}", format!("{}{arrow}", title.trim_end()), slot.width + GAP), KEY)
            }
        });
    }
    line
}

fn row(slots: &[Slot], cells: &[Cell], room: usize, is_selected: bool, is_marked: bool) -> Line<'static> {
    let dress = |own| match (is_selected, is_marked) {
        (true, _) => SELECTED,
        (_, true) => MARKED,
        _ => own,
    };
    let gutter = format!("{}{}", if is_selected { '>' } else { ' ' }, if is_marked { '*' } else { ' ' });
    let mut line = Line::from(vec![Span::raw(" "), Span::styled(gutter, dress(PLAIN))]);
    for (place, slot) in slots.iter().enumerate() {
        let cell = &cells[slot.column];
        if slot.heading.shape == Shape::History {
            // In reverse video a chart would read upside down, so the bar stops short of it.
            line.push_span(Span::styled(" ", dress(PLAIN)));
            line.push_span(Span::styled(format!(" {}", chart::sparkline(&cell.series, slot.width)), cell.style));
            return line;
        }
        let gap = " ".repeat(if place == 0 { 0 } else { GAP });
        line.push_span(Span::styled(gap + &slot.fill(&cell.text, CUT), dress(cell.style)));
    }
    line.push_span(Span::styled(" ".repeat((GUTTER + room).saturating_sub(line.width())), dress(PLAIN)));
    line
}
