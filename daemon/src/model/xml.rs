//! XML as data.

use std::borrow::Cow;
use std::sync::LazyLock;

use quick_xml::events::Event;
use regex::{Captures, Regex};
use roxmltree::{Document, Node};
use serde_json::{Map, Value};

use super::Unreadable;
use super::unreadable::{MAX_VALUES, too_many_values};

/// As deep as the JSON parser goes.
pub const MAX_DEPTH: usize = 128;
/// On an element and its ancestors together, namespace declarations included.
const MAX_ATTRIBUTES: usize = 512;

pub fn declared_encoding(bytes: &[u8]) -> Option<String> {
    let bytes = bytes.trim_ascii_start();
    if !bytes.starts_with(b"<?xml") {
        return None;
    }
    let Event::Decl(declaration) = quick_xml::Reader::from_reader(bytes).read_event().ok()? else { return None };
    Some(declaration.encoding()?.ok()?.into_owned())
}

/// Refuses a DTD, and a document past the limits on depth, attributes or values.
pub fn parse(text: &str) -> Result<Document<'_>, Unreadable> {
    // Most documents have too few tags and attributes in all to be past a limit, and are read only once.
    if memchr::memchr2_iter(b'<', b'=', text.as_bytes()).nth(MAX_DEPTH).is_some() {
        check_limits(text)?;
    }
    Document::parse(text).map_err(|cause| match cause {
        roxmltree::Error::DtdDetected => Unreadable("has a DTD, which is not allowed".into()),
        _ => invalid(cause),
    })
}

/// The text without the stray characters that real servers write: any outside the markup are dropped, and any inside
/// that XML cannot hold become U+FFFD. So do a bare `&` and an entity that XML does not define.
pub fn repaired(text: &str) -> String {
    static SUSPECT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)<!\[CDATA\[.*?(?:\]\]>|$)|<!--.*?(?:-->|$)|&(?:#?[[:alnum:]]+;)?").expect("it is valid")
    });
    let markup = text.find('<').zip(text.rfind('>')).and_then(|(start, end)| text.get(start..=end)).unwrap_or(text);
    let repair = |found: &Captures<'_>| {
        let is_sound = |entity| quick_xml::escape::unescape(entity).is_ok_and(|text| !text.contains(cannot_hold));
        if found[0].starts_with('<') || is_sound(&found[0]) { found[0].to_owned() } else { "\u{fffd}".into() }
    };
    SUSPECT.replace_all(markup, repair).replace(cannot_hold, "\u{fffd}")
}

fn invalid(cause: impl ToString) -> Unreadable {
    Unreadable(format!("is not valid XML: {:.300}", cause.to_string()))
}

/// Runs before the tree is built: what walks a tree recurses, and building one is quadratic in attributes.
fn check_limits(text: &str) -> Result<(), Unreadable> {
    let mut reader = quick_xml::Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    // For each open element, the attributes that it and its ancestors have.
    let mut open: Vec<usize> = Vec::new();
    let mut values = 0;
    while values <= MAX_VALUES {
        match reader.read_event().map_err(invalid)? {
            Event::Start(_) if open.len() == MAX_DEPTH => {
                return Err(Unreadable(format!("nests more than {MAX_DEPTH} elements deep")));
            }
            Event::Start(tag) => {
                let own = tag.attributes().with_checks(false).take(MAX_ATTRIBUTES + 1).count();
                let attributes = own + open.last().unwrap_or(&0);
                if attributes > MAX_ATTRIBUTES {
                    return Err(Unreadable(format!(
                        "has over {MAX_ATTRIBUTES} attributes on an element and its parents"
                    )));
                }
                open.push(attributes);
                values += 1 + own;
            }
            Event::End(_) => drop(open.pop()),
            Event::Comment(_) | Event::PI(_) => values += 1,
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
    Err(too_many_values())
}

/// An element's own text, which comments may have split.
pub fn text<'d>(element: Node<'d, '_>) -> Cow<'d, str> {
    let mut pieces = element.children().filter(Node::is_text).filter_map(|node| node.text());
    let first = Cow::Borrowed(pieces.next().unwrap_or_default());
    pieces.fold(first, |whole, piece| whole + piece)
}

/// `soap:Server` without its prefix.
pub fn local_name(qualified: &str) -> &str {
    qualified.rsplit(':').next().unwrap_or_default().trim()
}

pub fn cannot_hold(c: char) -> bool {
    (c < ' ' && !matches!(c, '\t' | '\r' | '\n')) || matches!(c, '\u{fffe}' | '\u{ffff}')
}

/// For a reply, which must go out whatever it holds: a character that XML cannot hold becomes U+FFFD.
pub fn escape_lossy(text: &str) -> Cow<'_, str> {
    quick_xml::escape::escape(match text.contains(cannot_hold) {
        true => Cow::Owned(text.replace(cannot_hold, "\u{fffd}")),
        false => Cow::Borrowed(text),
    })
}

/// Marks an attribute's name in [`element_data`]. No element's name can start with it.
pub const ATTRIBUTE: char = '@';
/// In [`element_data`], the text of an element that has attributes and no children.
pub const TEXT: &str = "#text";

/// An element's children and attributes by local name, or its text if it has neither.
pub fn element_data(element: Node<'_, '_>) -> Value {
    let mut fields = Map::new();
    for child in element.children().filter(Node::is_element) {
        add_field(&mut fields, child.tag_name().name(), element_data(child));
    }
    if fields.is_empty() && element.attributes().len() == 0 {
        return text(element).into();
    } else if fields.is_empty() {
        fields.insert(TEXT.into(), text(element).into());
    }
    fields.extend(element.attributes().map(|found| (format!("{ATTRIBUTE}{}", found.name()), found.value().into())));
    Value::Object(fields)
}

/// From [`element_data`] to the children alone, and the text of those that have none.
pub fn without_attributes(data: &Value) -> Value {
    match data.get(TEXT).unwrap_or(data) {
        Value::Array(elements) => elements.iter().map(without_attributes).collect(),
        Value::Object(fields) => {
            let children = fields.iter().filter(|(name, _)| !name.starts_with(ATTRIBUTE));
            children.map(|(name, child)| (name.as_str(), without_attributes(child))).collect()
        }
        text => text.clone(),
    }
}

/// A name that repeats gets a list.
pub(super) fn add_field(fields: &mut Map<String, Value>, name: &str, value: Value) {
    match fields.get_mut(name) {
        None => drop(fields.insert(name.to_owned(), value)),
        Some(Value::Array(values)) => values.push(value),
        Some(first) => *first = Value::Array(vec![first.take(), value]),
    }
}
