//! Hiding credentials and secret fields in what is shown. Everything else is left exactly as it is.

mod echoes;
mod edit;
mod spots;

#[cfg(test)]
mod tests;

use std::ops::Range;

use bytes::Bytes;
pub use echoes::Sent;
use encoding_rs::{Encoding, UTF_8};
use http::header::{CONTENT_ENCODING, CONTENT_LOCATION, CONTENT_TYPE, LOCATION, REFERER};
use http::{HeaderMap, HeaderName, HeaderValue};
use spots::{Finder, Spot};

use crate::config::Config;
use crate::model::coding::encoding_of;
use crate::model::secret::is_secret_field;
use crate::model::{Message, Reply, Request, Target, is_credential};

const HIDDEN: &str = "***";

#[derive(Clone, Copy)]
pub struct Mask<'a> {
    /// The names to hide, beside the usual names for secrets.
    names: &'a [String],
    /// The ordering key is made from something that is hidden.
    hides_key: bool,
}

/// A body as it is searched: decompressed, and in UTF-8 if it is text.
struct Readable {
    bytes: Bytes,
    /// What it has been converted from.
    encoding: &'static Encoding,
}

impl Readable {
    fn new(bytes: Bytes, charset: Option<&str>) -> Self {
        match encoding_of(&bytes, charset).filter(|encoding| *encoding != UTF_8) {
            Some(encoding) => Self { bytes: encoding.decode(&bytes).0.into_owned().into(), encoding },
            None => Self { bytes, encoding: UTF_8 },
        }
    }

    /// `bytes` are the message's body, decompressed. The parts of a multipart body have charsets of their own.
    fn of(message: &Message, bytes: Bytes) -> Self {
        Self::new(bytes, if message.type_parameter("boundary").is_some() { Some("utf-8") } else { message.charset() })
    }
}

impl<'a> Mask<'a> {
    /// An item whose target has left the configuration may have any service's secrets.
    pub fn of(config: &'a Config, target: &Target) -> Self {
        match config.plans.get(target) {
            Some(plan) => Self { names: &plan.redact, hides_key: plan.hides_key },
            None => Self { names: &config.all_redacted, hides_key: false },
        }
    }

    pub fn key(self, key: &str) -> String {
        if self.hides_key { HIDDEN } else { key }.to_owned()
    }

    pub fn request(self, request: &Request) -> Request {
        let mut shown = Request { message: self.message(&request.message), ..request.clone() };
        shown.query = request.query.as_deref().map(|query| self.query(query));
        for (_, value) in shown.params.iter_mut().filter(|(name, _)| is_secret_field(name, self.names)) {
            let decoded = percent_encoding::percent_decode_str(&shown.path).decode_utf8_lossy();
            shown.path = decoded.replace(&std::mem::replace(value, HIDDEN.into()), HIDDEN);
        }
        shown
    }

    /// `echoes` say where to read the credentials that it repeats. They go last, so they cannot spoil a field's name.
    pub fn result(self, reply: &Reply, echoes: &[Range<usize>]) -> Message {
        let shown = self.message(&reply.message);
        if echoes.is_empty() {
            return shown;
        }
        let text = echoes::searchable(&reply.message);
        let secrets = echoes.iter().filter_map(|echo| text.get(echo.clone()));
        let body = echoes::without(&String::from_utf8_lossy(&shown.body), secrets);
        Message::new(shown.headers, body)
    }

    /// Its body is also decompressed, so that it can be read.
    pub fn message(self, message: &Message) -> Message {
        let mut headers = self.headers(&message.headers);
        let Ok(decoded) = message.decoded_bytes() else {
            return Message::new(headers, if self.names.is_empty() { message.body.clone() } else { HIDDEN.into() });
        };
        if message.is_compressed() {
            headers.remove(CONTENT_ENCODING);
        }
        let readable = Readable::of(message, decoded.clone());
        let spots = self.finder().in_body(&readable.bytes, message.type_parameter("boundary"));
        if spots.is_empty() && self.names.is_empty() {
            return Message::new(headers, decoded);
        }
        if readable.bytes != decoded {
            headers.remove(CONTENT_ENCODING);
            let relabelled = message.content_type().map(|mime| format!("{}; charset=utf-8", mime.essence_str()));
            if let Some(Ok(label)) = relabelled.map(|label| label.parse()) {
                headers.insert(CONTENT_TYPE, label);
            }
        }
        Message::new(headers, hidden(&readable.bytes, &spots))
    }

    fn headers(self, headers: &HeaderMap) -> HeaderMap {
        let shown = |name: &HeaderName, value: &HeaderValue| {
            let name_in_body = name.as_str().strip_prefix("x-").unwrap_or(name.as_str());
            if value.is_sensitive()
                || is_credential(name)
                || [name.as_str(), name_in_body].iter().any(|name| is_secret_field(name, self.names))
            {
                return HeaderValue::from_static(HIDDEN);
            }
            let url = value.to_str().ok().filter(|_| [LOCATION, CONTENT_LOCATION, REFERER].contains(name));
            url.and_then(|url| self.url(url).parse().ok()).unwrap_or_else(|| value.clone())
        };
        headers.iter().map(|(name, value)| (name.clone(), shown(name, value))).collect()
    }

    /// JSON, XML, a form or prose, even if it is cut short.
    pub fn text(self, text: &str) -> String {
        String::from_utf8_lossy(&hidden(text.as_bytes(), &self.finder().in_text(text))).into_owned()
    }

    pub fn url(self, url: &str) -> String {
        url.split_once(['?', '#'])
            .map_or(url.to_owned(), |(path, query)| url[..=path.len()].to_owned() + &self.query(query))
    }

    fn query(self, query: &str) -> String {
        String::from_utf8_lossy(&hidden(query.as_bytes(), &self.finder().in_form(query))).into_owned()
    }

    fn finder(self) -> Finder<'a> {
        Finder::new(self.names)
    }
}

fn hidden(bytes: &[u8], spots: &[Spot]) -> Vec<u8> {
    replaced(bytes, spots.iter().map(|spot| (spot.range.clone(), spot.mask.as_bytes())))
}

/// The ranges are in order, and do not overlap.
fn replaced<'a>(bytes: &[u8], changes: impl Iterator<Item = (Range<usize>, &'a [u8])>) -> Vec<u8> {
    let (mut changed, mut at) = (Vec::with_capacity(bytes.len()), 0);
    for (range, with) in changes {
        changed.extend(&bytes[at..range.start]);
        changed.extend(with);
        at = range.end;
    }
    changed.extend(&bytes[at..]);
    changed
}
