//! One value in a table.

use std::cmp::Ordering;

use raincheck_common::Time;
use ratatui::style::Style;

use crate::{style, words};

#[derive(Clone, Debug, Default)]
pub struct Cell {
    /// Not yet made safe to show.
    pub text: String,
    pub style: Style,
    /// What it sorts by, before its text.
    weight: f64,
    /// For a history, oldest first.
    pub series: Vec<f64>,
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        Self { text: text.to_string(), ..Self::default() }
    }

    pub fn maybe(text: Option<impl ToString>) -> Self {
        text.map(Self::text).unwrap_or_default()
    }

    /// Zero is faint, so that the eye finds what is not.
    pub fn number(weight: f64, text: String) -> Self {
        Self { text, weight, style: if weight == 0.0 { style::FAINT } else { style::PLAIN }, series: Vec::new() }
    }

    pub fn count(count: u64) -> Self {
        Self::number(count as f64, words::count(count))
    }

    pub fn out_of(count: u64, limit: Option<u64>) -> Self {
        let limit = limit.map(|limit| format!("/{}", words::count(limit))).unwrap_or_default();
        Self::number(count as f64, words::count(count) + &limit)
    }

    pub fn amount(amount: f64) -> Self {
        Self::number(if amount < 0.05 { 0.0 } else { amount }, words::amount(amount))
    }

    pub fn share(share: f64) -> Self {
        let percent = Self::amount(share * 100.0);
        Self { text: percent.text.clone() + "%", ..percent }
    }

    pub fn span(seconds: f64) -> Self {
        Self::number(seconds, words::span(seconds))
    }

    pub fn millis(millis: Option<f64>) -> Self {
        millis.map(|millis| Self::span(millis / 1000.0)).unwrap_or_default()
    }

    pub fn relative(time: Option<Time>, now: Time) -> Self {
        time.map(|time| Self::number(time.timestamp_millis() as f64, words::relative(time, now))).unwrap_or_default()
    }

    pub fn gauge(part: u64, whole: u64) -> Self {
        Self { style: style::ACCENT, ..Self::number(part as f64 / whole.max(1) as f64, gauge(part, whole)) }
    }

    pub fn history(series: Vec<f64>) -> Self {
        Self { weight: series.last().copied().unwrap_or_default(), style: style::ACCENT, series, ..Self::default() }
    }

    pub fn styled(self, style: Style) -> Self {
        Self { style, ..self }
    }

    pub fn styled_if(self, condition: bool, style: Style) -> Self {
        if condition { self.styled(style) } else { self }
    }

    /// For a number that ought to be zero.
    pub fn alarming(self, style: Style) -> Self {
        let raised = self.weight > 0.0;
        self.styled_if(raised, style)
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.weight.total_cmp(&other.weight).then_with(|| self.text.cmp(&other.text))
    }
}

/// Empty only at none, and full only at all.
pub fn gauge(part: u64, whole: u64) -> String {
    const WIDTH: u64 = 10;
    let filled = match part {
        0 => 0,
        _ if part >= whole => WIDTH,
        _ => (part * WIDTH / whole).max(1),
    };
    (0..WIDTH).map(|place| if place < filled { '■' } else { '·' }).collect()
}
