//! Between JSON and CEL values.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use cel::Value as Cel;
use serde_json::Value as Json;

use super::reads::Reads;

/// Only the parts of `json` that are read. A value that has no fields reads as an empty map, so that looking inside a
/// null is a missing field like any other.
pub fn pick(json: &Json, reads: &Reads) -> Cel {
    if reads.whole {
        return to_cel(json);
    }
    let fields = reads.fields.iter().filter_map(|(name, reads)| Some((name.clone(), pick(json.get(name)?, reads))));
    fields.collect::<HashMap<_, _>>().into()
}

fn to_cel(json: &Json) -> Cel {
    match json {
        Json::Null => Cel::Null,
        Json::Bool(value) => Cel::Bool(*value),
        // Signed where it fits: CEL does not add an unsigned number to a literal.
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(signed), _) => Cel::Int(signed),
            (None, Some(unsigned)) => Cel::UInt(unsigned),
            (None, None) => number.as_f64().map_or(Cel::Null, Cel::Float),
        },
        Json::String(text) => text.as_str().into(),
        Json::Array(values) => values.iter().map(to_cel).collect::<Vec<_>>().into(),
        Json::Object(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), to_cel(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

/// CEL's maps keep no order, so keys are sorted: every attempt of a step then sends the same bytes.
pub fn to_json(value: &Cel) -> Result<Json, String> {
    Ok(match value {
        Cel::Null => Json::Null,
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
            Json::Object(fields)
        }
        other => return Err(format!("it gives a {} that JSON cannot hold", other.type_of())),
    })
}
