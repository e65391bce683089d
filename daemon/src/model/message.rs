//! Headers and a body, and reading that body as text.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use mime::Mime;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::coding::{Coding, Decoded, charset_named, decompress};
use super::parsed::Parsed;
use super::{Body, Spelling, Unreadable};
use crate::offload;

/// The body is never changed: reading it fills a cache beside it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Message {
    #[serde(with = "super::headers_as_pairs")]
    pub headers: HeaderMap,
    pub body: Body,
    #[serde(default)]
    pub spelling: Spelling,
    /// If it came from a broker: what its application properties had that headers cannot hold, such as their types.
    #[serde(default)]
    pub properties: Option<Arc<Bytes>>,
    #[serde(skip)]
    pub(super) data: OnceLock<Arc<Result<Option<Parsed>, Unreadable>>>,
}

impl Message {
    pub fn new(headers: HeaderMap, body: impl Into<Body>) -> Self {
        Self { headers, body: body.into(), spelling: Spelling::default(), properties: None, data: OnceLock::new() }
    }

    pub fn typed(content_type: &'static str, body: impl Into<Bytes>) -> Self {
        let mut headers = HeaderMap::with_capacity(4);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self::new(headers, Into::<Bytes>::into(body))
    }

    pub fn json(value: &Value) -> Self {
        Self::typed("application/json", value.to_string())
    }

    /// A copy to which so many more headers can be added cheaply.
    pub fn with_room_for_headers(&self, more: usize) -> Self {
        let mut headers = self.headers.clone();
        headers.reserve(more);
        let (spelling, properties) = (self.spelling.clone(), self.properties.clone());
        Self { spelling, properties, ..Self::new(headers, self.body.clone()) }
    }

    pub fn header(&self, name: impl http::header::AsHeaderName) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    pub fn content_type(&self) -> Option<Mime> {
        self.header(CONTENT_TYPE)?.parse().ok()
    }

    /// The content type without its parameters, in the letter case that it came in.
    pub fn media_type(&self) -> &str {
        str::from_utf8(self.media_type_bytes()).unwrap_or_default()
    }

    fn media_type_bytes(&self) -> &[u8] {
        let label = self.headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        label[..memchr::memchr2(b';', b',', label).unwrap_or(label.len())].trim_ascii()
    }

    /// Whether its media type ends so, as `application/problem+json` ends with `json`.
    pub fn is_labelled(&self, ending: &str) -> bool {
        let label = self.media_type_bytes();
        label.len().checked_sub(ending.len()).is_some_and(|at| label[at..].eq_ignore_ascii_case(ending.as_bytes()))
    }

    pub fn type_parameter(&self, name: &str) -> Option<&str> {
        parameter(self.header(CONTENT_TYPE)?, name).filter(|value| !value.is_empty())
    }

    /// Spring, kombu and some webhook senders give it as the content encoding.
    pub fn charset(&self) -> Option<&str> {
        let as_coding = || self.codings().split(',').map(str::trim).find(|label| charset_named(label).is_some());
        self.type_parameter("charset").or_else(as_coding)
    }

    pub fn codings(&self) -> &str {
        self.header(CONTENT_ENCODING).unwrap_or_default()
    }

    pub fn is_compressed(&self) -> bool {
        self.codings().split(',').any(|name| Coding::named(name) != Some(Coding::Identity))
    }

    /// About how many bytes a reader of its data has to get through. A compressed body may grow a thousandfold.
    pub fn weight(&self) -> usize {
        if self.headers.contains_key(CONTENT_ENCODING) && self.is_compressed() {
            self.body.len() * 1000
        } else {
            self.body.len()
        }
    }

    pub fn is_costly_to_read(&self) -> bool {
        self.weight() > offload::CHEAP_BYTES
    }

    /// Makes a content encoding that is no compression into what HTTP servers accept: a charset, or nothing.
    pub fn tidy_content_encoding(&mut self) {
        if self.is_compressed() {
            return;
        }
        let moved = self.charset().filter(|_| self.type_parameter("charset").is_none());
        let label = self.header(CONTENT_TYPE).unwrap_or("text/plain");
        if let Some(Ok(label)) = moved.map(|charset| format!("{label}; charset={charset}").parse()) {
            self.headers.insert(CONTENT_TYPE, label);
        }
        self.headers.remove(CONTENT_ENCODING);
    }

    /// The body with its content encoding undone.
    pub fn decoded(&self) -> Result<Cow<'_, [u8]>, Unreadable> {
        offload::compute(self.is_costly_to_read() && self.is_compressed(), || decompress(&self.body, self.codings()))
    }

    pub fn decoded_bytes(&self) -> Result<Bytes, Unreadable> {
        Ok(match self.decoded()? {
            Cow::Borrowed(_) => self.body.bytes().clone(),
            Cow::Owned(bytes) => bytes.into(),
        })
    }

    /// The body with its content encoding and charset undone.
    pub fn text(&self) -> Result<Cow<'_, str>, Unreadable> {
        self.damaged_text()?.whole()
    }

    /// The same as [`Self::text`], for a reader who can do without the bytes that are not text.
    pub fn damaged_text(&self) -> Result<Decoded<'_>, Unreadable> {
        Ok(match self.decoded()? {
            Cow::Borrowed(bytes) => Decoded::new(bytes, self.charset()),
            Cow::Owned(bytes) => Decoded::new(&bytes, self.charset()).into_owned(),
        })
    }
}

/// A parameter in a header such as `Content-Type`. [`Mime`] refuses the whole header over what SOAP stacks put in
/// other parameters, such as an action with no quotes, or quotes inside quotes.
pub(super) fn parameter<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    let (mut quoted, mut escaped) = (false, false);
    let pieces = header.split(|c| {
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        c == ';' && !quoted
    });
    let mut pairs = pieces.filter_map(|piece| piece.split_once('='));
    let (_, value) = pairs.find(|(given, _)| given.trim().eq_ignore_ascii_case(name))?;
    Some(value.trim().trim_matches('"'))
}
