//! What is on every screen: the header, the tabs, the status line and the hints.

use clap::ValueEnum;
use raincheck_common::overview::Level;
use raincheck_common::text::visible;
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use super::paint::{inset, safe, take_left};
use crate::cli::Screen;
use crate::console::keys::{self, Action, Binding};
use crate::console::state::{Prompt, State};
use crate::document::Paragraph;
use crate::style::{self, ACCENT, BAD, FAINT, GOOD, KEY, PLAIN, STRONG, badge};
use crate::words;

const GAP: Span = Span { style: PLAIN, content: std::borrow::Cow::Borrowed("  ") };

fn width(spans: &[Span]) -> usize {
    spans.iter().map(Span::width).sum()
}

pub fn header(buffer: &mut Buffer, area: Rect, state: &State) {
    let (overview, area) = (&state.overview, inset(area, 1));
    let link = match &state.lost {
        Some(_) => Span::styled(" DISCONNECTED ", badge(BAD)),
        None if state.frozen => Span::styled(" FROZEN ", badge(ACCENT)),
        None => Span::styled("LIVE", GOOD.bold()),
    };
    let mut right = vec![link, Span::styled(format!(" {}", words::time_of_day(overview.at)), FAINT)];
    if width(&right) > area.width.into() {
        right.pop();
    }
    let mut left = vec![safe(&overview.node, STRONG)];
    let tally = |level| {
        let count = overview.warnings.iter().filter(|warning| warning.level == level).count();
        (count > 0).then(|| Span::styled(format!("{count} {}", words::level(level)), style::of_level(level).bold()))
    };
    let role = if state.is_read_only() {
        format!("{}, read-only", state.welcome.role)
    } else {
        state.welcome.role.to_string()
    };
    let up = words::span((overview.at - overview.started_at).num_seconds() as f64);
    let mut room = usize::from(area.width).saturating_sub(width(&left) + width(&right) + GAP.width());
    // In the order in which they deserve the room.
    let [critical, warning, who, store, up] = [
        tally(Level::Critical),
        tally(Level::Warning),
        Some(safe(&format!("{} ({role})", state.welcome.user), FAINT)),
        Some(safe(&overview.store.kind, FAINT)),
        Some(Span::styled(format!("up {up}"), FAINT)),
    ]
    .map(|part| part.filter(|part| room.checked_sub(part.width() + GAP.width()).map(|left| room = left).is_some()));
    left.extend([store, up, critical, warning].into_iter().flatten().flat_map(|part| [GAP, part]));
    right.splice(0..0, who.into_iter().flat_map(|who| [who, GAP]));
    Line::from(left).render(area, buffer);
    right.insert(0, Span::raw(" "));
    Line::from(right).right_aligned().render(area, buffer);
}

pub fn tabs(buffer: &mut Buffer, area: Rect, state: &State) {
    let broken = state.overview.queues.iter().map(|queue| queue.broken).sum();
    let current = state.screen();
    let row = |is_roomy: bool, is_named: bool| {
        let mut spans = Vec::from_iter(is_roomy.then(|| Span::raw(" ")));
        for (&screen, number) in Screen::value_variants().iter().zip(1..) {
            let name = format!(" {}", words::capitalised(&screen.name()));
            let count = (screen == Screen::Broken && broken > 0).then(|| format!("({})", words::short_count(broken)));
            let count = count.unwrap_or_default();
            if screen == current {
                let (open, close) = if is_roomy { ('[', ']') } else { (' ', ' ') };
                spans.push(Span::styled(format!("{open}{number}{name}{count}{close}"), badge(ACCENT)));
                continue;
            }
            // In a tight row, neighbours share a space.
            let lead = if is_roomy || screen as usize != current as usize + 1 { " " } else { "" };
            spans.push(Span::styled(format!("{lead}{number}"), KEY));
            spans.extend(is_named.then(|| Span::raw(name)));
            spans.push(Span::styled(count, BAD.bold()));
            spans.extend(is_roomy.then(|| Span::raw(" ")));
        }
        Line::from(spans)
    };
    let fitting = [row(true, true), row(false, true)].into_iter().find(|row| row.width() <= area.width.into());
    fitting.unwrap_or_else(|| row(true, false)).render(area, buffer);
}

pub fn status(state: &State) -> Paragraph {
    let line = Paragraph::indented(1);
    if let Some(notice) = &state.notice {
        line.and(&notice.text, if notice.is_bad { BAD.bold() } else { STRONG })
    } else if let Some(prompt) = &state.prompt {
        line.and(prompt.advice(state), FAINT)
    } else if let Some(lost) = &state.lost {
        let age = words::span((state.clock - lost.since).num_seconds() as f64 + 1.0);
        line.and(format!("This picture is {age} old. "), BAD.bold()).and(format!("Reconnecting: {}", lost.why), PLAIN)
    } else if let Some(staleness) = words::staleness(&state.overview) {
        line.and(staleness, BAD.bold())
    } else if let Some(trouble) = state.trouble() {
        line.and(format!("This may be out of date: {trouble}"), BAD.bold())
    } else if state.frozen {
        line.and("Frozen: nothing here is updated until z is pressed again", STRONG)
    } else {
        line
    }
}

/// The line being typed, and its caret; or else the hints.
pub fn footer(buffer: &mut Buffer, area: Rect, state: &State) -> Option<Position> {
    let area = inset(area, 1);
    if let Some(prompt) = &state.prompt {
        return Some(typed(buffer, area, prompt));
    }
    if state.dialog.is_some() {
        return None;
    }
    let can_change = !state.is_read_only() && state.lost.is_none();
    let usable = keys::bindings(state.context()).filter(|key| can_change || !matches!(key.action, Action::Change(_)));
    let (always, mut others): (Vec<_>, Vec<_>) = usable
        .filter(|key| !key.hint.is_empty())
        .filter(|key| key.action != Action::Back || state.can_go_back())
        .partition(|key| matches!(key.action, Action::Help | Action::Quit));
    let always = hints(always);
    while hints(others.iter().copied()).width() + GAP.width() + always.width() > area.width.into()
        && others.pop().is_some()
    {}
    hints(others).render(area, buffer);
    always.right_aligned().render(area, buffer);
    None
}

pub fn hints(keys: impl IntoIterator<Item = &'static Binding>) -> Line<'static> {
    let hint = |key: &Binding| [GAP, Span::styled(key.label, KEY), Span::raw(format!(" {}", key.hint))];
    keys.into_iter().flat_map(hint).skip(1).collect()
}

/// A line that is too long shows its end.
fn typed(buffer: &mut Buffer, mut area: Rect, prompt: &Prompt) -> Position {
    let label = safe(&prompt.label(), KEY);
    let text = Line::raw(visible(&prompt.text));
    (&label).render(take_left(&mut area, label.width()), buffer);
    let shown = take_left(&mut area, text.width());
    text.right_aligned().render(shown, buffer);
    area.as_position()
}
