//! Headers that belong to one connection, and headers that hold credentials.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TE, TRAILER, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};

pub fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(*name, CONNECTION | CONTENT_LENGTH | EXPECT | HOST | TE | TRAILER | TRANSFER_ENCODING | UPGRADE)
        || name == "keep-alive"
        || name.as_str().starts_with("proxy-")
}

/// Leaves only the end-to-end headers: `Host`, framing and whatever `Connection` names go too.
pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(CONNECTION).iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
    let listed = listed.map(<[u8]>::trim_ascii).filter(|name| !name.eq_ignore_ascii_case(b"keep-alive"));
    for name in listed.filter_map(|name| HeaderName::from_bytes(name).ok()).collect::<Vec<_>>() {
        headers.remove(name);
    }
    // Removal moves the last name into the gap, so the names before it need no second look.
    let mut seen = 0;
    loop {
        let found = headers.keys().enumerate().skip(seen).find(|(_, name)| is_hop_by_hop(name));
        let Some((at, name)) = found.map(|(at, name)| (at, name.clone())) else { return };
        headers.remove(name);
        seen = at;
    }
}

/// A value that is masked wherever it is shown. `None` if the text holds a control character.
pub fn secret_header(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(text.as_bytes()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub fn basic_credentials(user: &[u8], password: &[u8]) -> HeaderValue {
    let encoded = BASE64_STANDARD.encode([user, password].join(&b':'));
    secret_header(&format!("Basic {encoded}")).expect("base64 is printable")
}

/// OAuth 2.0 form-encodes both parts first (RFC 6749, section 2.3.1).
pub fn client_credentials(id: &str, secret: &str) -> HeaderValue {
    let [id, secret] = [id, secret].map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
    basic_credentials(id.as_bytes(), secret.as_bytes())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HOPS: [&str; 7] = ["host", "te", "keep-alive", "proxy-authorization", "content-length", "upgrade", "x-hop"];

    proptest! {
        #[test]
        fn only_end_to_end_headers_are_left_in_any_order(
            names in Just([&HOPS[..], &["connection", "accept", "x-a", "x-a", "x-b"]].concat()).prop_shuffle(),
        ) {
            let value = HeaderValue::from_static("Keep-Alive , X-Hop");
            let mut headers = names.iter().map(|name| (HeaderName::from_static(name), value.clone())).collect();
            strip_hop_by_hop(&mut headers);
            let mut left: Vec<_> = headers.iter().map(|(name, _)| name.as_str()).collect();
            left.sort_unstable();
            assert_eq!(left, ["accept", "x-a", "x-a", "x-b"]);
        }
    }
}
