//! The names that expressions see.

use cel::common::types::CelString;
use http::HeaderMap;
use serde_json::{Map, Value, json};

use super::convert::{map, pick, picked};
use super::reads::Reads;
use super::values::Cel;
use crate::model::coding::Decoded;
use crate::model::form::Form;
use crate::model::soap::Fault;
use crate::model::{Clipboard, Data, ItemId, Message, Reply, Request, Root, Unreadable, xml};
use crate::offload;

const REQUEST: &[&str] = &["method", "path", "params", "query", "headers", "operation", "text", "data", "caller"];
const RESULT: &[&str] = &["status", "headers", "text", "data", "fault"];

/// Each name, with its fields if they are fixed.
pub const ROOTS: [(&str, Option<&[&str]>); 5] = [
    ("request", Some(REQUEST)),
    ("result", Some(RESULT)),
    ("clipboard", None),
    ("item", Some(&["id", "attempt"])),
    ("error", None),
];

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub request: &'a Request,
    pub result: Option<&'a Reply>,
    pub clipboard: Option<&'a Clipboard>,
    pub id: ItemId,
    pub attempt: u32,
    /// What went wrong, for a response row.
    pub error: Option<&'a str>,
    /// A condition passes nothing on, so it may look in the `text` of a result that is only partly text.
    pub is_for_condition: bool,
}

/// The value of a name such as `request.query`.
enum Field<'a> {
    Made(Value),
    Form(Form),
    Held(Data<'a>),
}

type Found<'a> = Result<Option<Field<'a>>, Unreadable>;

impl Field<'_> {
    fn data(&self) -> Data<'_> {
        match self {
            Self::Made(value) => Data { root: Root::Tree(value), damage: None },
            Self::Form(form) => Data { root: Root::Tree(&form.fields), damage: form.damage.as_ref() },
            Self::Held(data) => *data,
        }
    }

    fn into_value(self) -> Option<Value> {
        match self {
            Self::Made(value) | Self::Form(Form { fields: value, .. }) => Some(value),
            Self::Held(data) => data.to_value().ok(),
        }
    }
}

impl<'a> Scope<'a> {
    /// Before anything has run.
    pub fn new(request: &'a Request, id: ItemId) -> Self {
        Self { request, result: None, clipboard: None, id, attempt: 0, error: None, is_for_condition: false }
    }

    /// Whether a path leads into what the activity does not have: a result, a fault or a value on the clipboard. That
    /// is a plain fact, where a missing field of a body may mean that the body is not what was expected.
    pub(super) fn is_known_to_be_absent(&self, path: &str) -> bool {
        let mut names = path.split(['.', '[']);
        match (names.next(), names.next()) {
            (Some("result"), _) if self.result.is_none() => true,
            (Some(root @ "clipboard"), Some(name)) | (Some(root @ "result"), Some(name @ "fault")) => {
                matches!(self.field(root, name), Ok(None))
            }
            _ => false,
        }
    }

    /// About how many bytes of `root` are read. It may stop counting once it has passed `enough`.
    pub(super) fn weight(&self, root: &str, reads: &Reads, enough: usize) -> usize {
        match root {
            "request" if reads_body(reads) => self.request.message.weight(),
            "request" => self.request.query.as_ref().map_or(0, String::len),
            "result" if reads_body(reads) => self.result.map_or(0, |reply| reply.message.weight()),
            "clipboard" => {
                let is_read = |name: &str| reads.needs_a_value() || reads.fields.contains_key(name);
                let read = self.clipboard.into_iter().flatten().filter(|(name, _)| is_read(name));
                read.map(|(_, value)| weight(value, enough)).sum()
            }
            _ => 0,
        }
    }

    /// As much of `root` as is read.
    pub(super) fn bind(&self, root: &str, reads: &Reads) -> Result<Cel<'static>, Unreadable> {
        if root == "error" {
            return Ok(Box::new(CelString::from(self.error.unwrap_or_default().to_owned())));
        }
        let field = |name: &str, reads: &Reads| match self.field(root, name)? {
            Some(Field::Held(Data { root: Root::Tree(saved), .. })) if root == "clipboard" => {
                pick_saved(saved, reads).map(Some)
            }
            field => field.map(|field| pick(field.data(), reads)).transpose(),
        };
        if !reads.needs_a_value() {
            return picked(reads, field);
        }
        let mut fields = Vec::new();
        for name in self.names_in(root) {
            fields.extend(field(name, Reads::WHOLE)?.map(|value| (name.to_owned(), value)));
        }
        Ok(map(fields))
    }

    fn names_in(&self, root: &str) -> Vec<&'a str> {
        match ROOTS.iter().find(|(name, _)| *name == root) {
            Some((_, Some(fixed))) => fixed.to_vec(),
            _ => self.clipboard.iter().flat_map(|values| values.keys()).map(String::as_str).collect(),
        }
    }

    fn field(&self, root: &str, name: &str) -> Found<'a> {
        match (root, name, self.result) {
            ("request", ..) => request_field(self.request, name),
            ("result", "text", Some(reply)) if self.is_for_condition && !reply.is_cut() => {
                Ok(Some(Field::Made(reply.text()?.text.into())))
            }
            ("result", _, result) => result.map_or(Ok(None), |reply| reply_field(reply, name)),
            ("item", "id", _) => Ok(Some(Field::Made(self.id.to_string().into()))),
            ("item", ..) => Ok(Some(Field::Made(self.attempt.into()))),
            _ => {
                let value = self.clipboard.and_then(|values| values.get(name));
                Ok(value.map(|value| Field::Held(Data { root: Root::Tree(value), damage: None })))
            }
        }
    }
}

