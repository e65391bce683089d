//! The parts of a multipart body (RFC 2046, section 5.1).

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::CONTENT_DISPOSITION;
use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem;

use super::message::parameter;
use super::{Message, Unreadable};

const MAX_PARTS: usize = 10_000;
const MAX_HEADERS: usize = 64;

pub struct Part {
    pub message: Message,
    /// Where its content is in the body.
    pub range: Range<usize>,
}

impl Part {
    /// A parameter of its `Content-Disposition`, such as `name`.
    pub fn disposition(&self, name: &str) -> Option<String> {
        let header = String::from_utf8_lossy(self.message.headers.get(CONTENT_DISPOSITION)?.as_bytes());
        parameter(&header, name).map(str::to_owned)
    }
}

pub fn parts(message: &Message) -> Result<Vec<Part>, Unreadable> {
    let boundary = message.type_parameter("boundary").ok_or_else(|| invalid("its type names no boundary"))?;
    split(&message.decoded_bytes()?, boundary)
}

pub fn split(body: &Bytes, boundary: &str) -> Result<Vec<Part>, Unreadable> {
    let delimiter = format!("--{boundary}");
    let is_delimiter = |at: &usize| {
        let after = &body[at + delimiter.len()..];
        (*at == 0 || body[at - 1] == b'\n') && (after.starts_with(b"--") || after.first().is_none_or(|b| *b <= b' '))
    };
    let (mut parts, mut opened) = (Vec::new(), None);
    for at in memmem::find_iter(body, &delimiter).filter(is_delimiter).take(MAX_PARTS + 1) {
        if let Some(from) = opened {
            parts.push(part(body, from..at).ok_or_else(|| invalid("a part is malformed"))?);
        }
        opened = Some(at + delimiter.len());
        if body[at + delimiter.len()..].starts_with(b"--") {
            return Ok(parts);
        }
    }
    Err(invalid(&format!("it has no closing boundary within {MAX_PARTS} parts")))
}

pub fn invalid(cause: &str) -> Unreadable {
    Unreadable(format!("is not valid multipart: {cause}"))
}

/// `within` runs from the end of one delimiter to the start of the next, so it starts and ends with a line break.
fn part(body: &Bytes, within: Range<usize>) -> Option<Part> {
    let mut lines = body[within.clone()].split_inclusive(|byte| *byte == b'\n');
    let mut start = within.start + lines.next()?.len();
    let mut unfolded: Vec<Vec<u8>> = Vec::new();
    for (count, line) in lines.enumerate() {
        start += line.len();
        match (line.trim_ascii_end(), unfolded.last_mut()) {
            _ if count == MAX_HEADERS => return None,
            ([], _) => break,
            (folded @ [b' ' | b'\t', ..], Some(header)) => header.extend(folded),
            (header, _) => unfolded.push(header.to_vec()),
        }
    }
    let headers: HeaderMap = unfolded.iter().filter_map(|line| header(line)).collect();
    let rest = &body[start..within.end];
    let range = start..start + rest.strip_suffix(b"\r\n").or(rest.strip_suffix(b"\n")).map_or(0, <[u8]>::len);
    let mut message = Message::new(headers, body.slice(range.clone()));
    if message.header("content-transfer-encoding").is_some_and(|coding| coding.eq_ignore_ascii_case("base64")) {
        let letters: Vec<u8> = message.body.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
        message.body = BASE64_STANDARD.decode(letters).ok()?.into();
    }
    Some(Part { message, range })
}

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_at(memchr::memchr(b':', line)?);
    HeaderName::from_bytes(name.trim_ascii()).ok().zip(HeaderValue::from_bytes(value[1..].trim_ascii()).ok())
}
