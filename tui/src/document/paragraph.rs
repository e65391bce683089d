//! Styled text that wraps.

use std::fmt;

use raincheck_common::text::visible;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::style;

/// Past this, indenting would cost more room than the text.
const MOST_DEPTH: usize = 24;

/// One line of text, of any length. All that goes into it is made safe to show.
#[derive(Clone, Debug, Default)]
pub struct Paragraph {
    spans: Vec<Span<'static>>,
    /// Where the lines after the first begin, when it is wrapped.
    hang: usize,
}

impl Paragraph {
    pub fn new(text: impl AsRef<str>, style: Style) -> Self {
        Self::default().and(text, style)
    }

    pub fn indented(by: usize) -> Self {
        Self::new(" ".repeat(by), style::PLAIN).hanging()
    }

    /// For something nested so deep in a body.
    pub(super) fn at_depth(depth: usize) -> Self {
        Self::indented(2 * depth.min(MOST_DEPTH))
    }

    /// One for each line.
    pub(super) fn lines(text: &str) -> Vec<Self> {
        text.split_terminator('\n').map(|line| Self::new(line, style::PLAIN)).collect()
    }

    /// A label, with room after it for a value.
    pub fn labelled(label: &str) -> Self {
        Self::new(format!("{label:<11} "), style::FAINT).hanging()
    }

    pub fn and(mut self, text: impl AsRef<str>, style: Style) -> Self {
        self.push(text.as_ref(), style);
        self
    }

    pub(super) fn push(&mut self, text: &str, style: Style) {
        self.spans.push(Span::styled(visible(text).into_owned(), style));
    }

    /// What follows wraps under itself.
    pub fn hanging(self) -> Self {
        Self { hang: self.spans.iter().map(Span::width).sum(), ..self }
    }

    /// Breaks between words where it can.
    pub fn wrap(&self, width: usize) -> Vec<Line<'_>> {
        let hang = if self.hang <= width * 2 / 3 { self.hang } else { width.min(12) / 3 };
        let mut lines = Vec::new();
        let (mut line, mut used) = (Line::default(), 0);
        for span in &self.spans {
            for mut word in span.content.split_inclusive(' ') {
                while !word.is_empty() {
                    // Measuring no further than one line keeps a long unbroken body linear.
                    let (start, beyond) = split_at_width(word, width + 1, false);
                    let needs = if beyond.is_empty() { start.trim_end().width() } else { width + 1 };
                    let (head, rest) = match width.saturating_sub(used) {
                        room if needs <= room => (word, ""),
                        _ if needs + hang <= width && used > hang => ("", word),
                        room => split_at_width(word, room, used <= hang),
                    };
                    line.push_span(Span::styled(head, span.style));
                    used += head.width();
                    word = rest;
                    if !word.is_empty() {
                        lines.push(std::mem::replace(&mut line, Line::raw(" ".repeat(hang))));
                        used = hang;
                    }
                }
            }
        }
        lines.push(line);
        lines
    }
}

/// With `at_least_one`, a character is taken even if it does not fit, so that wrapping always ends.
fn split_at_width(text: &str, room: usize, at_least_one: bool) -> (&str, &str) {
    let mut used = 0;
    let overflows = |&(at, c): &(usize, char)| {
        used += c.width().unwrap_or(0);
        used > room && (at > 0 || !at_least_one)
    };
    text.split_at(text.char_indices().find(overflows).map_or(text.len(), |(at, _)| at))
}

impl fmt::Display for Paragraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spans.iter().try_for_each(|span| f.write_str(&span.content))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapped(paragraph: &Paragraph, width: usize) -> Vec<String> {
        paragraph.wrap(width).iter().map(|line| line.to_string().trim_end().to_owned()).collect()
    }

    #[test]
    fn a_value_wraps_under_itself() {
        let paragraph = Paragraph::labelled("Error").and("the record is locked by ana", style::PLAIN);
        assert_eq!(wrapped(&paragraph, 26), ["Error       the record is", "            locked by ana"]);
    }

    proptest::proptest! {
        #[test]
        fn wrapping_loses_nothing_and_fits(text in "[a-c 日]{0,80}", indent in 0usize..20, width in 0usize..40) {
            let lines = wrapped(&Paragraph::indented(indent).and(&text, style::PLAIN), width);
            assert_eq!(lines.concat().replace(' ', ""), text.replace(' ', ""));
            assert!(width < 6 || lines.iter().all(|line| line.width() <= width));
        }
    }
}
