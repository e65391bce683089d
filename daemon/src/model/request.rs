//! A request and a reply, whatever protocol carried them.

use std::collections::BTreeMap;

use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};

use super::coding::Decoded;
use super::{Data, Message, Unreadable};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: Method,
    /// As it was sent, still percent-encoded.
    pub path: String,
    pub query: Option<String>,
    /// The route's parameters, decoded.
    pub params: BTreeMap<String, String>,
    /// The SOAP operation.
    pub operation: Option<String>,
    pub message: Message,
    pub caller: Option<Caller>,
    /// Names the HTTP/1.1 connection that it came over, while its caller waits there.
    pub connection: Option<u64>,
}

impl Request {
    /// Sets the path and the query from `/path?query`.
    pub fn at(mut self, target: &str) -> Self {
        let (path, query) = target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        (self.path, self.query) = (path.to_owned(), query.map(str::to_owned));
        self
    }
}

/// Someone whose credentials the daemon has checked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub name: String,
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    #[serde(with = "status_as_number")]
    pub status: StatusCode,
    pub message: Message,
    /// Only the body's start is here. Unless the message has the rest as a stream, that is lost.
    pub cut: bool,
}

impl Reply {
    pub fn new(status: StatusCode, message: Message) -> Self {
        Self { status, message, cut: false }
    }

    /// One of the daemon's own errors, as RFC 9457 has them.
    pub fn problem(status: StatusCode, detail: &str) -> Self {
        let document =
            serde_json::json!({"title": status.canonical_reason(), "status": status.as_u16(), "detail": detail});
        Self::new(status, Message::typed("application/problem+json", document.to_string()))
    }

    pub fn empty(status: StatusCode) -> Self {
        Self::new(status, Message::default())
    }

    /// Whether the end of its body is gone for good.
    pub fn is_incomplete(&self) -> bool {
        self.cut && self.message.rest.is_none()
    }

    /// A backend may send anything under any label. A file, or an error page, simply has no data.
    pub fn data(&self) -> Result<Option<Data<'_>>, Unreadable> {
        let data = self.whole().and_then(Message::data_as_parsed);
        if data.is_err() && !(self.status.is_success() && self.message.looks_like_data()) { Ok(None) } else { data }
    }

    pub fn text(&self) -> Result<Decoded<'_>, Unreadable> {
        self.whole()?.damaged_text()
    }

    fn whole(&self) -> Result<&Message, Unreadable> {
        if self.cut {
            Err(Unreadable("is over max_body, so only its start was read".into()))
        } else {
            Ok(&self.message)
        }
    }
}

mod status_as_number {
    use http::StatusCode;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(status: &StatusCode, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u16(status.as_u16())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<StatusCode, D::Error> {
        StatusCode::from_u16(u16::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
