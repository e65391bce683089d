//! What parsed bodies cost. A value takes tens of times the memory of its text, so values are limited and counted.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::Value;

use super::Unreadable;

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
pub struct Parsed {
    pub data: Result<Option<Value>, Unreadable>,
    counted: usize,
}

impl Parsed {
    pub fn new(data: Result<Option<Value>, Unreadable>) -> Self {
        let counted = data.iter().flatten().map(weight).find(|weight| *weight > LIGHT).unwrap_or(0);
        if counted > 0 {
            HELD.fetch_add(counted, Relaxed);
        }
        Self { data, counted }
    }
}

impl Drop for Parsed {
    fn drop(&mut self) {
        if self.counted > 0 {
            HELD.fetch_sub(self.counted, Relaxed);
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
