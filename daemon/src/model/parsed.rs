//! A parsed body, and what it costs. A value takes tens of times the memory of its text, so values are limited and counted.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::Value;

use super::coding::undamaged;
use super::json::{Flat, Json, Node};
use super::unreadable::{MAX_VALUES, Unreadable, too_many_values};
use super::xml;

/// Less than this is not worth counting.
const LIGHT: usize = 64 << 10;

static HELD: AtomicUsize = AtomicUsize::new(0);

/// About how much memory the long bodies that have been parsed are taking.
pub fn parsed_bytes() -> usize {
    HELD.load(Relaxed)
}

#[derive(Debug)]
pub struct Parsed {
    held: Held,
    damage: Option<Unreadable>,
    /// Made only for what needs all of it, such as a schema.
    tree: OnceLock<Result<Counted<Value>, Unreadable>>,
}

#[derive(Debug)]
enum Held {
    Json(Counted<Flat>),
    Xml(Counted<Value>),
    Tree(Counted<Value>),
}

/// A body's data, in the form in which it was parsed.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub root: Root<'a>,
    /// Why U+FFFD stands in for something in its strings. Only a reader of such a string is refused.
    pub damage: Option<&'a Unreadable>,
}

#[derive(Clone, Copy)]
pub enum Root<'a> {
    Json(Node<'a>),
    /// With its attributes, as [`xml::element_data`] makes it.
    Xml(&'a Value),
    Tree(&'a Value),
}

impl Data<'_> {
    /// All of it, without any XML attributes.
    pub fn to_value(self) -> Result<Value, Unreadable> {
        let value = match self.root {
            Root::Json(node) => node.to_value()?,
            Root::Xml(element) => xml::without_attributes(element),
            Root::Tree(tree) => tree.clone(),
        };
        check_damage(&value, self.damage).map(|()| value)
    }
}

pub(super) fn check_damage(value: &Value, damage: Option<&Unreadable>) -> Result<(), Unreadable> {
    match value {
        _ if damage.is_none() => Ok(()),
        Value::String(text) => undamaged(text, damage),
        Value::Array(elements) => elements.iter().try_for_each(|element| check_damage(element, damage)),
        Value::Object(fields) => {
            fields.iter().try_for_each(|(name, value)| undamaged(name, damage).and(check_damage(value, damage)))
        }
        _ => Ok(()),
    }
}

impl Parsed {
    pub fn json(flat: Flat, damage: Option<Unreadable>) -> Self {
        Self { held: Held::Json(Counted::new(flat, Flat::bytes)), damage, tree: OnceLock::new() }
    }

    pub fn xml(element: Value, damage: Option<Unreadable>) -> Self {
        Self { held: Held::Xml(Counted::new(element, weight)), damage, tree: OnceLock::new() }
    }

    pub fn tree(value: Value, damage: Option<Unreadable>) -> Self {
        Self { held: Held::Tree(Counted::new(value, weight)), damage, tree: OnceLock::new() }
    }

    pub fn as_parsed(&self) -> Data<'_> {
        let root = match &self.held {
            Held::Json(flat) => Root::Json(flat.held.root()),
            Held::Xml(element) => Root::Xml(&element.held),
            Held::Tree(tree) => Root::Tree(&tree.held),
        };
        Data { root, damage: self.damage.as_ref() }
    }

    pub fn as_tree(&self) -> Result<&Value, Unreadable> {
        if let (Held::Tree(tree), None) = (&self.held, &self.damage) {
            return Ok(&tree.held);
        }
        let made = self.tree.get_or_init(|| self.as_parsed().to_value().map(|tree| Counted::new(tree, weight)));
        made.as_ref().map(|tree| &tree.held).map_err(Clone::clone)
    }
}

/// Part of [`parsed_bytes`] for as long as it lives.
#[derive(Debug)]
pub struct Counted<T> {
    held: T,
    bytes: usize,
}

impl<T> Counted<T> {
    fn new(held: T, weigh: fn(&T) -> usize) -> Self {
        let bytes = weigh(&held);
        if bytes > LIGHT {
            HELD.fetch_add(bytes, Relaxed);
        }
        Self { held, bytes }
    }
}

impl<T> Drop for Counted<T> {
    fn drop(&mut self) {
        if self.bytes > LIGHT {
            HELD.fetch_sub(self.bytes, Relaxed);
        }
    }
}

fn weight(value: &Value) -> usize {
    const SLOT: usize = size_of::<Value>();
    match value {
        Value::String(text) => text.capacity(),
        Value::Array(values) => values.capacity() * SLOT + values.iter().map(weight).sum::<usize>(),
        Value::Object(fields) => {
            // An entry also has a name, a hash and an index, and a map has room to grow.
            let entries = fields.len().max(3) * 2 * SLOT;
            entries + fields.iter().map(|(name, value)| name.len() + weight(value)).sum::<usize>()
        }
        _ => 0,
    }
}

/// Refuses a text with more than [`MAX_VALUES`] of these marks outside quotes, before anything is built from it.
pub fn check_count(text: &[u8], marks: &[u8], quote: Option<u8>) -> Result<(), Unreadable> {
    if text.len() <= MAX_VALUES {
        return Ok(());
    }
    let (mut quoted, mut escaped) = (false, false);
    let mut counted = text.iter().copied().filter(|byte| {
        quoted ^= Some(*byte) == quote && !escaped;
        escaped = quoted && *byte == b'\\' && !escaped;
        !quoted && marks.contains(byte)
    });
    counted.nth(MAX_VALUES).map_or(Ok(()), |_| Err(too_many_values()))
}