/// For what is read of a request or a result.
pub(super) fn reads_body(reads: &Reads) -> bool {
    reads.needs_a_value() || ["text", "data", "fault"].iter().any(|field| reads.fields.contains_key(*field))
}

fn weight(value: &Value, enough: usize) -> usize {
    let add = |sum: usize, part| if sum > enough { Err(sum) } else { Ok(sum + weight(part, enough - sum)) };
    let (Ok(sum) | Err(sum)) = match value {
        Value::String(text) => Ok(text.len()),
        Value::Array(elements) => elements.iter().try_fold(0, add),
        Value::Object(fields) => fields.values().try_fold(0, add),
        _ => Ok(0),
    };
    sum + 2
}

/// The clipboard is JSON, so the `data` of a saved XML result has lost its attributes, and its elements look like any
/// maps. Where that matters, `data` is read again from the result's `text`.
fn pick_saved(saved: &Value, reads: &Reads) -> Result<Cel<'static>, Unreadable> {
    let tree = |value, reads: &Reads| pick(Data { root: Root::Tree(value), damage: None }, reads);
    let needs_xml = |data: &&Reads| data.has_elements() || data.any_name(&|name| name.starts_with(xml::ATTRIBUTE));
    let text = reads.fields.get("data").filter(needs_xml).and(saved["text"].as_str());
    let Some(text) = text.filter(|text| text.trim_start().starts_with('<') && !reads.needs_a_value()) else {
        return tree(saved, reads);
    };
    let message = Message::typed("text/xml; charset=utf-8", text.to_owned());
    picked(reads, |name, reads| match message.data_as_parsed() {
        Ok(Some(data)) if name == "data" => pick(data, reads).map(Some),
        _ => saved.get(name).map(|value| tree(value, reads)).transpose(),
    })
}

fn request_field<'a>(request: &'a Request, name: &str) -> Found<'a> {
    let value = match name {
        "method" => Some(request.method.as_str().into()),
        "path" => Some(request.path.as_str().into()),
        "params" => Some(json!(request.params)),
        "query" => {
            return Ok(Some(Field::Form(Form::urlencoded(
                request.query.as_deref().unwrap_or_default().as_bytes(),
                None,
            ))));
        }
        "operation" => request.operation.as_deref().map(Value::from),
        "caller" => request.caller.as_ref().map(|caller| json!(caller)),
        "headers" => Some(headers(&request.message.headers)),
        "text" => Some(request.message.text()?.into()),
        _ => return Ok(request.message.data_as_parsed()?.map(Field::Held)),
    };
    Ok(value.map(Field::Made))
}

fn reply_field<'a>(reply: &'a Reply, name: &str) -> Found<'a> {
    let value = match name {
        "status" => Some(reply.status.as_u16().into()),
        "fault" => Fault::find(&reply.message).map(|fault| json!(fault)),
        "headers" => Some(headers(&reply.message.headers)),
        "text" => match reply.text().and_then(Decoded::whole) {
            Ok(text) => Some(text.into()),
            Err(cause) if reply.is_cut() && reply.status.is_success() => return Err(cause),
            // A file has no text.
            Err(_) => None,
        },
        _ => return Ok(reply.data()?.map(Field::Held)),
    };
    Ok(value.map(Field::Made))
}

fn headers(headers: &HeaderMap) -> Value {
    let joined = |name| {
        let values: Vec<_> =
            headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        Value::from(values.join(", "))
    };
    headers.keys().map(|name| (name.as_str(), joined(name))).collect()
}

/// All of a request that can be read, as expressions see it.
pub fn request_document(request: &Request) -> Value {
    offload::compute(request.message.is_costly_to_read(), || document(REQUEST, |name| request_field(request, name)))
}

/// All of a reply that can be read, as expressions see it.
pub fn reply_document(reply: &Reply) -> Value {
    offload::compute(reply.message.is_costly_to_read(), || document(RESULT, |name| reply_field(reply, name)))
}

fn document<'a>(names: &[&str], field: impl Fn(&str) -> Found<'a>) -> Value {
    let fields = names.iter().filter_map(|name| Some(((*name).to_owned(), field(name).ok()??.into_value()?)));
    Value::Object(fields.collect::<Map<_, _>>())
}
