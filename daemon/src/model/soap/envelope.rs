//! Finding the envelope in a message, and making one.

use std::borrow::Cow;
use std::sync::OnceLock;

use http::header::CONTENT_TYPE;
use roxmltree::{Document, Node};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::mtom::{self, Attachments};
use super::{Fault, FaultCode, Fields, Mismatch, is_true, read};
use crate::model::coding::Decoded;
use crate::model::parsed::Parsed;
use crate::model::{Message, Unreadable, xml};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub enum Version {
    #[default]
    #[serde(rename = "1.1")]
    V11,
    #[serde(rename = "1.2")]
    V12,
}

impl Version {
    pub fn namespace(self) -> &'static str {
        match self {
            Self::V11 => "http://schemas.xmlsoap.org/soap/envelope/",
            Self::V12 => "http://www.w3.org/2003/05/soap-envelope",
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::V11 => "text/xml; charset=utf-8",
            Self::V12 => "application/soap+xml; charset=utf-8",
        }
    }

    /// What the sender says it is, for answering a request whose envelope is not or cannot be read.
    pub fn claimed_by(message: &Message) -> Self {
        let content_type = message.header(CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
        if content_type.contains("application/soap+xml") { Self::V12 } else { Self::V11 }
    }

    /// The text of an envelope. `header` and `body` are XML; the prefix `soap` is the envelope's.
    pub fn envelope(self, header: Option<&str>, body: &str) -> String {
        let start = "<?xml version=\"1.0\" encoding=\"utf-8\"?><soap:Envelope xmlns:soap=\"";
        let header = header.map(|header| format!("<soap:Header>{header}</soap:Header>")).unwrap_or_default();
        [start, self.namespace(), "\">", &header, "<soap:Body>", body, "</soap:Body></soap:Envelope>"].concat()
    }

    pub fn message(self, body: &str) -> Message {
        Message::typed(self.content_type(), self.envelope(None, body))
    }
}

/// The XML that a message holds: its text or, with MTOM, its root part's.
pub struct Source<'a> {
    pub text: Cow<'a, str>,
    damage: Option<Unreadable>,
    /// If `text` is not well-formed: that text repaired, and what was wrong with it.
    repaired: OnceLock<(String, Unreadable)>,
    attachments: Attachments,
}

impl<'a> Source<'a> {
    pub fn new(Decoded { text, damage }: Decoded<'a>) -> Self {
        Self { text, damage, repaired: OnceLock::new(), attachments: Attachments::new() }
    }

    pub fn of(message: &'a Message) -> Result<Self, Unreadable> {
        if !mtom::is_multipart(message) {
            return Ok(Self::new(message.damaged_text()?));
        }
        let (root, attachments) = mtom::split(message)?;
        Ok(Self { attachments, ..Self::new(root.damaged_text()?.into_owned()) })
    }

    /// The error is the fault that the sender is owed.
    pub fn envelope(&self) -> Result<Envelope<'_>, Fault> {
        let document = self.document().map_err(Fault::client)?;
        let version = version_of(document.root_element())?;
        Ok(Envelope { version, document, attachments: &self.attachments, damage: self.damage() })
    }

    /// The children of an envelope's payload, or of any other root element.
    pub(in crate::model) fn data(&self) -> Result<Parsed, Unreadable> {
        let document = self.document()?;
        let root = document.root_element();
        let is_blank = |payload: &Node<'_, '_>| {
            payload.first_element_child().is_none()
                && payload.attributes().len() == 0
                && xml::text(*payload).trim().is_empty()
        };
        let data = match version_of(root).ok().and_then(|_| part(root, "Body")) {
            None => xml::element_data(root),
            Some(body) => body
                .first_element_child()
                .filter(|payload| !is_blank(payload))
                .map_or(Map::new().into(), xml::element_data),
        };
        Ok(Parsed::xml(data, self.damage().cloned()))
    }

    pub(super) fn document(&self) -> Result<Document<'_>, Unreadable> {
        xml::parse(&self.text).or_else(|flaw| {
            let (text, flaw) = self.repaired.get_or_init(|| (xml::repaired(&self.text), flaw));
            xml::parse(text).map_err(|_| flaw.clone())
        })
    }

    fn damage(&self) -> Option<&Unreadable> {
        self.damage.as_ref().or(self.repaired.get().map(|(_, flaw)| flaw))
    }
}

pub struct Envelope<'a> {
    pub version: Version,
    document: Document<'a>,
    attachments: &'a Attachments,
    damage: Option<&'a Unreadable>,
}

impl<'a> Envelope<'a> {
    /// The body's first element, which names the operation.
    pub fn payload(&self) -> Option<Node<'_, 'a>> {
        part(self.document.root_element(), "Body")?.first_element_child()
    }

    /// The payload's children, with the types that `fields` declares.
    pub fn typed(&self, fields: &Fields) -> Result<Value, Mismatch> {
        self.payload()
            .map_or(Ok(Map::new().into()), |payload| read::table(fields, payload, self.attachments, self.damage))
    }

    /// The first header block that is meant for this node and that it must not ignore.
    pub fn mandatory_header(&self) -> Option<&str> {
        let namespace = self.version.namespace();
        let mut blocks = part(self.document.root_element(), "Header")?.children();
        let mandatory = blocks.find(|block| {
            let role = block.attribute((namespace, "actor")).or_else(|| block.attribute((namespace, "role")));
            is_true(block.attribute((namespace, "mustUnderstand")))
                && role.is_none_or(|role| role.is_empty() || role.ends_with("/next") || role.ends_with("Receiver"))
        });
        mandatory.map(|block| block.tag_name().name())
    }
}

fn part<'d, 'a>(envelope: Node<'d, 'a>, name: &str) -> Option<Node<'d, 'a>> {
    let name = (envelope.tag_name().namespace()?, name);
    envelope.children().find(|child| child.has_tag_name(name))
}

fn version_of(root: Node<'_, '_>) -> Result<Version, Fault> {
    let name = root.tag_name();
    if name.name() != "Envelope" {
        return Err(Fault::client(format!("the root element is `{:.100}`, not a SOAP Envelope", name.name())));
    }
    let namespace = name.namespace().unwrap_or_default();
    let Some(version) = [Version::V11, Version::V12].into_iter().find(|known| known.namespace() == namespace) else {
        let reason = format!("the Envelope's namespace, \"{namespace:.200}\", is neither SOAP 1.1's nor SOAP 1.2's");
        return Err(Fault::new(FaultCode::version_mismatch(), reason));
    };
    part(root, "Body").map(|_| version).ok_or_else(|| Fault::client("the Envelope has no Body"))
}

pub fn is_envelope(message: &Message) -> bool {
    Source::of(message).is_ok_and(|source| source.envelope().is_ok())
}
