//! The parts of a `multipart/related` message, as MTOM and SOAP with Attachments send it.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem;

use crate::model::{Message, Unreadable};

const MAX_PARTS: usize = 10_000;
const MAX_HEADERS: usize = 64;

/// By `Content-ID`, without its angle brackets.
pub type Attachments = HashMap<String, Bytes>;

pub fn is_multipart(message: &Message) -> bool {
    const RELATED: &str = "multipart/related";
    message
        .header(CONTENT_TYPE)
        .and_then(|text| text.get(..RELATED.len()))
        .is_some_and(|start| start.eq_ignore_ascii_case(RELATED))
}

/// The root part, and the others.
pub fn split(message: &Message) -> Result<(Message, Attachments), Unreadable> {
    let body = &match message.decoded()? {
        Cow::Borrowed(_) => message.body.clone(),
        Cow::Owned(bytes) => Bytes::from(bytes),
    };
    let broken = |cause: &str| Unreadable(format!("is not valid multipart/related: {cause}"));
    let boundary = message.type_parameter("boundary").ok_or_else(|| broken("its type names no boundary"))?;
    let start = message.type_parameter("start").map(unbracketed);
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
    if part.header("content-transfer-encoding").is_some_and(|coding| coding.eq_ignore_ascii_case("base64")) {
        let letters: Vec<u8> = content.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
        part.body = BASE64_STANDARD.decode(letters).ok()?.into();
    }
    Some(part)
}
