//! A parsed body, and what it costs. A value takes tens of times the memory of its text, so values are limited and counted.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::Value;

use super::Unreadable;
use super::json::{Flat, Json, Node};

/// In one body: JSON values, form fields, or XML elements and attributes.
pub const MAX_VALUES: usize = 500_000;
/// Less than this is not worth counting.
const LIGHT: usize = 64 << 10;

static HELD: AtomicUsize = AtomicUsize::new(0);

/// About how much memory the long bodies that have been parsed are taking.
pub fn parsed_bytes() -> usize {
    HELD.load(Relaxed)
}

#[derive(Debug)]
pub enum Parsed {
    /// It becomes a tree only for what needs one, such as a schema.
    Json(Counted<Flat>, OnceLock<Counted<Value>>),
    Tree(Counted<Value>),
}

/// A body's data, in the form in which it was parsed.
#[derive(Clone, Copy)]
pub enum Data<'a> {
    Flat(Node<'a>),
    Tree(&'a Value),
}

impl Parsed {
    pub fn json(flat: Flat) -> Self {
        Self::Json(Counted::new(flat, Flat::bytes), OnceLock::new())
    }

    pub fn tree(value: Value) -> Self {
        Self::Tree(Counted::new(value, weight))
    }

    pub fn as_parsed(&self) -> Data<'_> {
        match self {
            Self::Json(flat, _) => Data::Flat(flat.held.root()),
            Self::Tree(tree) => Data::Tree(&tree.held),
        }
    }

    pub fn as_tree(&self) -> &Value {
        match self {
            Self::Json(flat, tree) => &tree.get_or_init(|| Counted::new(flat.held.root().to_value(), weight)).held,
            Self::Tree(tree) => &tree.held,
        }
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

pub fn too_many_values() -> Unreadable {
    Unreadable(format!("has over {MAX_VALUES} values, which is too many to read as data"))
}

/// Refuses a text with more than [`MAX_VALUES`] of these marks outside quotes, before anything is built from it.
pub fn check_count(text: &str, marks: &[u8], quote: Option<u8>) -> Result<(), Unreadable> {
    if text.len() <= MAX_VALUES {
        return Ok(());
    }
    let (mut quoted, mut escaped) = (false, false);
    let mut counted = text.bytes().filter(|byte| {
        quoted ^= Some(*byte) == quote && !escaped;
        escaped = quoted && *byte == b'\\' && !escaped;
        !quoted && marks.contains(byte)
    });
    counted.nth(MAX_VALUES).map_or(Ok(()), |_| Err(too_many_values()))
}
