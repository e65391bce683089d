//! Headers as they are stored: a list of names and values in order, each with whether it is sensitive.

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, DATE, SERVER, USER_AGENT, VIA};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::de::{Error, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::header::{FORWARDED_FOR, FORWARDED_HOST, FORWARDED_PROTO};

/// Nearly every item has these names, so each is stored as its position here. Add only to the end.
static NUMBERED: [HeaderName; 10] = [
    CONTENT_TYPE,
    FORWARDED_FOR,
    FORWARDED_HOST,
    FORWARDED_PROTO,
    VIA,
    ACCEPT,
    ACCEPT_ENCODING,
    USER_AGENT,
    DATE,
    SERVER,
];

struct Raw<'a>(&'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

pub fn serialize<S: Serializer>(headers: &HeaderMap, serializer: S) -> Result<S::Ok, S::Error> {
    // An export is for people and other programs too, so it has every name in full.
    let numbered = if serializer.is_human_readable() { &[] } else { &NUMBERED[..] };
    let mut list = serializer.serialize_seq(Some(headers.len()))?;
    for (name, value) in headers {
        let (is_sensitive, value) = (value.is_sensitive(), Raw(value.as_bytes()));
        match numbered.iter().position(|known| known == name) {
            Some(number) => list.serialize_element(&(number, value, is_sensitive))?,
            None => list.serialize_element(&(name.as_str(), value, is_sensitive))?,
        }
    }
    list.end()
}

struct StoredName(HeaderName);

impl<'de> Deserialize<'de> for StoredName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NameVisitor).map(Self)
    }
}

struct NameVisitor;

impl Visitor<'_> for NameVisitor {
    type Value = HeaderName;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a header's name or number")
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<HeaderName, E> {
        NUMBERED.get(number as usize).cloned().ok_or_else(|| E::custom(format!("no header has the number {number}")))
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<HeaderName, E> {
        name.try_into().map_err(E::custom)
    }
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HeaderMap, D::Error> {
    let pairs = Vec::<(StoredName, Bytes, bool)>::deserialize(deserializer)?;
    let mut headers = HeaderMap::with_capacity(pairs.len());
    for (StoredName(name), value, is_sensitive) in pairs {
        let mut value = HeaderValue::from_maybe_shared(value).map_err(D::Error::custom)?;
        value.set_sensitive(is_sensitive);
        headers.append(name, value);
    }
    Ok(headers)
}

#[test]
fn a_name_is_read_from_its_number_or_its_text() {
    let read = |stored: &[u8]| deserialize(&mut rmp_serde::Deserializer::from_read_ref(stored));
    let numbered = b"\x92\x93\x04\xc4\x01a\xc2\x93\xa1x\xc4\x01b\xc3";
    let headers = read(b"\x92\x93\xa3via\xc4\x01a\xc2\x93\xa1x\xc4\x01b\xc3").unwrap();
    assert!(headers[VIA] == "a" && headers["x"].is_sensitive());
    let mut stored = Vec::new();
    serialize(&headers, &mut rmp_serde::Serializer::new(&mut stored)).unwrap();
    assert_eq!((&stored[..], read(numbered).unwrap()), (&numbered[..], headers));
    assert!(read(b"\x91\x93\x7f\xc4\x01a\xc2").is_err());
}
