//! Finding where a body's secret values are, in each format that it may have.
//!
//! A body is not parsed and written again, because all the rest of it must be shown exactly, and it may be malformed.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use bytes::Bytes;
use quick_xml::events::{BytesStart, Event};
use regex::Regex;
use serde::de::IgnoredAny;

use super::HIDDEN;
use crate::model::secret::{is_redacted, is_secret_field, letters};
use crate::model::{form, multipart};

const HIDDEN_IN_JSON: &str = "\"***\"";
/// A string may hold a document, whose strings may hold others. They are looked into this deep.
const MAX_NESTING: u8 = 3;
/// In `{"name": "ssn", "value": "1"}` and `<Field name="ssn" value="1"/>`, what says which field it is.
/// The last three are from JSON Patch and from validation errors.
const LABELS: [&str; 6] = ["name", "key", "field", "path", "loc", "property"];
/// Beside such a label, what holds the field's value.
const VALUES: [&str; 5] = ["value", "rejectedValue", "invalidValue", "attemptedValue", "input"];

#[derive(Debug)]
pub struct Spot {
    /// Of its field, without letter case and punctuation.
    pub name: String,
    pub range: Range<usize>,
    /// The start of the object or element that it is in.
    pub record: usize,
    /// What is shown in its place.
    pub mask: &'static str,
}

fn spot(name: &str, range: Range<usize>, record: usize, mask: &'static str) -> Spot {
    Spot { name: letters(name).collect(), range, record, mask }
}

/// The spots that it finds are in order, and do not overlap.
#[derive(Clone, Copy)]
pub struct Finder<'a> {
    redact: &'a [String],
    nesting: u8,
}

impl<'a> Finder<'a> {
    pub fn new(redact: &'a [String]) -> Self {
        Self { redact, nesting: 0 }
    }

    pub fn in_body(self, body: &Bytes, boundary: Option<&str>) -> Vec<Spot> {
        let Some(parts) = boundary.and_then(|boundary| multipart::split(body, boundary).ok()) else {
            return self.in_bytes(body);
        };
        let in_part = |part: &multipart::Part| {
            let (name, content) = (part.disposition("name").unwrap_or_default(), &body[part.range.clone()]);
            let inside = self.in_bytes(content);
            // A part that is hidden whole goes by its own name, which is how an edit finds it again.
            match self.hides(&name)
                || content == HIDDEN.as_bytes()
                || inside.iter().any(|spot| spot.range.len() == content.len())
            {
                true => vec![spot(&name, part.range.clone(), 0, HIDDEN)],
                false => moved(inside, part.range.start),
            }
        };
        parts.iter().flat_map(in_part).collect()
    }

