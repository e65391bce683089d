//! What each colour means. They are the terminal's own, so they suit its theme, and none carries meaning alone.

use raincheck_common::item::{Status, Verdict};
use raincheck_common::overview::Level;
use ratatui::style::Style;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const ACCENT: Style = Style::new().cyan();
pub const KEY: Style = ACCENT.bold();
pub const GOOD: Style = Style::new().green();
/// Only for a word or a number: a sentence in yellow is hard to read on white.
pub const CAUTION: Style = Style::new().yellow();
pub const BAD: Style = Style::new().red();
pub const INFLOW: Style = Style::new().blue();
pub const MARKED: Style = Style::new().magenta().bold();
pub const SELECTED: Style = Style::new().reversed();

pub const SYNTAX_NAME: Style = ACCENT;
pub const SYNTAX_TEXT: Style = GOOD;
pub const SYNTAX_LITERAL: Style = Style::new().magenta();

/// A word on a block of colour, which is still a block when there is no colour.
pub const fn badge(style: Style) -> Style {
    style.reversed().bold()
}

pub fn of_status(status: Status) -> Style {
    match status {
        Status::Scheduled => PLAIN,
        Status::Running => ACCENT,
        Status::Succeeded => GOOD,
        Status::Broken => BAD,
        Status::Cancelled => FAINT,
    }
}

pub fn of_verdict(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Success => GOOD,
        Verdict::Retry | Verdict::Unknown => CAUTION,
        Verdict::Rejected => BAD,
        Verdict::Edited => ACCENT,
    }
}

pub fn of_level(level: Level) -> Style {
    match level {
        Level::Critical => BAD,
        Level::Warning => CAUTION,
    }
}
