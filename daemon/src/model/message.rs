//! Headers and a body, and the two ways of reading the body: as text and as data.

use std::borrow::Cow;
use std::io::Read;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use mime::Mime;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::json::Flat;
use super::parsed::{Data, Parsed, check_count};
use super::{soap, xml};

/// The most that a compressed body may grow to when something reads it.
pub const MAX_DECODED: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the body {0}")]
pub struct Unreadable(pub String);

/// The body is never changed: reading it fills a cache beside it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Message {
    #[serde(with = "headers_as_pairs")]
    pub headers: HeaderMap,
    pub body: Bytes,
    #[serde(skip)]
    data: OnceLock<Arc<Result<Option<Parsed>, Unreadable>>>,
}

impl Message {
    pub fn new(headers: HeaderMap, body: Bytes) -> Self {
        Self { headers, body, data: OnceLock::new() }
    }

    pub fn typed(content_type: &'static str, body: impl Into<Bytes>) -> Self {
        let mut headers = HeaderMap::with_capacity(4);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self::new(headers, body.into())
    }

    pub fn json(value: &Value) -> Self {
        Self::typed("application/json", value.to_string())
    }

    pub fn header(&self, name: impl http::header::AsHeaderName) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    pub fn content_type(&self) -> Option<Mime> {
        self.header(CONTENT_TYPE)?.parse().ok()
    }

    /// A parameter of the content type. [`Mime`] refuses the whole type over what SOAP stacks put in other
    /// parameters, such as an action with no quotes, or quotes inside quotes.
    pub fn type_parameter(&self, name: &str) -> Option<&str> {
        let (mut quoted, mut escaped) = (false, false);
        let pieces = self.header(CONTENT_TYPE)?.split(|c| {
            quoted ^= c == '"' && !escaped;
            escaped = c == '\\' && !escaped;
            c == ';' && !quoted
        });
        let mut pairs = pieces.filter_map(|piece| piece.split_once('='));
        let (_, value) = pairs.find(|(given, _)| given.trim().eq_ignore_ascii_case(name))?;
        Some(value.trim().trim_matches('"')).filter(|value| !value.is_empty())
    }

    /// The body with its content encoding undone.
    pub fn decoded(&self) -> Result<Cow<'_, [u8]>, Unreadable> {
        let coding = self.header(CONTENT_ENCODING).unwrap_or_default().trim().to_ascii_lowercase();
        let reader: Box<dyn Read> = match coding.as_str() {
            _ if self.body.is_empty() => return Ok(Cow::Borrowed(&[])),
            "" | "identity" => return Ok(Cow::Borrowed(&self.body)),
            "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(&self.body[..])),
            "deflate" => Box::new(ZlibDecoder::new(&self.body[..])),
            _ => return Err(Unreadable(format!("has the encoding {coding:?}; only gzip and deflate can be read"))),
        };
        let mut bytes = Vec::new();
        match reader.take(MAX_DECODED + 1).read_to_end(&mut bytes) {
            Ok(size) if size as u64 <= MAX_DECODED => Ok(Cow::Owned(bytes)),
            Ok(_) => Err(Unreadable(format!("is over {} MiB once decompressed", MAX_DECODED >> 20))),
            Err(cause) => Err(Unreadable(format!("is not valid {coding}: {cause}"))),
        }
    }

    /// The body with its content encoding and charset undone.
    pub fn text(&self) -> Result<Cow<'_, str>, Unreadable> {
        let charset = self.type_parameter("charset");
        match self.decoded()? {
            Cow::Borrowed(bytes) => Self::decode(bytes, charset),
            Cow::Owned(bytes) => Self::decode(&bytes, charset).map(|text| Cow::Owned(text.into_owned())),
        }
    }

    /// A byte order mark outranks `charset`, which outranks an XML declaration; with none of them it is UTF-8.
    pub fn decode<'a>(bytes: &'a [u8], charset: Option<&str>) -> Result<Cow<'a, str>, Unreadable> {
        let declared = charset.map(Cow::Borrowed).or_else(|| xml::declared_encoding(bytes).map(Cow::Owned));
        let encoding = declared.map_or(Ok(UTF_8), |label| {
            Encoding::for_label_no_replacement(label.as_bytes())
                .ok_or_else(|| Unreadable(format!("has the unknown charset {label:?}")))
        })?;
        match encoding.decode(bytes) {
            (text, _, false) => Ok(text),
            (_, used, true) => Err(Unreadable(format!("is not valid {}", used.name()))),
        }
    }

    /// The body parsed as JSON, a form, XML or SOAP. `None` if it is empty or is none of them.
    pub fn data(&self) -> Result<Option<&Value>, Unreadable> {
        Ok(self.parsed()?.map(Parsed::as_tree))
    }

    /// The same as [`Self::data`], and much cheaper where little of it is read.
    pub fn data_as_parsed(&self) -> Result<Option<Data<'_>>, Unreadable> {
        Ok(self.parsed()?.map(Parsed::as_parsed))
    }

    /// Gives `data` its value, for a protocol that knows more than the body says, such as the fields' types.
    pub fn set_data(&mut self, data: Value) {
        self.data = OnceLock::from(Arc::new(Ok(Some(Parsed::tree(data)))));
    }

    fn parsed(&self) -> Result<Option<&Parsed>, Unreadable> {
        self.data.get_or_init(|| Arc::new(self.parse())).as_ref().as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    fn parse(&self) -> Result<Option<Parsed>, Unreadable> {
        let xml = |text: &str| soap::data(text).map(Parsed::tree);
        if soap::is_multipart(self) {
            return Ok(xml(&soap::Source::of(self)?.text).ok());
        }
        let text = self.text()?;
        let content_type = self.content_type();
        let is = |kind: &str| content_type.iter().any(|t| t.subtype() == kind || t.suffix().is_some_and(|s| s == kind));
        let few_enough = || check_count(&text, b",[{", Some(b'"'));
        let json =
            || Flat::parse(&text).map(Parsed::json).map_err(|cause| Unreadable(format!("is not valid JSON: {cause}")));
        Ok(match text.trim_start().chars().next() {
            None => None,
            _ if is("json") => Some(few_enough().and_then(|()| json())?),
            _ if is("xml") => Some(xml(&text)?),
            // curl labels whatever it posts as a form, and brokers' messages often have no label.
            Some('{' | '[') => few_enough().map(|()| json().ok())?,
            Some('<') if !is("html") => xml(&text).ok(),
            _ if is("x-www-form-urlencoded") => {
                check_count(&text, b"&", None)?;
                Some(Parsed::tree(Self::form(&text).into()))
            }
            _ => None,
        })
    }

    /// A form or a query. A name that repeats gets a list.
    pub fn form(text: &str) -> Map<String, Value> {
        let mut fields = Map::new();
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            xml::add_field(&mut fields, &name, value.into());
        }
        fields
    }
}

