//! The box in the middle of the screen.

use raincheck_common::text::fit;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Margin, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Widget};

use super::paint::{self, CUT, take_bottom};
use super::{chrome, question};
use crate::console::keys;
use crate::console::state::{Dialog, State};
use crate::style::{FAINT, STRONG};

const MOST_WIDTH: u16 = 76;
/// The border and the space inside it.
const FRAME: Margin = Margin::new(3, 1);

pub fn draw(buffer: &mut Buffer, area: Rect, dialog: &Dialog, state: &State) {
    let wording = question::wording(dialog, state);
    let width = area.width.min(MOST_WIDTH);
    let room = usize::from(width.saturating_sub(2 * FRAME.horizontal));
    let lines: Vec<_> = wording.paragraphs.iter().flat_map(|paragraph| paragraph.wrap(room)).collect();
    // A blank line above the text, one below it, and the choices.
    let height = u16::try_from(lines.len() + 3).unwrap_or(u16::MAX).saturating_add(2 * FRAME.vertical);
    let outer = area.centered(Constraint::Length(width), Constraint::Length(height.min(area.height)));
    let mut inner = outer.inner(FRAME);

    Clear.render(outer.outer(Margin::new(2, 0)).intersection(area), buffer);
    let choices = keys::bindings(dialog.context()).filter(|key| !key.hint.is_empty());
    chrome::hints(choices).render(take_bottom(&mut inner, 1), buffer);
    let inner = inner.inner(Margin::new(0, 1));
    let shown = match dialog {
        Dialog::Sheet { window, .. } => window.show(lines.len(), inner.height.into(), None),
        _ => 0..lines.len().min(inner.height.into()),
    };
    let position = paint::position(&shown, lines.len()).map(|position| format!(" lines {position} "));
    paint::lines(buffer, inner, &lines[shown]);
    let title = Span::styled(format!(" {} ", fit(&wording.title, room, CUT)), Style::reset().patch(STRONG));
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(wording.tone)
        .title(Line::from(vec![Span::raw("─"), title]))
        .title_bottom(Line::from(Span::styled(position.unwrap_or_default(), FAINT)).right_aligned())
        .render(outer, buffer);
}
