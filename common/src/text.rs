//! The one way that outside text reaches a terminal or a log.

use std::borrow::Cow;

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

/// Control characters, line separators and direction overrides: all that can move a cursor or reorder a line.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{061c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with every unsafe character written as an escape.
pub fn visible(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    Cow::Owned(shown)
}

/// [`visible`], cut to `width` terminal cells. `mark` ends a text that was cut.
pub fn fit(text: &str, width: usize, mark: &str) -> String {
    let shown = visible(text);
    if shown.width() <= width {
        return shown.into_owned();
    }
    let mark = if mark.width() <= width { mark } else { "" };
    let mut room = width - mark.width();
    let fits = |grapheme: &&str| room.checked_sub(grapheme.width()).map(|left| room = left).is_some();
    shown.graphemes(true).take_while(fits).chain([mark]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_not_obeyed() {
        assert_eq!(visible("a\x1b[2J\tb\r\0\u{202e}é"), r"a\u{1b}[2J\tb\r\u{0}\u{202e}é");
    }

    #[test]
    fn wide_characters_count_twice() {
        assert_eq!(fit("日本語です", 6, "…"), "日本…");
    }

    proptest::proptest! {
        #[test]
        fn nothing_unsafe_or_too_wide_comes_out(text in "[\\x00-\\x7f日é\u{202e}]*", width in 0usize..40) {
            let shown = fit(&text, width, "…");
            assert!(shown.width() <= width && !shown.contains(is_unsafe));
        }
    }
}