    /// A byte that is not UTF-8 is searched as a `?`, which keeps every place the same.
    fn in_bytes(self, bytes: &[u8]) -> Vec<Spot> {
        let text: Cow<'_, str> = str::from_utf8(bytes).map(Cow::Borrowed).unwrap_or_else(|_| {
            bytes.utf8_chunks().map(|chunk| [chunk.valid(), &"???"[..chunk.invalid().len()]].concat()).collect()
        });
        // A file may hold a redacted field in a way that cannot be searched.
        if !self.redact.is_empty() && text.contains('\0') {
            return vec![spot("", 0..bytes.len(), 0, HIDDEN)];
        }
        self.in_text(&text)
    }

    pub fn in_text(self, text: &str) -> Vec<Spot> {
        self.in_document(text).unwrap_or_else(|| self.in_prose(text))
    }

    /// `None` unless it is JSON, XML or a form.
    fn in_document(self, text: &str) -> Option<Vec<Spot>> {
        let start = text.len() - text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}').len();
        let text = &text[start..];
        let is_json = || serde_json::from_str::<IgnoredAny>(text).map_or_else(|cause| cause.is_eof(), |_| true);
        let spots = match text.chars().next()? {
            '{' | '[' if is_json() => self.in_json(text),
            '<' => self.in_xml(text),
            _ if text.contains('=') && !text.trim_end().contains(|c: char| c.is_whitespace() || c == '"') => {
                self.in_form(text.trim_end())
            }
            _ => return None,
        };
        Some(moved(spots, start))
    }

    fn hides(self, name: &str) -> bool {
        is_secret_field(name, self.redact)
    }

    /// Whether a value with a harmless name is hidden all the same: it is a document that has a secret, or it is the
    /// mask itself, which an edit must find again.
    fn hides_value(self, value: &str) -> bool {
        let inner = Self { nesting: self.nesting + 1, ..self };
        // A usual name counts only before a quoted value, as in a GraphQL query.
        let is_secret = |(name, range): (&str, Range<usize>)| {
            is_redacted(name, self.redact) || (value[..range.start].ends_with(['"', '\'']) && self.hides(name))
        };
        let in_words = || pairs(value).any(is_secret);
        (value == HIDDEN && self.nesting == 0)
            || (inner.nesting <= MAX_NESTING
                && inner.in_document(value).map_or_else(in_words, |spots| !spots.is_empty()))
    }

    /// Prose that mentions a redacted field is hidden whole. The usual names are also everyday words, as in "the token
    /// has expired", so of those only a value after a `:` or `=` is hidden.
    fn in_prose(self, text: &str) -> Vec<Spot> {
        let mentions = |name: &String| letters(text).collect::<String>().contains(&letters(name).collect::<String>());
        if self.redact.iter().any(mentions) {
            return vec![spot("", 0..text.len(), 0, HIDDEN)];
        }
        pairs(text).filter(|(name, _)| self.hides(name)).map(|(name, range)| spot(name, range, 0, HIDDEN)).collect()
    }

    pub fn in_form(self, text: &str) -> Vec<Spot> {
        /// Anything longer before an `=` is base64, in which any short word turns up by chance.
        const MAX_NAME: usize = 200;
        let in_pair = |pair: &str| {
            let (name, value) = pair.split_once('=')?;
            let start = value.as_ptr().addr() - text.as_ptr().addr();
            let [name, plain] = [name.rsplit('?').next()?, value].map(|part| form::unescaped(part.as_bytes()));
            let [name, plain] = [&name, &plain].map(|part| String::from_utf8_lossy(part));
            let is_named = name.len() <= MAX_NAME && !matches!(value, "" | "=") && self.hides(&name);
            (is_named || self.hides_value(&plain)).then(|| spot(&name, start..start + value.len(), 0, HIDDEN))
        };
        text.split('&').filter_map(in_pair).collect()
    }

    fn in_json(self, text: &str) -> Vec<Spot> {
        /// An object or a list, with the secret label and the `value` that have been seen in it.
        struct Open(usize, Option<String>, Option<Range<usize>>);
        let (mut spots, mut open, mut at) = (Vec::new(), vec![Open(0, None, None)], 0);
        let labelled = |Open(record, label, value)| Some(spot(&label?, value?, record, HIDDEN_IN_JSON));
        let mut name = Cow::Borrowed("");
        while let Some(start) = text[at..].find(['"', '{', '[', '}', ']']).map(|found| at + found) {
            at = start + 1;
            match text.as_bytes()[start] {
                b'{' | b'[' => open.push(Open(start, None, None)),
                b'}' => spots.extend(open.pop().and_then(labelled)),
                // A label may be a list of names, as in `"loc": ["body", "password"]`.
                b']' => {
                    if let (Some(Open(_, label @ Some(_), _)), Some(parent)) = (open.pop(), open.last_mut()) {
                        parent.1 = label;
                    }
                }
                _ => {
                    let Some(Open(record, label, value)) = open.last_mut() else { break };
                    at = json_end(text, start);
                    let string = json_string(&text[start..at]);
                    let Some(rest) = text[at..].trim_start().strip_prefix(':') else {
                        let is_label =
                            LABELS.iter().any(|label| name.eq_ignore_ascii_case(label)) && self.hides(&string);
                        spots
                            .extend(self.hides_value(&string).then(|| spot(&name, start..at, *record, HIDDEN_IN_JSON)));
                        *label = is_label.then(|| string.into_owned()).or(label.take());
                        continue;
                    };
                    let start = text.len() - rest.trim_start().len();
                    name = string;
                    if self.hides(&name) {
                        at = json_end(text, start);
                        spots.push(spot(&name, start..at, *record, HIDDEN_IN_JSON));
                    } else if VALUES.iter().any(|value| name.eq_ignore_ascii_case(value))
                        && !text[start..].starts_with(['{', '['])
                    {
                        *value = Some(start..json_end(text, start));
                    }
                }
            }
        }
        spots.extend(open.into_iter().filter_map(labelled));
        spots.sort_by_key(|spot| spot.range.start);
        spots.dedup_by_key(|spot| spot.range.start);
        spots
    }

    fn in_xml(self, text: &str) -> Vec<Spot> {
        let (mut spots, mut reader) = (Vec::new(), quick_xml::Reader::from_str(text));
        // An error page is HTML as often as not.
        let settings = reader.config_mut();
        (settings.check_end_names, settings.allow_unmatched_ends, settings.allow_dangling_amp) = (false, true, true);
        let mut open: Vec<usize> = Vec::new();
        loop {
            let (from, record) = (reader.buffer_position() as usize, open.last().copied().unwrap_or(0));
            let (tag, has_content) = match reader.read_event() {
                Ok(Event::Start(tag)) => (tag, true),
                Ok(Event::Empty(tag)) => (tag, false),
                Ok(Event::Eof) => return spots,
                Ok(other) => {
                    open.pop_if(|_| matches!(other, Event::End(_)));
                    continue;
                }
                Err(_) => {
                    let from = from.max(spots.last().map_or(0, |spot: &Spot| spot.range.end));
                    spots.extend(moved(self.in_prose(&text[from..]), from));
                    return spots;
                }
            };
            let label = self.in_attributes(text, &tag, from, &mut spots);
            let (name, start) = (tag.local_name(), reader.buffer_position() as usize);
            let name = label.as_deref().unwrap_or(name.as_ref());
            if has_content && (self.hides(name) || self.hides_value(&own_text(&text[start..]))) {
                let end = reader.read_to_end(tag.name()).map_or(text.len(), |content| content.end as usize);
                spots.push(spot(name, start..end, record, HIDDEN));
            } else if has_content {
                open.push(from);
            }
        }
    }

    /// Returns the tag's secret label, if it has one and its value is its content.
    fn in_attributes(self, text: &str, tag: &BytesStart<'_>, record: usize, spots: &mut Vec<Spot>) -> Option<String> {
        let attributes: Vec<_> = tag.html_attributes().with_checks(false).flatten().collect();
        let is = |name: &str, key: &str| name.eq_ignore_ascii_case(key);
        let mut label =
            attributes.iter().find(|it| LABELS.iter().any(|label| is(it.key.as_ref(), label)) && self.hides(&it.value));
        let mut has_value = false;
        for attribute in attributes.iter().filter(|it| !it.value.is_empty() && it.key.as_namespace_binding().is_none())
        {
            let (key, value) = (attribute.key.local_name(), &*attribute.value);
            let element = tag.local_name();
            let name = match is(key.as_ref(), "value") {
                true => label.map_or(element.as_ref(), |label| &label.value),
                false => key.as_ref(),
            };
            has_value |= is(key.as_ref(), "value");
            if self.hides(name) || self.hides_value(&quick_xml::escape::unescape(value).unwrap_or(value.into())) {
                let start = value.as_ptr().addr() - text.as_ptr().addr();
                spots.push(spot(name, start..start + value.len(), record, HIDDEN));
            }
        }
        label.take_if(|_| !has_value).map(|label| label.value.to_string())
    }
}

