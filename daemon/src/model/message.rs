//! Headers and a body, and the two ways of reading the body: as text and as data.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use mime::Mime;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::coding::{Coding, Decoded, charset_named, decompress};
use super::form::Form;
use super::json::Flat;
use super::parsed::{Data, Parsed, check_count};
use super::{Body, Spelling, multipart, soap};
use crate::offload;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the body {0}")]
pub struct Unreadable(pub String);

/// The body is never changed: reading it fills a cache beside it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Message {
    #[serde(with = "headers_as_pairs")]
    pub headers: HeaderMap,
    pub body: Body,
    #[serde(default)]
    pub spelling: Spelling,
    /// If it came from a broker: what its application properties had that headers cannot hold, such as their types.
    #[serde(default)]
    pub properties: Option<Arc<Bytes>>,
    #[serde(skip)]
    data: OnceLock<Arc<Result<Option<Parsed>, Unreadable>>>,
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

    /// All of the body parsed as JSON, a form, XML or SOAP. `None` if it is empty or is none of them.
    pub fn data(&self) -> Result<Option<&Value>, Unreadable> {
        offload::compute(self.is_costly_to_read(), || self.parsed()?.map(Parsed::as_tree).transpose())
    }

    /// The same as [`Self::data`] for a reader of a part of it, who meets only that part's costs and flaws.
    pub fn data_as_parsed(&self) -> Result<Option<Data<'_>>, Unreadable> {
        Ok(self.parsed()?.map(Parsed::as_parsed))
    }

    /// Gives `data` its value, for a protocol that knows more than the body says, such as the fields' types.
    pub fn set_data(&mut self, data: Value) {
        self.data = OnceLock::from(Arc::new(Ok(Some(Parsed::tree(data, None)))));
    }

    /// A copy that has no `data`, if the body is not the JSON or XML that it seems to be.
    pub fn malformed(&self) -> Option<Self> {
        self.parsed().err().filter(|cause| cause.0.starts_with("is not valid"))?;
        Some(Self { data: OnceLock::from(Arc::new(Ok(None))), ..self.clone() })
    }

    /// Whether the body starts as data does. One that does not has no data, whatever its label says.
    pub fn looks_like_data(&self) -> bool {
        let Ok(bytes) = self.decoded() else { return true };
        let start = self.opening(&bytes).to_ascii_lowercase();
        match start.chars().next() {
            Some('<') => {
                !self.is_labelled("json") && !start.starts_with("<html") && !start.starts_with("<!doctype html")
            }
            Some('{' | '[') => !self.is_labelled("xml"),
            _ => self.is_labelled("urlencoded") || self.is_labelled("form-data") || soap::is_multipart(self),
        }
    }

    /// Its first characters after any white space. A long file need not be decoded to learn that it is not data.
    fn opening(&self, bytes: &[u8]) -> String {
        let bytes = bytes.trim_ascii_start();
        let text = Decoded::new(&bytes[..bytes.len().min(256)], self.charset()).text;
        text.trim_start_matches(|c| c <= ' ' || c == '\u{feff}').to_owned()
    }

    fn parsed(&self) -> Result<Option<&Parsed>, Unreadable> {
        let parse = || Arc::new(offload::compute(self.is_costly_to_read(), || self.parse()));
        self.data.get_or_init(parse).as_ref().as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    fn parse(&self) -> Result<Option<Parsed>, Unreadable> {
        let form = |form: Form| Some(Parsed::tree(form.fields, form.damage));
        if self.body.is_empty() {
            return Ok(None);
        } else if soap::is_multipart(self) {
            return Ok(soap::Source::of(self)?.data().ok());
        } else if self.is_labelled("form-data") {
            return Ok(form(Form::multipart(&multipart::parts(self)?, self.charset())));
        }
        let bytes = self.decoded()?;
        let text = || Decoded::new(&bytes, self.charset());
        let xml = || soap::Source::new(text()).data();
        let json = || {
            let Decoded { text, damage } = text();
            check_count(text.as_bytes(), b",[{", Some(b'"'))?;
            Ok(Flat::parse(text.into_owned()).map(|flat| Parsed::json(flat, damage)))
        };
        Ok(match self.opening(&bytes).chars().next() {
            None => None,
            _ if self.is_labelled("json") => Some(json()??),
            _ if self.is_labelled("xml") => Some(xml()?),
            // curl labels whatever it posts as a form, and brokers' messages often have no label.
            Some('{' | '[') => json()?.ok(),
            Some('<') if !self.is_labelled("html") => xml().ok(),
            _ if self.is_labelled("urlencoded") => {
                check_count(&bytes, b"&", None)?;
                let is_marked = encoding_rs::Encoding::for_bom(&bytes).is_some();
                form(match is_marked {
                    true => Form::urlencoded(text().text.trim_ascii_end().as_bytes(), None),
                    false => Form::urlencoded(bytes.trim_ascii_end(), self.charset()),
                })
            }
            _ => None,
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
    use crate::model::MAX_DECODED;

    fn coded(coding: &'static str, body: impl Into<Bytes>) -> Message {
        let mut message = Message::typed("application/json", body);
        message.headers.insert(CONTENT_ENCODING, HeaderValue::from_static(coding));
        message
    }

    fn gzipped(bytes: &[u8]) -> Message {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        coded("GZIP", encoder.finish().unwrap())
    }

    #[test]
    fn the_same_data_however_it_was_sent() {
        let utf16: Vec<u8> = "\u{feff}{\"a\":\"é\"}".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let plain = "{\"a\":\"é\"}".as_bytes();
        let mut raw_deflate = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
        raw_deflate.write_all(plain).unwrap();
        let one_stored_block = [&[0x90, 0, 0x10], plain, &[3]].concat();
        let part = b"--b\r\nContent-Disposition: form-data;\r\n name=\"a\"\r\n\r\n\xe9\r\n--b--\r\n";
        for message in [
            coded("deflate", raw_deflate.finish().unwrap()),
            coded("br", one_stored_block),
            coded("zstd", ruzstd::encoding::compress_to_vec(plain, ruzstd::encoding::CompressionLevel::Fastest)),
            coded("ISO-8859-1", &b"{\"a\":\"\xe9\"}"[..]),
            coded("binary", plain),
            Message::typed("multipart/form-data; charset=latin1; boundary=b", &part[..]),
            Message::typed("application/x-www-form-urlencoded; charset=windows-1252", "a=%E9"),
            Message::typed("application/x-www-form-urlencoded", "\u{feff}a=%C3%A9\r\n"),
            Message::typed("text/xml", "\n <?xml version='1.0'?><r><a>é</a></r>\0"),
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
            (Message::typed("application/json; charset=klingon", "\"é\""), "klingon"),
            (Message::typed("application/json", &b"\"\xff\""[..]), "not valid UTF-8"),
            (gzipped(&vec![b' '; MAX_DECODED as usize + 1]), "once decompressed"),
        ] {
            assert!(message.data().unwrap_err().0.contains(cause), "{cause}");
        }
    }
}
