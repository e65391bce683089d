//! XML as data.

use quick_xml::events::Event;
use roxmltree::{Document, Node};
use serde_json::{Map, Value};

use super::Unreadable;

/// As deep as the JSON parser goes.
pub const MAX_DEPTH: usize = 128;

pub fn declared_encoding(bytes: &[u8]) -> Option<String> {
    if !bytes.starts_with(b"<?xml") {
        return None;
    }
    let Event::Decl(declaration) = quick_xml::Reader::from_reader(bytes).read_event().ok()? else { return None };
    Some(declaration.encoding()?.ok()?.into_owned())
}

/// Refuses a DTD, and nesting past [`MAX_DEPTH`].
pub fn parse(text: &str) -> Result<Document<'_>, Unreadable> {
    let mut reader = quick_xml::Reader::from_str(text);
    let mut depth = 0usize;
    // The tree's parser recurses, so the depth is measured before it starts.
    loop {
        match reader.read_event().map_err(|cause| Unreadable(format!("is not valid XML: {cause}")))? {
            Event::Start(_) if depth == MAX_DEPTH => {
                return Err(Unreadable(format!("nests more than {MAX_DEPTH} elements deep")));
            }
            Event::Start(_) => depth += 1,
            Event::End(_) => depth = depth.saturating_sub(1),
            Event::Eof => break,
            _ => {}
        }
    }
    Document::parse(text).map_err(|cause| Unreadable(format!("is not valid XML: {cause}")))
}

/// The children of the root element, by local name.
pub fn data(text: &str) -> Result<Value, Unreadable> {
    Ok(element_data(parse(text)?.root_element()))
}

/// An element's children by local name, or its text if it has none.
pub fn element_data(element: Node<'_, '_>) -> Value {
    let mut fields = Map::new();
    for child in element.children().filter(Node::is_element) {
        add_field(&mut fields, child.tag_name().name(), element_data(child));
    }
    if fields.is_empty() {
        return element.children().filter(Node::is_text).filter_map(|node| node.text()).collect::<String>().into();
    }
    Value::Object(fields)
}

/// A name that repeats gets a list.
pub(super) fn add_field(fields: &mut Map<String, Value>, name: &str, value: Value) {
    match fields.get_mut(name) {
        None => drop(fields.insert(name.to_owned(), value)),
        Some(Value::Array(values)) => values.push(value),
        Some(first) => *first = Value::Array(vec![first.take(), value]),
    }
}