fn moved(mut spots: Vec<Spot>, by: usize) -> Vec<Spot> {
    for spot in &mut spots {
        (spot.range, spot.record) = (spot.range.start + by..spot.range.end + by, spot.record + by);
    }
    spots
}

/// Each `name: value` and `name=value` in prose, with the place of the value.
fn pairs(text: &str) -> impl Iterator<Item = (&str, Range<usize>)> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"(?-u)([\w-]+)["']? *[:=] *"#).expect("it is valid"));
    let mut at = 0;
    NAME.captures_iter(text).filter_map(move |found| {
        let (name, start) = (found.get(1).filter(|name| name.start() >= at)?, found.get(0)?.end());
        let quote = text[start..].chars().next().filter(|c| matches!(c, '"' | '\''));
        let start = start + usize::from(quote.is_some());
        let ends = |c: char| quote.map_or(c.is_whitespace() || "&,;}".contains(c), |quote| c == quote);
        at = text[start..].find(ends).map_or(text.len(), |length| start + length);
        Some((name.as_str(), start..at))
    })
}

/// The end of the JSON value that starts here, or of the text if that comes first.
fn json_end(text: &str, start: usize) -> usize {
    let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<IgnoredAny>();
    if matches!(values.next(), Some(Ok(_))) { start + values.byte_offset() } else { text.len() }
}

/// One that is cut short, or has a bad escape, is searched as well as it can be.
fn json_string(quoted: &str) -> Cow<'_, str> {
    let as_written = quoted[1..].strip_suffix('"').unwrap_or(&quoted[1..]);
    match quoted.contains('\\') {
        true => serde_json::from_str::<String>(quoted).unwrap_or_else(|_| as_written.replace("\\\"", "\"")).into(),
        false => as_written.into(),
    }
}

/// The text that an element's content starts with.
fn own_text(content: &str) -> Cow<'_, str> {
    if let Some(data) = content.trim_start().strip_prefix("<![CDATA[") {
        return data.split("]]>").next().unwrap_or(data).into();
    }
    let text = content.split('<').next().unwrap_or(content);
    quick_xml::escape::unescape(text).unwrap_or(text.into())
}
