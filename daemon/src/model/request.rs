//! A request and a reply, whatever protocol carried them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use http::{HeaderName, Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::Message;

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
    /// The body was over the limit, and only its start is here.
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
}

/// Whether a backend might read the path as climbing out of where it was sent. Some decode `%2F`, take `\` for `/`,
/// or drop what follows a `;`, before they resolve the dots.
pub fn has_dot_segment(path: &str) -> bool {
    let decoded = std::borrow::Cow::from(percent_decode_str(path));
    let mut segments = decoded.split(|byte| matches!(byte, b'/' | b'\\'));
    segments.any(|segment| matches!(segment.split(|byte| *byte == b';').next(), Some(b"." | b"..")))
}

/// Whether a header's value lets its holder act as someone else.
pub fn is_credential(name: &HeaderName) -> bool {
    static MARKS: LazyLock<AhoCorasick> = LazyLock::new(|| {
        AhoCorasick::new(["authorization", "cookie", "api-key", "apikey", "token", "secret", "password", "-auth"])
            .expect("a few short words always compile")
    });
    MARKS.is_match(name.as_str()) && !name.as_str().ends_with("-authenticate")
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

#[cfg(test)]
mod tests {
    use super::has_dot_segment;

    #[test]
    fn dot_segments_are_found_however_they_are_written() {
        for path in ["/a/../b", "/a/.", "/%2e%2E/b", "/a%2F..%2Fb", "/a/..;x/b", "/a\\..\\b"] {
            assert!(has_dot_segment(path), "{path}");
        }
        for path in ["/a/.well-known", "/a/.../b", "/v1.2/a..b"] {
            assert!(!has_dot_segment(path), "{path}");
        }
    }
}
