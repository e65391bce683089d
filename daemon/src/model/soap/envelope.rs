//! Finding the envelope in a message, and making one.

use std::borrow::Cow;

use http::header::CONTENT_TYPE;
use roxmltree::{Document, Node};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::mtom::{self, Attachments};
use super::{Fault, FaultCode, Fields, Mismatch, read};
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
    attachments: Attachments,
}

impl<'a> Source<'a> {
    pub fn of(message: &'a Message) -> Result<Self, Unreadable> {
        if !mtom::is_multipart(message) {
            return Ok(Self { text: message.text()?, attachments: Attachments::new() });
        }
        let (root, attachments) = mtom::split(message)?;
        Ok(Self { text: Cow::Owned(root.text()?.into_owned()), attachments })
    }

    /// The error is the fault that the sender is owed.
    pub fn envelope(&self) -> Result<Envelope<'_>, Fault> {
        let document = xml::parse(&self.text).map_err(Fault::client)?;
        Ok(Envelope { version: version_of(document.root_element())?, document, attachments: &self.attachments })
    }
}

pub struct Envelope<'a> {
    pub version: Version,
    document: Document<'a>,
    attachments: &'a Attachments,
}

impl<'a> Envelope<'a> {
    /// The body's first element, which names the operation.
    pub fn payload(&self) -> Option<Node<'_, 'a>> {
        part(self.document.root_element(), "Body")?.first_element_child()
    }

    /// The payload's children, with the types that `fields` declares.
    pub fn typed(&self, fields: &Fields) -> Result<Value, Mismatch> {
        self.payload().map_or(Ok(Map::new().into()), |payload| read::table(fields, payload, self.attachments))
    }

    /// The first header block that is meant for this node and that it must not ignore.
    pub fn mandatory_header(&self) -> Option<&str> {
        let namespace = self.version.namespace();
        let mut blocks = part(self.document.root_element(), "Header")?.children();
        let mandatory = blocks.find(|block| {
            let role = block.attribute((namespace, "actor")).or_else(|| block.attribute((namespace, "role")));
            matches!(block.attribute((namespace, "mustUnderstand")).map(str::trim), Some("1" | "true"))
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

/// XML as data: the children of an envelope's payload, or of any other root element.
pub fn data(text: &str) -> Result<Value, Unreadable> {
    let document = xml::parse(text)?;
    let root = document.root_element();
    let Some(body) = version_of(root).ok().and_then(|_| part(root, "Body")) else { return Ok(xml::element_data(root)) };
    let fields = body.first_element_child().map(xml::element_data);
    Ok(fields.filter(|data| data.as_str().is_none_or(|text| !text.trim().is_empty())).unwrap_or(Map::new().into()))
}
