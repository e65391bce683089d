//! Warnings. Unlike other rows they wrap, because the end of the sentence is often the cause.

use std::ops::Range;

use raincheck_common::text::visible;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::paint::{self, inset};
use crate::console::pane::Pane;
use crate::console::state::State;
use crate::document::Paragraph;
use crate::style::{PLAIN, SELECTED, STRONG};
use crate::table::Cell;

/// The most lines for one warning, so that a long error cannot hide the others.
const MOST_LINES: usize = 3;

fn paragraphs(state: &State, selected: Option<usize>) -> Vec<Paragraph> {
    let table = state.page.table(Pane::Warnings, &state.overview);
    let rows = (0..table.count()).filter_map(|row| <[Cell; 3]>::try_from(table.cells(row, state.overview.at)).ok());
    let rows: Vec<_> = rows.collect();
    let widest = rows.iter().map(|[_, target, _]| visible(&target.text).width()).max().unwrap_or(0).min(24);
    let paragraph = |(index, [level, target, text]): (usize, [Cell; 3])| {
        Paragraph::new(if selected == Some(index) { "> " } else { "  " }, PLAIN)
            .and(level.text, level.style.bold())
            .and(format!("  {:<widest$}  ", target.text), STRONG)
            .hanging()
            .and(text.text, PLAIN)
    };
    rows.into_iter().enumerate().map(paragraph).collect()
}

pub fn height(state: &State, width: u16) -> usize {
    paragraphs(state, None)
        .iter()
        .map(|paragraph| paragraph.wrap(width.saturating_sub(2).into()).len().min(MOST_LINES))
        .sum()
}

/// Returns the warnings that it showed.
pub fn draw(buffer: &mut Buffer, area: Rect, is_focused: bool, state: &State) -> Range<usize> {
    let (area, cursor) = (inset(area, 1), state.page.cursor(Pane::Warnings));
    let paragraphs = paragraphs(state, is_focused.then_some(cursor.index));
    let wrapped = paragraphs.iter().map(|paragraph| paragraph.wrap(area.width.into()).into_iter().take(MOST_LINES));
    let lines: Vec<_> = wrapped.enumerate().flat_map(|(index, lines)| lines.map(move |line| (index, line))).collect();
    let from = |index| lines.partition_point(|&(owner, _)| owner < index);
    let shown =
        &lines[cursor.window.show(lines.len(), area.height.into(), Some(from(cursor.index)..from(cursor.index + 1)))];
    paint::lines(buffer, area, shown.iter().map(|(_, line)| line));
    for (row, _) in area.rows().zip(shown).filter(|(_, (index, _))| is_focused && *index == cursor.index) {
        buffer.set_style(row, SELECTED);
    }
    shown.first().zip(shown.last()).map_or(0..0, |((first, _), (last, _))| *first..last + 1)
}
