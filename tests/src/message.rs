//! Calls and replies, whole and in memory.

use std::ops::Deref;
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

#[derive(Clone, Debug, Default)]
pub struct Content {
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Content {
    /// The first header of that name, or nothing if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| std::str::from_utf8(value.as_bytes()).unwrap())
    }

    pub fn has(&self, name: &str) -> bool {
        self.headers.contains_key(name)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let Ok(value) = serde_json::from_slice(&self.body) else { panic!("not JSON: {self:?}") };
        value
    }

    pub(crate) fn add_header(&mut self, name: &str, value: &[u8]) {
        self.headers.append(HeaderName::try_from(name).unwrap(), HeaderValue::from_bytes(value).unwrap());
    }

    pub(crate) fn set_body(&mut self, content_type: &str, body: &[u8]) {
        self.headers.insert("content-type", content_type.parse().unwrap());
        self.body = Bytes::copy_from_slice(body);
    }
}

/// A request as a backend got it.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    /// With the query.
    pub path: String,
    pub content: Content,
    pub at: Instant,
}

impl Deref for Call {
    type Target = Content;
    fn deref(&self) -> &Content {
        &self.content
    }
}

/// A reply that a client got, or that a backend is to give.
#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub content: Content,
}

impl Deref for Reply {
    type Target = Content;
    fn deref(&self) -> &Content {
        &self.content
    }
}

impl Reply {
    pub fn new(status: u16) -> Self {
        Self { status, content: Content::default() }
    }

    pub fn with_header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.content.add_header(name, value.as_ref());
        self
    }

    pub fn with_body(mut self, content_type: &str, body: impl AsRef<[u8]>) -> Self {
        self.content.set_body(content_type, body.as_ref());
        self
    }

    pub fn with_json(self, value: Value) -> Self {
        self.with_body("application/json", value.to_string())
    }

    /// Asserts that this is a receipt, and gives the item's ID.
    #[track_caller]
    pub fn receipt(&self) -> String {
        assert!(self.status == 202 && self.has("raincheck-item"), "not a receipt: {self:?}");
        self.header("raincheck-item").to_owned()
    }

    /// Asserts that this is one of the daemon's own errors, and gives its text.
    #[track_caller]
    pub fn problem(&self, status: u16) -> String {
        assert_eq!((self.status, self.header("content-type")), (status, "application/problem+json"), "{self:?}");
        assert_eq!(self.json()["status"], status);
        self.text()
    }
}
