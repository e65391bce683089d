//! The parts of a `multipart/related` message, as MTOM and SOAP with Attachments send it.

use std::collections::HashMap;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem;
use regex::Regex;

use crate::model::{Message, Unreadable};

const MAX_PARTS: usize = 10_000;
const MAX_HEADERS: usize = 64;

/// By `Content-ID`, without its angle brackets.
pub type Attachments = HashMap<String, Bytes>;

/// The message's content type, if it is `multipart/related`.
pub fn content_type(message: &Message) -> Option<&str> {
    const RELATED: &str = "multipart/related";
    message
        .header(CONTENT_TYPE)
        .filter(|text| text.get(..RELATED.len()).is_some_and(|s| s.eq_ignore_ascii_case(RELATED)))
}

/// The root part, and the others.
pub fn split(content_type: &str, body: &Bytes) -> Result<(Message, Attachments), Unreadable> {
    let broken = |cause: &str| Unreadable(format!("is not valid multipart/related: {cause}"));
    let boundary = parameter(content_type, "boundary").ok_or_else(|| broken("its type names no boundary"))?;
    let start = parameter(content_type, "start").map(unbracketed);
    let delimiter = format!("--{boundary}");
    let (mut root, mut attachments, mut opened) = (None, Attachments::new(), None);
    let delimiters = memmem::find_iter(body, &delimiter).filter(|at| *at == 0 || body[at - 1] == b'\n');
    for at in delimiters.take(MAX_PARTS + 1) {
        if let Some(from) = opened {
            let part = part(body.slice(from..at)).ok_or_else(|| broken("a part is malformed"))?;
            let id = part.header("content-id").map(unbracketed).unwrap_or_default();
            if root.is_none() && start.is_none_or(|start| start == id) {
                root = Some(part);
            } else {
                attachments.insert(id.to_owned(), part.body);
            }
        }
        opened = Some(at + delimiter.len());
        if body[at + delimiter.len()..].starts_with(b"--") {
            return Ok((root.ok_or_else(|| broken("it has no root part"))?, attachments));
        }
    }
    Err(broken(&format!("it has no closing boundary within {MAX_PARTS} parts")))
}

/// The `mime` crate refuses the escaped quotes that SOAP 1.2 stacks put in `start-info`.
fn parameter<'a>(content_type: &'a str, name: &str) -> Option<&'a str> {
    static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#";\s*([^\s=;]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s;]+))"#).expect("the pattern is valid")
    });
    let found = PARAMETER.captures_iter(content_type).find(|pair| pair[1].eq_ignore_ascii_case(name))?;
    Some(found.get(2).or(found.get(3))?.as_str())
}

fn unbracketed(id: &str) -> &str {
    id.trim().trim_start_matches('<').trim_end_matches('>')
}

/// `bytes` runs from the end of one delimiter to the start of the next, so it starts and ends with a line break.
fn part(bytes: Bytes) -> Option<Message> {
    let mut lines = bytes.split_inclusive(|byte| *byte == b'\n');
    let (mut read, mut headers) = (lines.next()?.len(), HeaderMap::new());
    for (count, line) in lines.enumerate() {
        read += line.len();
        match str::from_utf8(line).ok().filter(|_| count < MAX_HEADERS)?.trim_end() {
            "" => break,
            folded if folded.starts_with([' ', '\t']) => {}
            line => {
                let (name, value) = line.split_once(':')?;
                headers.insert(HeaderName::try_from(name).ok()?, HeaderValue::try_from(value.trim()).ok()?);
            }
        }
    }
    let content = bytes[read..].strip_suffix(b"\r\n").or(bytes[read..].strip_suffix(b"\n")).unwrap_or_default();
    let mut part = Message::new(headers, bytes.slice_ref(content));
    if let Some(charset) = part.header(CONTENT_TYPE).and_then(|text| parameter(text, "charset")) {
        part.headers.insert(CONTENT_TYPE, format!("text/xml; charset={charset}").try_into().ok()?);
    }
    if part.header("content-transfer-encoding").is_some_and(|coding| coding.eq_ignore_ascii_case("base64")) {
        let letters: Vec<u8> = content.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
        part.body = BASE64_STANDARD.decode(letters).ok()?.into();
    }
    Some(part)
}
