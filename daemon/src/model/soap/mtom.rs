//! The root part and the attachments of a `multipart/related` message, as MTOM and SOAP with Attachments send it.

use std::collections::HashMap;

use bytes::Bytes;

use crate::model::{Message, Unreadable, multipart};

/// By `Content-ID`, without its angle brackets.
pub type Attachments = HashMap<String, Bytes>;

pub fn is_multipart(message: &Message) -> bool {
    message.media_type().eq_ignore_ascii_case("multipart/related")
}

/// The root part, and the others.
pub fn split(message: &Message) -> Result<(Message, Attachments), Unreadable> {
    let start = message.type_parameter("start").map(unbracketed);
    let (mut root, mut attachments) = (None, Attachments::new());
    for part in multipart::parts(message)?.into_iter().map(|part| part.message) {
        let id = part.header("content-id").map(unbracketed).unwrap_or_default();
        if root.is_none() && start.is_none_or(|start| start == id) {
            root = Some(part);
        } else {
            attachments.insert(id.to_owned(), part.body.bytes().clone());
        }
    }
    Ok((root.ok_or_else(|| multipart::invalid("it has no root part"))?, attachments))
}

fn unbracketed(id: &str) -> &str {
    id.trim().trim_start_matches('<').trim_end_matches('>')
}
