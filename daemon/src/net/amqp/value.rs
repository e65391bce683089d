//! AMQP's typed values as JSON and as text.

use base64::prelude::{BASE64_STANDARD, Engine};
use fe2o3_amqp::types::primitives::Value;
use percent_encoding::{AsciiSet, CONTROLS, PercentEncode, utf8_percent_encode};
use serde::de::{Deserialize, Deserializer, Visitor};
use serde_json::{Value as Json, json};

const MAX_DEPTH: usize = 64;

/// A value that is yet to be decoded. The library's own `LazyValue` fails on a message of more than one frame.
pub struct Encoded(pub Vec<u8>);

impl<'de> Deserialize<'de> for Encoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Whole;

        impl Visitor<'_> for Whole {
            type Value = Encoded;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("an AMQP value")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Encoded, E> {
                Ok(Encoded(bytes.to_vec()))
            }
        }

        // Asked by this name, the library gives the next value's bytes.
        deserializer.deserialize_newtype_struct("__LAZY_VALUE", Whole)
    }
}

/// The library recurses with no limit, so a value's nesting is measured before it is decoded.
pub fn decode(encoded: &[u8]) -> Result<Value, String> {
    let mut rest = encoded;
    constructor(&mut rest, MAX_DEPTH)
        .and_then(|code| skip(code, &mut rest, MAX_DEPTH))
        .ok_or_else(|| format!("the body is malformed, or nested over {MAX_DEPTH} deep"))?;
    serde_amqp::from_slice(encoded).map_err(|cause| format!("the body is malformed: {cause}"))
}

/// Gives a value's format code, having passed over any descriptors. Each of those counts as a level.
fn constructor(bytes: &mut &[u8], depth: usize) -> Option<u8> {
    match *bytes.split_off_first()? {
        0 => {
            let depth = depth.checked_sub(1)?;
            skip(constructor(bytes, depth)?, bytes, depth)?;
            constructor(bytes, depth)
        }
        code => Some(code),
    }
}

/// The high half of a format code says how the value's length is given (AMQP 1.0, part 1, section 1.2).
fn skip(code: u8, bytes: &mut &[u8], depth: usize) -> Option<()> {
    let kind = code >> 4;
    let number = |bytes: &mut &[u8]| {
        let digits = bytes.split_off(..if kind.is_multiple_of(2) { 1 } else { 4 })?;
        Some(digits.iter().fold(0, |number, digit| number << 8 | usize::from(*digit)))
    };
    let length = match kind {
        0..=3 => return None,
        4..=9 => [0, 1, 2, 4, 8, 16][usize::from(kind - 4)],
        _ => number(bytes)?,
    };
    let inside = &mut bytes.split_off(..length)?;
    if kind >= 0xc {
        let (count, depth) = (number(inside)?, depth.checked_sub(1)?);
        // An array has one constructor for all its elements, which may then take no bytes at all.
        let shared = if kind >= 0xe && count > 0 { Some(constructor(inside, depth)?) } else { None };
        for _ in 0..count.min(length) {
            skip(shared.or_else(|| constructor(inside, depth))?, inside, depth)?;
        }
    }
    Some(())
}

pub fn to_json(value: Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Described(described) => to_json(described.value),
        Value::Bool(value) => value.into(),
        Value::Ubyte(number) => number.into(),
        Value::Ushort(number) => number.into(),
        Value::Uint(number) => number.into(),
        Value::Ulong(number) => number.into(),
        Value::Byte(number) => number.into(),
        Value::Short(number) => number.into(),
        Value::Int(number) => number.into(),
        Value::Long(number) => number.into(),
        Value::Float(number) => number.0.into(),
        Value::Double(number) => number.0.into(),
        Value::Decimal32(bits) => BASE64_STANDARD.encode(bits.into_inner()).into(),
        Value::Decimal64(bits) => BASE64_STANDARD.encode(bits.into_inner()).into(),
        Value::Decimal128(bits) => BASE64_STANDARD.encode(bits.into_inner()).into(),
        Value::Binary(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Value::Char(character) => character.to_string().into(),
        Value::Timestamp(at) => json!(crate::model::time(at.milliseconds())),
        Value::Uuid(uuid) => uuid_text(uuid.as_ref()).into(),
        Value::String(text) => text.into(),
        Value::Symbol(text) => text.0.into(),
        Value::List(values) => values.into_iter().map(to_json).collect(),
        Value::Array(values) => values.0.into_iter().map(to_json).collect(),
        Value::Map(entries) => entries.into_iter().map(|(key, value)| (to_text(key), to_json(value))).collect(),
    }
}

pub fn to_text(value: Value) -> String {
    match to_json(value) {
        Json::String(text) => text,
        other => other.to_string(),
    }
}

pub fn uuid_text(bytes: &[u8; 16]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group])).join("-")
}

/// For text that holds a control character, which a header cannot.
pub fn escaped(text: &str) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    utf8_percent_encode(text, ESCAPED)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(bytes: &[u8]) -> Result<Json, String> {
        decode(bytes).map(to_json)
    }

    fn nested_lists(depth: u32) -> Vec<u8> {
        let head = |inside: u32| [[0xd0].as_slice(), &(inside * 9 + 5).to_be_bytes(), &1u32.to_be_bytes()].concat();
        (0..depth).rev().flat_map(head).chain([0x40]).collect()
    }

    #[test]
    fn nesting_past_the_limit_is_refused_without_being_decoded() {
        assert!(decoded(&nested_lists(64)).is_ok());
        for depth in [65, 200_000] {
            assert!(decoded(&nested_lists(depth)).unwrap_err().contains("nested"));
        }
    }

    #[test]
    fn a_value_is_taken_whole_from_one_frame_or_from_several() {
        let bytes = nested_lists(3);
        assert_eq!(serde_amqp::from_slice::<Encoded>(&bytes).unwrap().0, bytes);
        assert_eq!(serde_amqp::from_reader::<Encoded>(&bytes[..]).unwrap().0, bytes);
    }

    #[test]
    fn a_map_is_json() {
        let list = Value::List(vec![Value::Null, Value::Array(vec![Value::Int(1), Value::Int(300)].into())]);
        let entries = [(Value::from("a"), list), (Value::Long(7), Value::Timestamp(1000.into()))];
        let bytes = serde_amqp::to_vec(&Value::Map(entries.into_iter().collect())).unwrap();
        assert_eq!(decoded(&bytes), Ok(json!({ "a": [null, [1, 300]], "7": "1970-01-01T00:00:01Z" })));
    }
}
