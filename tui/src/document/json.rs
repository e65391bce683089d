//! Indents JSON token by token. Parsing it into values would round numbers and merge repeated keys.

use super::Paragraph;
use crate::style::{PLAIN, SYNTAX_LITERAL, SYNTAX_NAME, SYNTAX_TEXT};

/// `text` is valid JSON, or the start of it.
pub fn indent(text: &str) -> Vec<Paragraph> {
    let mut lines = Vec::new();
    let (mut line, mut depth) = (Paragraph::at_depth(0), 0);
    let mut tokens = tokens(text).peekable();
    let closes = |token: &&str| matches!(*token, "}" | "]");
    while let Some(token) = tokens.next() {
        let mut new_line =
            |line: &mut Paragraph, depth| lines.push(std::mem::replace(line, Paragraph::at_depth(depth)));
        match token {
            "{" | "[" => {
                line.push(token, PLAIN);
                if let Some(close) = tokens.next_if(closes) {
                    line.push(close, PLAIN);
                } else {
                    depth += 1;
                    new_line(&mut line, depth);
                }
            }
            "}" | "]" => {
                depth -= 1;
                new_line(&mut line, depth);
                line.push(token, PLAIN);
            }
            "," => {
                line.push(token, PLAIN);
                new_line(&mut line, depth);
            }
            ":" => line.push(": ", PLAIN),
            _ if tokens.peek() == Some(&":") => line.push(token, SYNTAX_NAME),
            _ => line.push(token, if token.starts_with('"') { SYNTAX_TEXT } else { SYNTAX_LITERAL }),
        }
    }
    lines.push(line);
    lines
}

fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_ascii_start();
        let length = match text.bytes().next()? {
            b'{' | b'}' | b'[' | b']' | b',' | b':' => Some(1),
            b'"' => string_length(text),
            _ => text.find([',', ']', '}', ' ', '\t', '\r', '\n']),
        };
        let token;
        (token, text) = text.split_at(length.unwrap_or(text.len()));
        Some(token)
    })
}

fn string_length(text: &str) -> Option<usize> {
    let mut escaped = false;
    let ends = |byte| {
        let ends = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        ends
    };
    Some(text.bytes().skip(1).position(ends)? + 2)
}
