//! From a body's data to CEL values, and from those to JSON.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use cel::ExecutionError;
use cel::common::types::{CelBool, CelList, CelMap, CelMapKey, CelNull, CelString};
use cel::common::value::Val;

use super::numbers;
use super::reads::Reads;
use super::values::{Cel, Element, Picked, content, failure};
use crate::model::coding::undamaged;
use crate::model::json::{Json, Kind, Shape};
use crate::model::{Data, Name, Root, Unreadable, xml};

type Converted = Result<Cel<'static>, Unreadable>;

/// Only the parts of `data` that are read.
pub fn pick(data: Data<'_>, reads: &Reads) -> Converted {
    let source = Source { damage: data.damage, is_xml: matches!(data.root, Root::Xml(_)) };
    let picked = match data.root {
        Root::Json(node) => source.pick(node, reads),
        Root::Xml(tree) | Root::Tree(tree) => source.pick(tree, reads),
    }?;
    let root = picked.downcast_ref::<Element>().map(|element| Element { is_root: true, ..element.clone() });
    Ok(root.map_or(picked, |root| Box::new(root)))
}

#[derive(Clone, Copy)]
struct Source<'a> {
    damage: Option<&'a Unreadable>,
    is_xml: bool,
}

impl Source<'_> {
    fn pick<'a>(self, json: impl Json<'a>, reads: &Reads) -> Converted {
        if reads.whole {
            return self.whole(json);
        } else if reads.fields.is_empty() && reads.elements.is_none() {
            // All that matters is that it is there.
            return Ok(Box::new(CelNull));
        }
        match (json.kind()?, &reads.elements) {
            (Kind::List, Some(each)) => match json.shape()? {
                Shape::List(elements) => list(elements.map(|element| self.pick(element, each))),
                _ => self.whole(json),
            },
            (_, Some(_)) => self.whole(json),
            (_, None) => picked(reads, |name, reads| json.field(name).map(|value| self.pick(value, reads)).transpose()),
        }
    }

    fn whole<'a>(self, json: impl Json<'a>) -> Converted {
        Ok(match json.shape()? {
            Shape::Null => Box::new(CelNull),
            Shape::Bool(value) => Box::new(CelBool::from(value)),
            Shape::Number(digits) => numbers::written(digits),
            Shape::Text(text) => {
                undamaged(&text, self.damage)?;
                Box::new(CelString::from(text.into_owned()))
            }
            Shape::List(elements) => list(elements.map(|element| self.whole(element)))?,
            Shape::Object(fields) => {
                let fields = fields.map(|field| {
                    let (name, value) = field?;
                    undamaged(&name, self.damage)?;
                    Ok((name.into_owned(), self.whole(value)?))
                });
                let fields = fields.collect::<Result<Vec<_>, _>>()?;
                if self.is_xml { element(fields) } else { map(fields) }
            }
        })
    }
}

/// The fields that `reads` names, as `field` finds them.
pub fn picked(reads: &Reads, field: impl Fn(&str, &Reads) -> Result<Option<Cel<'static>>, Unreadable>) -> Converted {
    let fields = reads.fields.iter().map(|(name, reads)| Ok((name.clone(), field(name, reads)?)));
    Ok(Box::new(Picked(fields.collect::<Result<_, _>>()?)))
}

fn element(fields: Vec<(String, Cel<'static>)>) -> Cel<'static> {
    let (attributes, mut rest): (Vec<_>, Vec<_>) =
        fields.into_iter().partition(|(name, _)| name.starts_with(xml::ATTRIBUTE));
    let attributes = Picked(attributes.into_iter().map(|(name, value)| (Name::from(name), Some(value))).collect());
    let content = rest.pop_if(|(name, _)| name == xml::TEXT).map_or_else(|| map(rest), |(_, text)| text);
    Box::new(Element { content: content.into(), attributes, is_root: false })
}

fn list(elements: impl Iterator<Item = Converted>) -> Converted {
    Ok(Box::new(CelList::from(elements.collect::<Result<Vec<_>, _>>()?)))
}

pub fn map(fields: Vec<(String, Cel<'static>)>) -> Cel<'static> {
    let fields = fields.into_iter().map(|(name, value)| (CelMapKey::from(name), value));
    Box::new(CelMap::from(fields.collect::<HashMap<_, _>>()))
}

/// CEL's maps keep no order, so keys are sorted: every attempt of a step then sends the same bytes.
pub fn write_json(value: &dyn Val, out: &mut Vec<u8>) -> Result<(), ExecutionError> {
    let value = content(value);
    if let Some(text) = value.downcast_ref::<CelString<'_>>() {
        _ = serde_json::to_writer(out, text.inner());
    } else if let Some(digits) = numbers::digits(value) {
        out.extend(digits.as_bytes());
    } else if let Some(list) = value.downcast_ref::<CelList<'_>>() {
        write_each(out, *b"[]", list.inner(), |element, out| write_json(element.as_ref(), out))?;
    } else if let Some(map) = value.downcast_ref::<CelMap<'_>>() {
        let name = |key: &CelMapKey<'_>| cel::objects::Key::from(key.clone()).to_string();
        let mut fields: Vec<_> = map.inner().iter().map(|(key, value)| (name(key), value)).collect();
        fields.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        write_each(out, *b"{}", &fields, |(name, value), out| {
            _ = serde_json::to_writer(&mut *out, name);
            out.push(b':');
            write_json(value.as_ref(), out)
        })?;
    } else {
        _ = serde_json::to_writer(out, &rarer(&value.try_into()?)?);
    }
    Ok(())
}

fn write_each<T>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    parts: &[T],
    write: impl Fn(&T, &mut Vec<u8>) -> Result<(), ExecutionError>,
) -> Result<(), ExecutionError> {
    out.push(open);
    for (at, part) in parts.iter().enumerate() {
        out.extend((at > 0).then_some(b','));
        write(part, out)?;
    }
    out.push(close);
    Ok(())
}

fn rarer(value: &cel::Value) -> Result<serde_json::Value, ExecutionError> {
    use cel::Value as Cel;
    Ok(match value {
        Cel::Null => serde_json::Value::Null,
        Cel::Bool(value) => (*value).into(),
        Cel::String(type_name) => type_name.as_str().into(),
        Cel::Bytes(bytes) => BASE64_STANDARD.encode(bytes.as_slice()).into(),
        Cel::Timestamp(time) => time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true).into(),
        Cel::Duration(span) => format!("{}s", span.as_seconds_f64()).into(),
        other => return Err(failure(format!("it gives a {} that JSON cannot hold", other.type_of()))),
    })
}
