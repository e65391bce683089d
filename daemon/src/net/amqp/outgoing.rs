//! From headers and a body to an AMQP message.

use fe2o3_amqp::types::messaging::{self, AmqpValue, Body, Data, Header, Properties};
use fe2o3_amqp::types::primitives::Symbol;
use http::HeaderName;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};

use super::id;
use super::incoming::label_as_utf8;
use super::properties::{self, text_of};
use crate::model::{Message, Unreadable, header};

pub type Outgoing = messaging::Message<Body<String>>;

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
        application_properties: Some(properties::write(&message)),
        body,
        footer: None,
    })
}
