//! Small strokes that every part of the view uses.

use std::ops::Range;

use raincheck_common::text::{fit, visible};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use crate::style::{FAINT, KEY, STRONG};
use crate::words;

pub const CUT: &str = "…";
/// Room at the left for the cursor and the mark.
pub const GUTTER: usize = 3;

/// A span of text that may have come from outside.
pub fn safe(text: &str, style: Style) -> Span<'static> {
    Span::styled(visible(text).into_owned(), style)
}

fn at_most(wanted: usize, limit: u16) -> u16 {
    u16::try_from(wanted).map_or(limit, |wanted| wanted.min(limit))
}

pub fn take_top(area: &mut Rect, rows: usize) -> Rect {
    let taken = Rect { height: at_most(rows, area.height), ..*area };
    *area = Rect { y: taken.bottom(), height: area.height - taken.height, ..*area };
    taken
}

pub fn take_bottom(area: &mut Rect, rows: usize) -> Rect {
    let kept = take_top(area, usize::from(area.height).saturating_sub(rows));
    std::mem::replace(area, kept)
}

pub fn take_left(area: &mut Rect, columns: usize) -> Rect {
    let taken = Rect { width: at_most(columns, area.width), ..*area };
    *area = Rect { x: taken.right(), width: area.width - taken.width, ..*area };
    taken
}

/// Without `left` columns at the left and one at the right.
pub fn inset(mut area: Rect, left: usize) -> Rect {
    take_left(&mut area, left);
    Rect { width: area.width.saturating_sub(1), ..area }
}

pub fn lines<'a>(buffer: &mut Buffer, area: Rect, lines: impl IntoIterator<Item = &'a Line<'a>>) {
    area.rows().zip(lines).for_each(|(row, line)| line.render(row, buffer));
}

/// `─ Title ────── note ─`. The title is cut before the note is.
pub fn rule(buffer: &mut Buffer, area: Rect, title: &str, note: &str, is_focused: bool) {
    let width = usize::from(inset(area, 1).width);
    let note = if note.is_empty() { String::new() } else { format!(" {} ─", fit(note, width * 2 / 3, CUT)) };
    let note = Span::styled(note, FAINT);
    let title =
        Span::styled(fit(title, width.saturating_sub(note.width() + 4), CUT), if is_focused { KEY } else { STRONG });
    let fill = format!(" {}", "─".repeat(width.saturating_sub(title.width() + note.width() + 3)));
    Line::from(vec![Span::styled("─ ", FAINT), title, Span::styled(fill, FAINT), note]).render(inset(area, 1), buffer);
}

/// `21-40 of 187`, if not all are shown.
pub fn position(shown: &Range<usize>, count: usize) -> Option<String> {
    let is_partial = shown.len() < count && !shown.is_empty();
    let number = |n: usize| words::count(n as u64);
    is_partial.then(|| format!("{}-{} of {}", number(shown.start + 1), number(shown.end), number(count)))
}
