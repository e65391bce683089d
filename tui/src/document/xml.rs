//! Indents XML, showing each piece exactly as it was written.

use std::ops::Range;

use quick_xml::Reader;
use quick_xml::events::Event;

use super::Paragraph;
use crate::style::{FAINT, PLAIN, SYNTAX_NAME};

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Open,
    Close,
    Empty,
    Text,
    Aside,
}

/// From where it stops being XML, the rest is shown as text.
pub fn indent(text: &str) -> Vec<Paragraph> {
    let pieces = pieces(text);
    let (mut lines, mut depth) = (Vec::new(), 0usize);
    let mut rest = pieces.as_slice();
    while let Some((first, _)) = rest.first() {
        let together = match rest {
            [(Piece::Open, _), (Piece::Text, _), (Piece::Close, _), ..] => 3,
            [(Piece::Open, _), (Piece::Close, _), ..] => 2,
            _ => 1,
        };
        depth = depth.saturating_sub(usize::from(*first == Piece::Close));
        let mut line = Paragraph::at_depth(depth);
        depth += usize::from(*first == Piece::Open && together == 1);
        for (piece, range) in &rest[..together] {
            let written = &text[range.clone()];
            match piece {
                Piece::Text if together == 1 => line.push(written.trim_ascii(), PLAIN),
                Piece::Text => line.push(written, PLAIN),
                Piece::Aside => line.push(written, FAINT),
                _ => push_tag(&mut line, written),
            }
        }
        if !line.to_string().trim_ascii().is_empty() {
            lines.push(line);
        }
        rest = &rest[together..];
    }
    lines.extend(Paragraph::lines(&text[pieces.last().map_or(0, |(_, range)| range.end)..]));
    lines
}

fn push_tag(line: &mut Paragraph, tag: &str) {
    let Some((name, attributes)) = tag.split_once(|c: char| c.is_ascii_whitespace()) else {
        return line.push(tag, SYNTAX_NAME);
    };
    line.push(name, SYNTAX_NAME);
    // SOAP envelopes often put each namespace on a line of its own.
    for part in attributes.trim_end_matches('>').lines() {
        line.push(&format!(" {}", part.trim_ascii_start()), FAINT);
    }
    line.push(">", SYNTAX_NAME);
}

fn pieces(text: &str) -> Vec<(Piece, Range<usize>)> {
    let mut reader = Reader::from_str(text);
    let mut pieces: Vec<(Piece, Range<usize>)> = Vec::new();
    loop {
        let start = pieces.last().map_or(0, |(_, range)| range.end);
        let piece = match reader.read_event() {
            Ok(Event::Start(_)) => Piece::Open,
            Ok(Event::End(_)) => Piece::Close,
            Ok(Event::Empty(_)) => Piece::Empty,
            Ok(Event::Text(_) | Event::CData(_) | Event::GeneralRef(_)) => Piece::Text,
            Ok(Event::Comment(_) | Event::Decl(_) | Event::PI(_) | Event::DocType(_)) => Piece::Aside,
            Ok(Event::Eof) | Err(_) => return pieces,
        };
        let end = reader.buffer_position() as usize;
        match pieces.last_mut() {
            Some((Piece::Text, range)) if piece == Piece::Text => range.end = end,
            _ => pieces.push((piece, start..end)),
        }
    }
}
