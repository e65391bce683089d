//! Between an AMQP message, and headers with a body.

use bytes::Bytes;
use fe2o3_amqp::types::messaging::{self, AmqpValue, ApplicationProperties, Body, Data, Header, Properties};
use fe2o3_amqp::types::primitives::{SimpleValue, Symbol, Value};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::id;
use super::value::{self, Encoded};
use crate::model::{Message, Unreadable, header};
use crate::net::strip_hop_by_hop;

pub type Incoming = messaging::Message<Body<Encoded>>;
pub type Outgoing = messaging::Message<Body<String>>;

const MAX_PROPERTIES: usize = 1000;

#[derive(Debug, Default)]
pub struct Read {
    pub message: Message,
    pub is_text: bool,
    /// Why it cannot be processed. The message then holds as much of it as could be read.
    pub defect: Option<String>,
}

pub fn read(incoming: Incoming) -> Read {
    let mut read = Read::default();
    let (headers, own) = (&mut read.message.headers, incoming.application_properties.unwrap_or_default().0);
    if own.len() > MAX_PROPERTIES {
        read.defect = Some(format!("the message has over {MAX_PROPERTIES} application properties"));
    }
    for (name, value) in own.into_iter().take(MAX_PROPERTIES).filter(|(_, value)| *value != SimpleValue::Null) {
        let escaped = |_| HeaderName::try_from(utf8_percent_encode(&name, NON_ALPHANUMERIC).to_string());
        if let Ok(name) = HeaderName::try_from(&name).or_else(escaped) {
            headers.extend(header_value(value::to_text(value.into())).map(|value| (name, value)));
        }
    }
    strip_hop_by_hop(headers);
    header::remove_own(headers);
    let properties = incoming.properties.unwrap_or_default();
    for (name, text) in [
        (header::MESSAGE_ID, properties.message_id.as_ref().map(id::to_text)),
        (header::CORRELATION_ID, properties.correlation_id.as_ref().map(id::to_text)),
        (header::REPLY_TO, properties.reply_to),
        (header::SUBJECT, properties.subject),
        (header::GROUP_ID, properties.group_id),
        (CONTENT_TYPE, properties.content_type.map(|symbol| symbol.0)),
        (CONTENT_ENCODING, properties.content_encoding.map(|symbol| symbol.0)),
    ] {
        if let Some(value) = text.filter(|text| !text.is_empty()).and_then(header_value) {
            headers.insert(name, value);
        }
    }
    if let Err(defect) = read.take_body(incoming.body) {
        read.defect = Some(defect);
    }
    read
}

fn header_value(text: String) -> Option<HeaderValue> {
    let text = if text.contains(char::is_control) { value::escaped(&text).to_string() } else { text };
    HeaderValue::from_maybe_shared(Bytes::from(text)).ok()
}

impl Read {
    fn take_body(&mut self, body: Body<Encoded>) -> Result<(), String> {
        let mut decode = |Encoded(bytes)| value::decode(&bytes).inspect_err(|_| self.message.body = bytes.into());
        let value = match body {
            Body::Empty => Value::Null,
            Body::Value(AmqpValue(encoded)) => decode(encoded)?,
            Body::Sequence(sections) => {
                Value::List(sections.into_iter().flat_map(|section| section.0).map(decode).collect::<Result<_, _>>()?)
            }
            Body::Data(sections) => {
                let join = |mut whole: Vec<u8>, part: Vec<u8>| {
                    whole.extend(part);
                    whole
                };
                let parts = sections.into_iter().map(|section| section.0.into_vec());
                Value::Binary(parts.reduce(join).unwrap_or_default().into())
            }
        };
        self.message.body = match value {
            Value::Null => Bytes::new(),
            Value::Binary(bytes) => bytes.into_vec().into(),
            Value::String(text) => {
                self.is_text = true;
                label_as_utf8(&mut self.message);
                text.into()
            }
            other => {
                self.message.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                value::to_json(other).to_string().into()
            }
        };
        Ok(())
    }
}

/// A text message is UTF-8 on the wire, whatever its sender's label or its XML declaration says.
fn label_as_utf8(message: &mut Message) {
    let given = message.content_type().unwrap_or(mime::TEXT_PLAIN);
    let mut label = given.essence_str().to_owned();
    for (name, value) in given.params().filter(|(name, _)| *name != mime::CHARSET) {
        label += &format!("; {name}=\"{value}\"");
    }
    if given.subtype() != mime::JSON && given.suffix() != Some(mime::JSON) {
        label += "; charset=utf-8";
    }
    message.headers.remove(CONTENT_ENCODING);
    if let Some(label) = header_value(label) {
        message.headers.insert(CONTENT_TYPE, label);
    }
}

/// A durable message. It has `default_id` unless its headers give it one.
pub fn write(mut message: Message, default_id: &str, as_text: bool) -> Result<Outgoing, Unreadable> {
    let body = if as_text {
        let text = message.text()?.into_owned();
        label_as_utf8(&mut message);
        Body::Value(AmqpValue(text))
    } else {
        Body::Data(vec![Data::from(message.body.to_vec())].into())
    };
    let headers = &mut message.headers;
    let mut take = |name: HeaderName| headers.remove(name).map(|value| text_of(&value));
    let properties = Properties {
        message_id: Some(id::from_text(take(header::MESSAGE_ID).as_deref().unwrap_or(default_id))),
        correlation_id: take(header::CORRELATION_ID).as_deref().map(id::from_text),
        reply_to: take(header::REPLY_TO),
        subject: take(header::SUBJECT),
        group_id: take(header::GROUP_ID),
        content_type: take(CONTENT_TYPE).map(Symbol::from),
        content_encoding: take(CONTENT_ENCODING).map(Symbol::from),
        ..Properties::default()
    };
    Ok(Outgoing {
        header: Some(Header { durable: true, ..Header::default() }),
        delivery_annotations: None,
        message_annotations: None,
        properties: Some(properties),
        application_properties: Some(application_properties(headers)),
        body,
        footer: None,
    })
}

fn application_properties(headers: &HeaderMap) -> ApplicationProperties {
    let joined = |name| headers.get_all(name).iter().map(text_of).collect::<Vec<_>>().join(", ");
    ApplicationProperties(headers.keys().map(|name| (name.to_string(), SimpleValue::String(joined(name)))).collect())
}

fn text_of(value: &HeaderValue) -> String {
    String::from_utf8_lossy(value.as_bytes()).into_owned()
}
