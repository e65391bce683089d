//! The declared shape of an operation's input or output.

use std::fmt;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::{QUEUE_ITEM_ID, Simple};

/// In the order written, which is their order in XML.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(pub Vec<Field>);

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub kind: Kind,
    pub occurs: Occurs,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Simple(Simple),
    Table(Fields),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occurs {
    Once,
    Optional,
    Repeated,
}

impl Fields {
    /// The response to a request that was queued because it asked to be.
    pub fn receipt() -> Self {
        Self(vec![Field::string(QUEUE_ITEM_ID, Occurs::Once)])
    }
}

impl Field {
    pub fn new(name: impl Into<String>, kind: Kind, occurs: Occurs) -> Self {
        Self { name: name.into(), kind, occurs }
    }

    pub fn string(name: &str, occurs: Occurs) -> Self {
        Self::new(name, Kind::Simple(Simple::STRING), occurs)
    }

    /// Many toolkits write an empty element for a value that they do not have. Where the field may be left out, and
    /// empty is not one of its values, that is what such an element means.
    pub(super) fn is_absent_if_empty(&self) -> bool {
        self.occurs != Occurs::Once
            && match &self.kind {
                Kind::Simple(simple) => simple.read("").is_err(),
                Kind::Table(fields) => fields.0.iter().any(|field| field.occurs == Occurs::Once),
            }
    }
}

/// Whether it can be an element's local name.
pub fn is_name(text: &str) -> bool {
    let starts = |c: char| c.is_ascii_alphabetic() || c == '_' || (c >= 'À' && c.is_alphabetic());
    text.starts_with(starts) && text.chars().all(|c| starts(c) || c.is_ascii_digit() || c == '-' || c == '.')
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Declared::deserialize(deserializer)? {
            Declared(Kind::Table(fields), Occurs::Once) => Ok(fields),
            _ => Err(D::Error::custom("write a table of fields, such as { LoanNumber = \"string\" }")),
        }
    }
}

struct Declared(Kind, Occurs);

impl<'de> Deserialize<'de> for Declared {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DeclaredVisitor)
    }
}

struct DeclaredVisitor;

impl<'de> Visitor<'de> for DeclaredVisitor {
    type Value = Declared;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a type such as \"string\", \"int?\" or [\"date\"], or a table of fields")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Declared, E> {
        let (name, occurs) = text.strip_suffix('?').map_or((text, Occurs::Once), |name| (name, Occurs::Optional));
        let simple = Simple::named(name).ok_or_else(|| E::unknown_variant(name, &Simple::NAMES))?;
        Ok(Declared(Kind::Simple(simple), occurs))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Declared, A::Error> {
        match (list.next_element()?, list.next_element::<Declared>()?) {
            (Some(Declared(kind, Occurs::Once)), None) => Ok(Declared(kind, Occurs::Repeated)),
            _ => Err(A::Error::custom("a repeated field is a list of one plain type or table, such as [\"string\"]")),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Declared, A::Error> {
        let mut fields: Vec<(usize, Field)> = Vec::new();
        while let Some((key, Declared(kind, occurs))) = table.next_entry::<Spanned<String>, Declared>()? {
            // A table has no text to put its `?` in, so the name may carry it.
            let (name, occurs) = match key.get_ref().strip_suffix('?') {
                Some(name) if occurs == Occurs::Once => (name, Occurs::Optional),
                name => (name.unwrap_or(key.get_ref()), occurs),
            };
            if !is_name(name) {
                return Err(A::Error::custom(format!("`{name}` cannot be the name of an XML element")));
            }
            if fields.iter().any(|(_, field)| field.name == name) {
                return Err(A::Error::custom(format!("`{name}` is declared twice")));
            }
            fields.push((key.span().start, Field::new(name, kind, occurs)));
        }
        // The parser hands keys over sorted by name.
        fields.sort_by_key(|(place, _)| *place);
        Ok(Declared(Kind::Table(Fields(fields.into_iter().map(|(_, field)| field).collect())), Occurs::Once))
    }
}
