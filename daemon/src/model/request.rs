//! A request and a reply, whatever protocol carried them.

use std::collections::BTreeMap;

use http::{Method, StatusCode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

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

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub status: StatusCode,
    pub message: Message,
}

impl Reply {
    pub fn new(status: StatusCode, message: Message) -> Self {
        Self { status, message }
    }

    /// Whether only the start of its body is in memory.
    pub fn is_cut(&self) -> bool {
        !self.message.body.is_whole()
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
        self.is_cut() && !self.message.body.is_streaming()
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
        if self.is_cut() {
            Err(Unreadable("is over max_body, so only its start was read".into()))
        } else {
            Ok(&self.message)
        }
    }
}

impl Serialize for Reply {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.status.as_u16(), &self.message, self.is_cut()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Reply {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (status, mut message, is_cut) = <(u16, Message, bool)>::deserialize(deserializer)?;
        if is_cut {
            message.body.cut_off();
        }
        Ok(Self::new(StatusCode::from_u16(status).map_err(serde::de::Error::custom)?, message))
    }
}
