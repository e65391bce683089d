//! Draws a state. Every part takes whatever area it is given, down to none.

mod body;
mod chart;
mod chrome;
mod dialog;
mod document;
mod paint;
mod question;
mod table;
mod warnings;

use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::{Color, Style};
use unicode_width::UnicodeWidthStr;

use self::paint::{take_bottom, take_top};
use super::state::State;

#[derive(Clone, Copy)]
pub struct Look {
    pub ascii: bool,
    pub colour: bool,
    /// Whether there is a keyboard to give hints about.
    pub interactive: bool,
}

pub fn draw(frame: &mut Frame, state: &State, look: Look) {
    if let Some(caret) = render(frame.buffer_mut(), state, look) {
        frame.set_cursor_position(caret);
    }
}

pub fn as_text(state: &State, look: Look, (columns, rows): (u16, u16)) -> String {
    let mut buffer = Buffer::empty(Rect::new(0, 0, columns, rows));
    render(&mut buffer, state, look);
    let line = |cells: &[ratatui::buffer::Cell]| {
        let (mut text, mut column) = (String::new(), 0);
        // The cell after a wide character is hidden by it.
        while let Some(cell) = cells.get(column) {
            text.push_str(cell.symbol());
            column += cell.symbol().width().max(1);
        }
        text.trim_end().to_owned() + "\n"
    };
    buffer.content.chunks(columns.max(1).into()).map(line).collect()
}

/// Returns where the caret is, if something is being typed.
pub fn render(buffer: &mut Buffer, state: &State, look: Look) -> Option<Position> {
    let mut area = buffer.area;
    chrome::header(buffer, take_top(&mut area, 1), state);
    chrome::tabs(buffer, take_top(&mut area, 1), state);
    let mut caret = None;
    if look.interactive {
        caret = chrome::footer(buffer, take_bottom(&mut area, 1), state);
    }
    let status = chrome::status(state);
    let status = status.wrap(area.width.saturating_sub(1).into());
    let status_area = take_bottom(&mut area, status.len().min(3));
    paint::lines(buffer, status_area, &status);
    body::draw(buffer, area, state);
    if state.lost.is_some() || state.dialog.is_some() {
        buffer.set_style(area, Style::reset().dim());
    }
    if let Some(dialog) = &state.dialog {
        dialog::draw(buffer, area, dialog, state);
    }
    restrict(buffer, look);
    caret
}

/// Done last and to every cell, so that no part of the view can forget it.
fn restrict(buffer: &mut Buffer, look: Look) {
    for cell in &mut buffer.content {
        if !look.colour {
            cell.set_fg(Color::Reset).set_bg(Color::Reset);
        }
        if look.ascii && !cell.symbol().is_ascii() {
            cell.set_char(in_ascii(cell.symbol()));
        }
    }
}

fn in_ascii(symbol: &str) -> char {
    match symbol {
        "─" => '-',
        "│" => '|',
        "╭" | "╮" | "╰" | "╯" => '+',
        "▁" => '_',
        "▂" | "·" => '.',
        "▃" | "▄" => ':',
        "▅" | "▆" => '=',
        "▇" | "█" | "■" => '#',
        "…" => '~',
        "›" => '>',
        "↑" => '^',
        "↓" => 'v',
        _ => '?',
    }
}
