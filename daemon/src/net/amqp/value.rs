//! AMQP's typed values as JSON and as text.
//!
//! The library decodes only values that hold no others. Lists, maps and arrays are walked here, within limits.

use base64::prelude::{BASE64_STANDARD, Engine};
use fe2o3_amqp::types::primitives::Value;
use percent_encoding::{AsciiSet, CONTROLS, PercentEncode, utf8_percent_encode};
use serde_json::{Map, Value as Json, json};

use crate::model::MAX_VALUES;

const MAX_DEPTH: usize = 64;
pub const MALFORMED: &str = "is not valid AMQP";

/// A value that is yet to be decoded (AMQP 1.0, part 1, section 1.2).
#[derive(Clone, Copy)]
pub struct Encoded<'a> {
    /// Its high half says how the length is given.
    code: u8,
    length: &'a [u8],
    pub content: &'a [u8],
}

impl<'a> Encoded<'a> {
    /// Takes the first value off `bytes`, without its descriptors.
    pub fn next(bytes: &mut &'a [u8]) -> Option<Self> {
        Self::of_kind(format_code(bytes)?, bytes)
    }

    /// Takes off the descriptor that `bytes` start with.
    pub fn descriptor(bytes: &mut &'a [u8]) -> Option<Self> {
        let [0, code] = *bytes.split_off(..2)? else { return None };
        Self::of_kind(code, bytes)
    }

    fn of_kind(code: u8, bytes: &mut &'a [u8]) -> Option<Self> {
        let (length, size) = match usize::from(code >> 4) {
            0..=3 => return None,
            kind @ 4..=9 => (&[][..], [0, 1, 2, 4, 8, 16][kind - 4]),
            _ => number(code, bytes)?,
        };
        Some(Self { code, length, content: bytes.split_off(..size)? })
    }

    pub fn is_null(self) -> bool {
        self.code == 0x40
    }

    pub fn is_string(self) -> bool {
        matches!(self.code, 0xa1 | 0xb1)
    }

    pub fn is_binary(self) -> bool {
        matches!(self.code, 0xa0 | 0xb0)
    }

    fn is_map(self) -> bool {
        matches!(self.code, 0xc1 | 0xd1)
    }

    fn holds_others(self) -> bool {
        self.code >= 0xc0 || self.code == 0x45
    }

    /// Those of a list or an array, or a map's keys and values in turn.
    fn elements(self) -> Option<impl Iterator<Item = Result<Self, String>>> {
        let mut inside = self.content;
        let count = if self.code == 0x45 { 0 } else { number(self.code, &mut inside)?.1 };
        // An array has one format code for all its elements, which may then take no bytes at all.
        let shared = if self.code >= 0xe0 && count > 0 { Some(format_code(&mut inside)?) } else { None };
        let mut next = move || Self::of_kind(shared.or_else(|| format_code(&mut inside))?, &mut inside);
        Some((0..count).map(move |_| next().ok_or_else(|| MALFORMED.into())))
    }

    /// Whether it is a list of simple values, each as long as it says. The library trusts a length before it reads.
    pub fn is_flat_list(self) -> bool {
        let elements = Some(self).filter(|list| matches!(list.code, 0x45 | 0xc0 | 0xd0)).and_then(Self::elements);
        elements.is_some_and(|mut all| all.all(|element| element.is_ok_and(|element| !element.holds_others())))
    }

    /// A map's keys, as text, and its values.
    pub fn entries(self) -> Result<impl Iterator<Item = Result<(String, Self), String>>, String> {
        let mut halves = Some(self).filter(|map| map.is_map()).and_then(Self::elements).ok_or(MALFORMED)?;
        Ok(std::iter::from_fn(move || {
            Some(halves.next()?.and_then(|key| Ok((key.to_text()?, halves.next().ok_or(MALFORMED)??))))
        }))
    }

    pub fn to_text(self) -> Result<String, String> {
        Ok(match self.simple()? {
            Json::String(text) => text,
            other => other.to_string(),
        })
    }

    fn simple(self) -> Result<Json, String> {
        if self.holds_others() {
            return Err("has a list or a map as a key or a property".into());
        }
        if self.is_string() {
            return Ok(str::from_utf8(self.content).or(Err(MALFORMED))?.into());
        }
        Ok(simple_json(serde_amqp::from_slice(&self.to_bytes()).or(Err(MALFORMED))?))
    }

    pub fn to_bytes(self) -> Vec<u8> {
        [&[self.code], self.length, self.content].concat()
    }
}

/// Passes over any descriptors.
fn format_code(bytes: &mut &[u8]) -> Option<u8> {
    while bytes.first() == Some(&0) {
        Encoded::descriptor(bytes)?;
    }
    bytes.split_off_first().copied()
}

/// A length or a count, as it was written and as a number.
fn number<'a>(code: u8, bytes: &mut &'a [u8]) -> Option<(&'a [u8], usize)> {
    let digits = bytes.split_off(..if (code >> 4).is_multiple_of(2) { 1 } else { 4 })?;
    Some((digits, digits.iter().fold(0, |number, digit| number << 8 | usize::from(*digit))))
}

/// Turns the values of one message into JSON, and counts them.
#[derive(Default)]
pub struct Converter {
    values: usize,
}

impl Converter {
    pub fn json(&mut self, value: Encoded<'_>) -> Result<Json, String> {
        self.at_depth(value, 0)
    }

    fn at_depth(&mut self, value: Encoded<'_>, depth: usize) -> Result<Json, String> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(format!("has over {MAX_VALUES} values"));
        }
        if !value.holds_others() {
            return value.simple();
        }
        if depth == MAX_DEPTH {
            return Err(format!("is nested over {MAX_DEPTH} deep"));
        }
        if !value.is_map() {
            return value.elements().ok_or(MALFORMED)?.map(|element| self.at_depth(element?, depth + 1)).collect();
        }
        let mut fields = Map::new();
        for entry in value.entries()? {
            let (name, value) = entry?;
            fields.insert(name, self.at_depth(value, depth + 1)?);
        }
        Ok(fields.into())
    }
}

fn simple_json(value: Value) -> Json {
    match value {
        Value::Null | Value::Described(_) | Value::List(_) | Value::Array(_) | Value::Map(_) => Json::Null,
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
