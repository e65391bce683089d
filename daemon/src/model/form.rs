//! Forms and queries as data. A name that repeats gets a list.

use std::borrow::Cow;

use percent_encoding::percent_decode;
use serde_json::{Map, Value, json};

use super::coding::{Decoded, charset_named};
use super::multipart::Part;
use super::{Unreadable, xml};

/// Where a form names its own charset: HTML's field, and the one that payment notices use.
const CHARSET_FIELDS: [&str; 2] = ["_charset_", "charset"];

pub struct Form {
    pub fields: Value,
    /// Why some of its text could not be read.
    pub damage: Option<Unreadable>,
}

impl Form {
    /// `charset` is that of the bytes behind the percent signs.
    pub fn urlencoded(bytes: &[u8], charset: Option<&str>) -> Self {
        let pairs = || {
            bytes.split(|byte| *byte == b'&').filter(|pair| !pair.is_empty()).map(|pair| {
                let (name, value) = pair.split_at(memchr::memchr(b'=', pair).unwrap_or(pair.len()));
                (name, value.get(1..).unwrap_or_default())
            })
        };
        let charset = charset.or_else(|| own_charset(pairs()));
        let (mut fields, mut damage) = (Map::new(), None);
        for (name, value) in pairs() {
            let [name, value] = [name, value].map(|escaped| text(&unescaped(escaped), charset, &mut damage));
            xml::add_field(&mut fields, &name, value.into());
        }
        Self { fields: fields.into(), damage }
    }

    /// A field is its text. A file is a map of `filename`, `content_type`, `size` and, if it is text, `text`.
    pub fn multipart(parts: &[Part], charset: Option<&str>) -> Self {
        let named: Vec<_> = parts.iter().filter_map(|part| Some((part.disposition("name")?, part))).collect();
        let charset =
            charset.or_else(|| own_charset(named.iter().map(|(name, part)| (name.as_bytes(), &*part.message.body))));
        let (mut fields, mut damage) = (Map::new(), None);
        for (name, part @ Part { message, .. }) in &named {
            let mut text = || text(&message.body, message.charset().or(charset), &mut damage);
            let value = match part.disposition("filename") {
                None => text().into(),
                Some(filename) => {
                    let kind = message.media_type().to_ascii_lowercase();
                    let mut file = json!({"filename": filename, "content_type": kind, "size": message.body.len()});
                    if kind.starts_with("text/") || kind.ends_with("json") || kind.ends_with("xml") {
                        file["text"] = text().into();
                    }
                    file
                }
            };
            xml::add_field(&mut fields, name, value);
        }
        Self { fields: fields.into(), damage }
    }
}

fn text(bytes: &[u8], charset: Option<&str>, first_damage: &mut Option<Unreadable>) -> String {
    let Decoded { text, damage } = Decoded::new(bytes, charset.or(Some("utf-8")));
    *first_damage = first_damage.take().or(damage);
    text.into_owned()
}

fn own_charset<'a>(fields: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Option<&'static str> {
    let mut naming = fields.filter(|(name, _)| CHARSET_FIELDS.iter().any(|field| field.as_bytes() == *name));
    let named = naming.find_map(|(_, label)| charset_named(str::from_utf8(label).ok()?));
    named.filter(|encoding| encoding.is_ascii_compatible()).map(|encoding| encoding.name())
}

pub fn unescaped(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return percent_decode(text).into();
    }
    let spaced: Vec<u8> = text.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
    percent_decode(&spaced).collect::<Vec<_>>().into()
}
