//! From elements to typed data.

use std::cell::Cell;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use roxmltree::Node;
use serde_json::{Map, Value};

use super::mtom::Attachments;
use super::{Fields, Kind, Mismatch, Occurs, is_true};
use crate::model::coding::undamaged;
use crate::model::{MAX_DECODED, Unreadable, xml};

const NIL: (&str, &str) = ("http://www.w3.org/2001/XMLSchema-instance", "nil");
const INCLUDE: (&str, &str) = ("http://www.w3.org/2004/08/xop/include", "Include");

/// Elements are matched by local name, in any order. The data has the declared order.
pub fn table(
    fields: &Fields,
    element: Node<'_, '_>,
    attachments: &Attachments,
    damage: Option<&Unreadable>,
) -> Result<Value, Mismatch> {
    let attached: usize = attachments.values().map(|bytes| bytes.len()).sum();
    Reader { attachments, damage, room: Cell::new(attached + MAX_DECODED as usize) }.table(fields, element)
}

struct Reader<'a> {
    attachments: &'a Attachments,
    damage: Option<&'a Unreadable>,
    /// Many fields may refer to one attachment, so a small request could otherwise fill memory.
    room: Cell<usize>,
}

impl Reader<'_> {
    fn table(&self, fields: &Fields, element: Node<'_, '_>) -> Result<Value, Mismatch> {
        let mut found: Vec<Option<Value>> =
            fields.0.iter().map(|field| (field.occurs == Occurs::Repeated).then(|| Value::Array(Vec::new()))).collect();
        for child in element.children().filter(Node::is_element) {
            let name = child.tag_name().name();
            let Some(at) = fields.0.iter().position(|field| field.name == name) else {
                let known: Vec<_> = fields.0.iter().map(|field| field.name.as_str()).collect();
                let cause = format!("is not one of the fields here: [{}]", known.join(", "));
                return Err(Mismatch::new(cause).under(&format!("{name:.100}"), None));
            };
            let is_empty = || child.first_element_child().is_none() && xml::text(child).trim().is_empty();
            if is_true(child.attribute(NIL)) || (fields.0[at].is_absent_if_empty() && is_empty()) {
                continue;
            }
            let value = self.value(&fields.0[at].kind, child);
            match &mut found[at] {
                Some(Value::Array(values)) => values.push(value.map_err(|bad| bad.under(name, Some(values.len())))?),
                Some(_) => return Err(Mismatch::new("is given more than once").under(name, None)),
                empty => *empty = Some(value.map_err(|bad| bad.under(name, None))?),
            }
        }
        let mut data = Map::with_capacity(found.len());
        for (field, value) in fields.0.iter().zip(found) {
            match value {
                Some(value) => drop(data.insert(field.name.clone(), value)),
                None if field.occurs == Occurs::Once => {
                    return Err(Mismatch::new("is missing").under(&field.name, None));
                }
                None => {}
            }
        }
        Ok(Value::Object(data))
    }

    fn value(&self, kind: &Kind, element: Node<'_, '_>) -> Result<Value, Mismatch> {
        match (kind, element.first_element_child()) {
            (Kind::Table(_), None) if !xml::text(element).trim().is_empty() => {
                Err(Mismatch::new("must hold fields, not text"))
            }
            (Kind::Table(fields), _) => self.table(fields, element),
            (Kind::Simple(simple), None) => {
                let text = xml::text(element);
                undamaged(&text, self.damage).map_err(|cause| Mismatch::new(format!("cannot be read: {cause}")))?;
                simple.read(&text)
            }
            (Kind::Simple(simple), Some(inner)) if simple.is_base64() && inner.has_tag_name(INCLUDE) => {
                self.attachment(inner.attribute("href").unwrap_or_default())
            }
            (Kind::Simple(simple), Some(_)) => {
                Err(Mismatch::new(format!("must be of type {}, and hold no elements", simple.name())))
            }
        }
    }

    fn attachment(&self, href: &str) -> Result<Value, Mismatch> {
        let id = percent_decode_str(href.strip_prefix("cid:").unwrap_or(href)).decode_utf8_lossy();
        let bytes =
            self.attachments.get(&*id).ok_or_else(|| Mismatch::new("refers to an attachment that is missing"))?;
        let room = self.room.get().checked_sub(bytes.len());
        self.room.set(room.ok_or_else(|| Mismatch::new("repeats attachments too many times"))?);
        Ok(BASE64_STANDARD.encode(bytes).into())
    }
}
