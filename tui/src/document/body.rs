//! A body, shown as what it is. Only the space between tokens is ever changed.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use mime::Mime;
use raincheck_common::data::Data;
use serde::de::IgnoredAny;

use super::{Paragraph, json, xml};
use crate::{style, words};

/// More than anyone scrolls through, and little enough to lay out between two key presses.
const MOST_TEXT: usize = 128 << 10;
const MOST_BINARY: usize = 16 << 10;

pub enum Syntax<'a> {
    Json(&'a str),
    Xml(&'a str),
    Text(&'a str),
    Binary,
}

impl<'a> Syntax<'a> {
    pub fn of(body: &'a [u8]) -> Self {
        match std::str::from_utf8(body).map(|text| text.trim_start_matches('\u{feff}')) {
            Ok(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => Self::Json(text),
            Ok(text) if text.trim_start().starts_with('<') => Self::Xml(text),
            Ok(text) => Self::Text(text),
            Err(_) => Self::Binary,
        }
    }
}

/// The body with its charset undone, if it names one and is true to it.
pub fn in_utf8<'a>(headers: &[(String, Data)], Data(body): &'a Data) -> Cow<'a, [u8]> {
    let declared = || {
        let (_, Data(value)) = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"))?;
        let kind: Mime = std::str::from_utf8(value).ok()?.parse().ok()?;
        Encoding::for_label(kind.get_param(mime::CHARSET)?.as_str().as_bytes())
    };
    match declared().unwrap_or(UTF_8).decode(body) {
        (Cow::Owned(text), _, false) => text.into_bytes().into(),
        _ => body.into(),
    }
}

pub fn paragraphs(body: &[u8]) -> Vec<Paragraph> {
    let start = |text: &'_ str| text[..text.floor_char_boundary(MOST_TEXT)].to_owned();
    let (mut shown, most) = match Syntax::of(body) {
        Syntax::Json(text) => (json::indent(&start(text)), MOST_TEXT),
        Syntax::Xml(text) => (xml::indent(&start(text)), MOST_TEXT),
        Syntax::Text(text) => (Paragraph::lines(&start(text)), MOST_TEXT),
        Syntax::Binary => (hex(&body[..body.len().min(MOST_BINARY)]), MOST_BINARY),
    };
    if body.len() > most {
        let (most, all) = (words::size(most as u64), words::size(body.len() as u64));
        shown.push(Paragraph::new(format!("That is the first {most} of {all}; an export has it all."), style::CAUTION));
    }
    shown
}

fn hex(bytes: &[u8]) -> Vec<Paragraph> {
    let line = |(number, bytes): (usize, &[u8])| {
        let digits: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
        let letters: String =
            bytes.iter().map(|&byte| if byte.is_ascii_graphic() { byte as char } else { '.' }).collect();
        Paragraph::new(format!("{:04x}  ", number * 16), style::FAINT)
            .and(format!("{digits:<49}"), style::PLAIN)
            .and(letters, style::SYNTAX_TEXT)
    };
    bytes.chunks(16).enumerate().map(line).collect()
}

#[cfg(test)]
mod tests {
    use raincheck_common::text::is_unsafe;

    use super::*;

    fn shown(body: impl AsRef<[u8]>) -> Vec<String> {
        paragraphs(body.as_ref()).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn json_keeps_its_digits_and_order() {
        let body = "\u{feff}{\"z\":12345678901234567890.10,\"a\":[1E400,{ }],\"z\":\"\\\\\",\"s\":\"a\\\": {\"}";
        let lines = [
            "{",
            r#"  "z": 12345678901234567890.10,"#,
            r#"  "a": ["#,
            "    1E400,",
            "    {}",
            "  ],",
            r#"  "z": "\\","#,
            r#"  "s": "a\": {""#,
            "}",
        ];
        assert_eq!(shown(body), lines);
    }

    #[test]
    fn xml_keeps_its_text_and_entities() {
        let body = "<?xml version='1.0'?>\r\n<a x='>'><b> 007 &amp; co </b>\n<c/><d></d><!-- hm --></a>";
        let lines = [
            "<?xml version='1.0'?>",
            "<a x='>'>",
            "  <b> 007 &amp; co </b>",
            "  <c/>",
            "  <d></d>",
            "  <!-- hm -->",
            "</a>",
        ];
        assert_eq!(shown(body), lines);
    }

    #[test]
    fn broken_xml_is_shown_to_its_end() {
        assert_eq!(shown("<a><b>1</b><c x='"), ["<a>", "  <b>1</b>", "<c x='"]);
    }

    #[test]
    fn a_charset_is_undone() {
        for (kind, body) in [("text/plain; charset=\"ISO-8859-1\"", &b"\xe9"[..]), ("text/plain", b"\xff\xfe\xe9\0")] {
            assert_eq!(shown(in_utf8(&[("Content-Type".into(), kind.as_bytes().into())], &body.into())), ["é"]);
        }
    }

    #[test]
    fn other_bytes_are_hex() {
        assert_eq!(shown(b"\xff\x00hi"), [format!("0000  {:<49}..hi", "ff 00 68 69")]);
    }

    #[test]
    fn a_long_body_says_that_it_is_cut() {
        let lines = shown(format!("[\"{}\"]", "é".repeat(MOST_TEXT)));
        assert!(lines.last().unwrap().starts_with("That is the first 128.0 KiB of 256.0 KiB"));
    }

    proptest::proptest! {
        #[test]
        fn only_space_is_added_or_lost(body in r#"(<a>|</a>|<b/>|&x;|[<>\[\]{}",:1é& ]){0,30}"#) {
            assert_eq!(shown(&body).concat().replace(' ', ""), body.replace(' ', ""));
        }

        #[test]
        fn nothing_unsafe_comes_out(body in "[<\"]?[\\x00-\\xa0\u{202e}]{0,40}[>\"]?") {
            assert!(!shown(body).concat().contains(is_unsafe));
        }
    }
}
