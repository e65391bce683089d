//! Between JSON and CEL values.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use cel::ExecutionError;
use cel::common::traits::Indexer;
use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt, MAP_TYPE, Type,
};
use cel::common::value::{CowVal, Val};
use serde_json::Value;

use super::reads::Reads;
use crate::model::json::{Json, Shape};

/// `'r` is the life of the [`Reads`] whose names it borrows.
pub type Cel<'r> = Box<dyn Val + 'r>;

/// Only the parts of `json` that are read. A value that has no fields reads as an empty map, so that looking inside a
/// null is a missing field like any other.
pub fn pick<'a, 'r>(json: impl Json<'a>, reads: &'r Reads) -> Cel<'r> {
    if reads.needs_a_value() {
        return pick_strictly(json, reads);
    }
    fields(json, reads, pick)
}

/// As [`pick`], but every value keeps its type.
fn pick_strictly<'a, 'r>(json: impl Json<'a>, reads: &'r Reads) -> Cel<'r> {
    match (json.shape(), &reads.elements) {
        _ if reads.whole => whole(json),
        (Shape::List(elements), Some(each)) => list(elements.map(|element| pick_strictly(element, each))),
        (Shape::Object(_), None) => fields(json, reads, pick_strictly),
        _ => whole(json),
    }
}

fn fields<'a, 'r, J: Json<'a>>(json: J, reads: &'r Reads, pick: fn(J, &'r Reads) -> Cel<'r>) -> Cel<'r> {
    let fields = reads.fields.iter();
    let fields = fields.map(|(name, reads)| (name.as_str(), json.field(name).map(|value| pick(value, reads))));
    Box::new(fields.collect::<Picked<'r>>())
}

fn whole<'a, 'r>(json: impl Json<'a>) -> Cel<'r> {
    match json.shape() {
        Shape::Null => Box::new(CelNull),
        Shape::Bool(value) => Box::new(CelBool::from(value)),
        // Signed where it fits: CEL does not add an unsigned number to a literal.
        Shape::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(signed), _) => Box::new(CelInt::from(signed)),
            (None, Some(unsigned)) => Box::new(CelUInt::from(unsigned)),
            (None, None) => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Shape::Text(text) => Box::new(CelString::from(text.to_owned())),
        Shape::List(elements) => list(elements.map(whole)),
        Shape::Object(fields) => map(fields.map(|(name, value)| (name, whole(value)))),
    }
}

fn list<'r>(elements: impl Iterator<Item = Cel<'r>>) -> Cel<'r> {
    Box::new(CelList::from(elements.collect::<Vec<_>>()))
}

pub fn map<'a, 'r>(fields: impl IntoIterator<Item = (&'a str, Cel<'r>)>) -> Cel<'r> {
    let fields = fields.into_iter().map(|(name, value)| (CelMapKey::from(name.to_owned()), value));
    Box::new(CelMap::from(fields.collect::<HashMap<_, _>>()))
}

/// The few fields that are read of a map, when that is all that is done with it. CEL's own map hashes every name, and
/// is copied whole for each turn of a loop.
#[derive(Clone, Debug)]
pub struct Picked<'r>(Arc<[(&'r str, Option<Cel<'r>>)]>);

impl<'r> FromIterator<(&'r str, Option<Cel<'r>>)> for Picked<'r> {
    fn from_iter<I: IntoIterator<Item = (&'r str, Option<Cel<'r>>)>>(fields: I) -> Self {
        Self(fields.into_iter().collect())
    }
}

impl<'r> Picked<'r> {
    fn find(&self, key: &dyn Val) -> Result<&(dyn Val + 'r), ExecutionError> {
        let wanted = key.downcast_ref::<CelString<'_>>().map_or("", CelString::inner);
        let found = self.0.iter().find(|(name, _)| *name == wanted).and_then(|(_, value)| value.as_deref());
        found.ok_or_else(|| ExecutionError::no_such_key(wanted))
    }
}

impl Val for Picked<'_> {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &MAP_TYPE
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Cel<'v>
    where
        Self: 'v,
    {
        Box::new(self.clone())
    }
}

impl Indexer for Picked<'_> {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(CowVal::Borrowed(self.find(key)?))
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Result<Cel<'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(self.find(key)?.clone_as_boxed())
    }
}

/// CEL's maps keep no order, so keys are sorted: every attempt of a step then sends the same bytes.
pub fn to_json(value: &cel::Value) -> Result<Value, String> {
    use cel::Value as Cel;
    Ok(match value {
        Cel::Null => Value::Null,
        Cel::Bool(value) => (*value).into(),
        Cel::Int(number) => (*number).into(),
        Cel::UInt(number) => (*number).into(),
        Cel::Float(number) if number.is_finite() => (*number).into(),
        Cel::String(text) => text.as_str().into(),
        Cel::Bytes(bytes) => BASE64_STANDARD.encode(bytes.as_slice()).into(),
        Cel::Timestamp(time) => time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true).into(),
        Cel::Duration(span) => format!("{}s", span.as_seconds_f64()).into(),
        Cel::List(values) => values.iter().map(to_json).collect::<Result<_, _>>()?,
        Cel::Map(map) => {
            let fields = map.map.iter().map(|(name, value)| Ok((name.to_string(), to_json(value)?)));
            let mut fields = fields.collect::<Result<serde_json::Map<_, _>, String>>()?;
            fields.sort_keys();
            Value::Object(fields)
        }
        other => return Err(format!("it gives a {} that JSON cannot hold", other.type_of())),
    })
}
