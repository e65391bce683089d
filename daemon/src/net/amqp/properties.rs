//! Application properties as headers, and back.
//!
//! A header has a lower-case name and a text value. What a property has beyond that is kept beside the headers, so
//! that a message which is forwarded to a broker has the properties that it came with.

use std::sync::Arc;

use bytes::Bytes;
use fe2o3_amqp::types::messaging::ApplicationProperties;
use fe2o3_amqp::types::primitives::SimpleValue;
use http::{HeaderName, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::value::{self, Encoded};
use crate::model::{Message, Spelling, header};

const MAX_PROPERTIES: usize = 1000;

/// A property that its header does not hold whole. It is stored, so a field is only ever added at the end.
#[derive(Serialize, Deserialize)]
struct Original {
    name: String,
    /// In AMQP's encoding, unless it is the header's text.
    value: Option<Bytes>,
}

fn header_name(name: &str) -> Option<HeaderName> {
    let escaped = || HeaderName::try_from(utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()).ok();
    HeaderName::try_from(name).ok().or_else(escaped)
}

pub fn header_value(text: String) -> Option<HeaderValue> {
    let text = if text.contains(char::is_control) { value::escaped(&text).to_string() } else { text };
    HeaderValue::from_maybe_shared(Bytes::from(text)).ok()
}

/// A null has no header.
fn as_header(value: Encoded<'_>) -> Result<Option<HeaderValue>, String> {
    Ok(if value.is_null() { None } else { header_value(value.to_text()?) })
}

pub fn read(message: &mut Message, map: Encoded<'_>) -> Result<(), String> {
    let mut originals = Vec::new();
    for (count, entry) in map.entries()?.enumerate() {
        let (name, value) = entry?;
        if count == MAX_PROPERTIES {
            return Err(format!("has over {MAX_PROPERTIES} application properties"));
        }
        let (Some(header), text) = (header_name(&name), as_header(value)?) else { continue };
        let is_its_text = value.is_string() && text.as_ref().is_some_and(|text| text == value.content);
        if !is_its_text || header.as_str() != name {
            originals.push(Original { name, value: (!is_its_text).then(|| value.to_bytes().into()) });
        }
        if let Some(text) = text {
            message.headers.append(header, text);
        }
    }
    if !originals.is_empty() {
        let names = originals.iter().map(|original| original.name.as_str());
        message.spelling = Spelling::of(names.filter(|name| HeaderName::try_from(*name).is_ok()));
        message.properties = rmp_serde::to_vec(&originals).ok().map(|bytes| Arc::new(bytes.into()));
    }
    Ok(())
}

pub fn write(message: &Message) -> ApplicationProperties {
    let kept = message.properties.as_ref().and_then(|bytes| rmp_serde::from_slice::<Vec<Original>>(bytes).ok());
    let (mut headers, mut properties) = (message.headers.clone(), ApplicationProperties::default());
    let mut restored = Vec::new();
    for Original { name, value } in kept.unwrap_or_default() {
        let Some(header) = header_name(&name) else { continue };
        let all = message.headers.get_all(&header);
        // Names that differ only in case share a header, which has their values in order.
        let sent =
            all.iter().nth(restored.iter().filter(|earlier| **earlier == header).count()).or(all.iter().next_back());
        // A step may have set or removed the header since.
        let typed = value
            .filter(|bytes| Encoded::next(&mut &bytes[..]).is_some_and(|value| as_header(value) == Ok(sent.cloned())));
        let typed = typed.and_then(|bytes| serde_amqp::from_slice(&bytes).ok());
        if let Some(value) = typed.or_else(|| sent.map(|text| SimpleValue::String(text_of(text)))) {
            properties.0.insert(name, value);
            restored.push(header);
        }
    }
    restored.iter().for_each(|name| drop(headers.remove(name)));
    for name in headers.keys() {
        let value = SimpleValue::String(headers.get_all(name).iter().map(text_of).collect::<Vec<_>>().join(", "));
        // A JMS name has no hyphen, so a JMS program could not select on the daemon's own without this.
        if header::is_own(name) || name == header::IDEMPOTENCY_KEY {
            properties.0.insert(name.as_str().replace('-', "_"), value.clone());
        }
        properties.0.insert(message.spelling.get(name.as_str()).unwrap_or(name.as_str()).to_owned(), value);
    }
    properties
}

pub fn text_of(value: &HeaderValue) -> String {
    String::from_utf8_lossy(value.as_bytes()).into_owned()
}
