//! What steps have set and saved, and its stored form.
//!
//! It is stored as MessagePack values. A number whose digits MessagePack would change is stored as its text, in a
//! binary value, which JSON has no other use for.

use std::fmt;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Number, Value};

pub type Clipboard = Map<String, Value>;

pub fn serialize<S: Serializer>(clipboard: &Clipboard, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(clipboard.iter().map(|(name, value)| (name, Stored(value))))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Clipboard, D::Error> {
    match Stored::deserialize(deserializer)? {
        Stored(Value::Object(clipboard)) => Ok(clipboard),
        _ => Err(D::Error::custom("a clipboard must be a map")),
    }
}

struct Stored<V>(V);

impl Serialize for Stored<&Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Number(number) => match number.as_i64().filter(|_| number.as_str() != "-0") {
                Some(whole) => serializer.serialize_i64(whole),
                None => serializer.serialize_bytes(number.as_str().as_bytes()),
            },
            Value::Array(elements) => serializer.collect_seq(elements.iter().map(Stored)),
            Value::Object(fields) => serialize(fields, serializer),
            plain => plain.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Stored<Value> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StoredVisitor).map(Self)
    }
}

/// [`Value`]'s own reader would take a field with one of its private names, which a caller can send, for a command.
struct StoredVisitor;

impl<'de> Visitor<'de> for StoredVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a stored JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_bytes<E: Error>(self, digits: &[u8]) -> Result<Value, E> {
        String::from_utf8_lossy(digits).parse::<Number>().map(Value::Number).map_err(E::custom)
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut stored: A) -> Result<Value, A::Error> {
        let mut elements = Vec::new();
        while let Some(Stored(element)) = stored.next_element()? {
            elements.push(element);
        }
        Ok(Value::Array(elements))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut stored: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some((name, Stored(value))) = stored.next_entry()? {
            fields.insert(name, value);
        }
        Ok(Value::Object(fields))
    }
}