/// Stores headers as a list of names and bytes.
pub mod headers_as_pairs {
    use bytes::Bytes;
    use http::{HeaderMap, HeaderName, HeaderValue};
    use serde::de::Error;
    use serde::ser::SerializeSeq;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    struct Raw<'a>(&'a [u8]);

    impl Serialize for Raw<'_> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_bytes(self.0)
        }
    }

    pub fn serialize<S: Serializer>(headers: &HeaderMap, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(headers.len()))?;
        for (name, value) in headers {
            list.serialize_element(&(name.as_str(), Raw(value.as_bytes()), value.is_sensitive()))?;
        }
        list.end()
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HeaderMap, D::Error> {
        let pairs = Vec::<(&str, Bytes, bool)>::deserialize(deserializer)?;
        let mut headers = HeaderMap::with_capacity(pairs.len());
        for (name, value, sensitive) in pairs {
            let mut value = HeaderValue::from_maybe_shared(value).map_err(D::Error::custom)?;
            value.set_sensitive(sensitive);
            headers.append(HeaderName::try_from(name).map_err(D::Error::custom)?, value);
        }
        Ok(headers)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    fn gzipped(bytes: &[u8]) -> Message {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        let mut message = Message::typed("application/json", encoder.finish().unwrap());
        message.headers.insert(CONTENT_ENCODING, HeaderValue::from_static("GZIP"));
        message
    }

    #[test]
    fn the_same_data_however_it_was_sent() {
        let utf16: Vec<u8> = "\u{feff}{\"a\":\"é\"}".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for message in [
            Message::typed("Application/JSON", "\u{feff}{\"a\":\r\n\"é\"}"),
            Message::typed("application/vnd.x+json; charset=\"ISO-8859-1\"", &b"{\"a\":\"\xe9\"}"[..]),
            Message::typed("application/json", utf16),
            Message::typed("application/x-www-form-urlencoded", "{\"a\":\"é\"}"),
            Message::typed("application/x-www-form-urlencoded", "a=%C3%A9"),
            Message::typed("text/xml", &b"<?xml version='1.0' encoding='latin1'?><r><a>\xe9</a></r>"[..]),
            gzipped("{\"a\":\"é\"}".as_bytes()),
        ] {
            assert_eq!(message.data(), Ok(Some(&json!({"a": "é"}))), "{message:?}");
        }
    }

    #[test]
    fn what_cannot_be_read_says_why() {
        for (message, cause) in [
            (Message::typed("application/json", "{"), "not valid JSON"),
            (Message::typed("text/plain; charset=klingon", "x"), "klingon"),
            (Message::typed("text/plain", &b"\xff"[..]), "not valid UTF-8"),
            (gzipped(&vec![b' '; MAX_DECODED as usize + 1]), "once decompressed"),
        ] {
            assert!(message.data().unwrap_err().0.contains(cause), "{cause}");
        }
    }
}
