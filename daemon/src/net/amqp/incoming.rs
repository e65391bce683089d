//! From an AMQP message's bytes to headers and a body. Its header, annotations and footer are passed over.

use bytes::Bytes;
use fe2o3_amqp::types::messaging::Properties;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use serde_json::Value as Json;

use super::id;
use super::properties::{self, header_value};
use super::value::{Converter, Encoded, MALFORMED};
use crate::model::{Message, header};
use crate::net::strip_hop_by_hop;

#[derive(Debug, Default)]
pub struct Read {
    pub message: Message,
    pub is_text: bool,
    /// Why it cannot be processed. The message then holds as much of it as could be read.
    pub defect: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Unread,
    Properties,
    ApplicationProperties,
    Data,
    Sequence,
    Value,
}

/// Each has a number and a name, and a sender may use either (AMQP 1.0, part 3, section 3.2).
const SECTIONS: [(u8, &str, Section); 9] = [
    (0x70, "amqp:header:list", Section::Unread),
    (0x71, "amqp:delivery-annotations:map", Section::Unread),
    (0x72, "amqp:message-annotations:map", Section::Unread),
    (0x73, "amqp:properties:list", Section::Properties),
    (0x74, "amqp:application-properties:map", Section::ApplicationProperties),
    (0x75, "amqp:data:binary", Section::Data),
    (0x76, "amqp:amqp-sequence:list", Section::Sequence),
    (0x77, "amqp:amqp-value:*", Section::Value),
    (0x78, "amqp:footer:map", Section::Unread),
];

/// What is left of a message.
#[derive(Clone, Copy)]
struct Sections<'a>(&'a [u8]);

impl<'a> Sections<'a> {
    /// Takes the next section if it is of this kind. Gives its value, and all its bytes.
    fn take(&mut self, kind: Section) -> Option<(Encoded<'a>, &'a [u8])> {
        let mut rest = self.0;
        let written = Encoded::descriptor(&mut rest)?.content;
        let is_it = |number: u8, name: &str| match written {
            [only] | [0, 0, 0, 0, 0, 0, 0, only] => *only == number,
            _ => written == name.as_bytes(),
        };
        SECTIONS.iter().find(|(number, name, section)| *section == kind && is_it(*number, name))?;
        let value = Encoded::next(&mut rest)?;
        Some((value, self.0.split_off(..self.0.len() - rest.len())?))
    }

    fn take_all(&mut self, kind: Section) -> impl Iterator<Item = Encoded<'a>> {
        std::iter::from_fn(move || self.take(kind).map(|(value, _)| value))
    }

    fn pass_unread(&mut self) {
        self.take_all(Section::Unread).for_each(drop);
    }
}

pub fn read(bytes: &Bytes) -> Read {
    let (mut read, mut sections) = (Read::default(), Sections(bytes));
    sections.pass_unread();
    // A broker changes only what comes before this, so it is the same at each redelivery.
    let bare = sections.0;
    let (properties, own) = (sections.take(Section::Properties), sections.take(Section::ApplicationProperties));
    let own = own.map_or(Ok(()), |(map, _)| properties::read(&mut read.message, map));
    let headers = &mut read.message.headers;
    strip_hop_by_hop(headers);
    header::remove_own(headers);
    let properties = properties.map_or(Ok(()), |(list, section)| add_properties(headers, list, section));
    let body = read.take_body(sections, bytes).inspect_err(|_| read.message.body = bytes.slice_ref(bare).into());
    read.defect = body.and(properties).and(own).err().map(|cause| format!("the message {cause}"));
    read
}

fn add_properties(headers: &mut HeaderMap, list: Encoded<'_>, section: &[u8]) -> Result<(), String> {
    let properties = list.is_flat_list().then(|| serde_amqp::from_slice::<Properties>(section).ok());
    let properties = properties.flatten().ok_or(MALFORMED)?;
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
    Ok(())
}

impl Read {
    /// `sections` are the end of `bytes`.
    fn take_body(&mut self, mut sections: Sections<'_>, bytes: &Bytes) -> Result<(), String> {
        let body = if let Some((value, _)) = sections.take(Section::Value) {
            self.value_body(value, bytes)?
        } else if let Some((first, _)) = sections.take(Section::Data) {
            let mut more = sections.take_all(Section::Data).peekable();
            match more.peek() {
                None => bytes.slice_ref(first.content),
                Some(_) => [first].into_iter().chain(more).flat_map(|part| part.content).copied().collect(),
            }
        } else if let Some((first, _)) = sections.take(Section::Sequence) {
            let (mut converter, mut elements) = (Converter::default(), Vec::new());
            for list in [first].into_iter().chain(sections.take_all(Section::Sequence)) {
                elements.append(converter.json(list)?.as_array_mut().ok_or(MALFORMED)?);
            }
            self.json_body(&elements.into())
        } else {
            Bytes::new()
        };
        self.message.body = body.into();
        sections.pass_unread();
        if sections.0.is_empty() { Ok(()) } else { Err(MALFORMED.into()) }
    }

    fn value_body(&mut self, value: Encoded<'_>, bytes: &Bytes) -> Result<Bytes, String> {
        if value.is_string() {
            str::from_utf8(value.content).or(Err(MALFORMED))?;
            self.is_text = true;
            label_as_utf8(&mut self.message);
        } else if !value.is_binary() && !value.is_null() {
            return Ok(self.json_body(&Converter::default().json(value)?));
        }
        Ok(bytes.slice_ref(value.content))
    }

    fn json_body(&mut self, json: &Json) -> Bytes {
        self.message.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        json.to_string().into()
    }
}

/// A text message is UTF-8 on the wire, whatever its sender's label or its XML declaration says.
pub(super) fn label_as_utf8(message: &mut Message) {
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
