//! The names that expressions see.

use cel::common::types::CelString;
use http::HeaderMap;
use serde_json::{Map, Value, json};

use super::convert::{Cel, Picked, map, pick};
use super::reads::Reads;
use crate::model::json::Json;
use crate::model::soap::Fault;
use crate::model::{Clipboard, Data, ItemId, Message, Reply, Request, Unreadable};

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
}

/// The value of a name such as `request.query`.
enum Field<'a> {
    Made(Value),
    Held(Data<'a>),
}

type Found<'a> = Result<Option<Field<'a>>, Unreadable>;

impl Field<'_> {
    fn pick<'r>(&self, reads: &'r Reads) -> Cel<'r> {
        match *self {
            Self::Made(ref value) => pick(value, reads),
            Self::Held(Data::Tree(value)) => pick(value, reads),
            Self::Held(Data::Flat(node)) => pick(node, reads),
        }
    }

    fn into_value(self) -> Value {
        match self {
            Self::Made(value) => value,
            Self::Held(Data::Tree(value)) => value.clone(),
            Self::Held(Data::Flat(node)) => node.to_value(),
        }
    }
}

impl<'a> Scope<'a> {
    /// Before anything has run.
    pub fn new(request: &'a Request, id: ItemId) -> Self {
        Self { request, result: None, clipboard: None, id, attempt: 0, error: None }
    }

    /// As much of `root` as is read.
    pub(super) fn bind<'r>(&self, root: &str, reads: &'r Reads) -> Result<Cel<'r>, Unreadable> {
        if root == "error" {
            return Ok(Box::new(CelString::from(self.error.unwrap_or_default().to_owned())));
        }
        let picked = |name: &str, reads| Ok(self.field(root, name)?.map(|field| field.pick(reads)));
        if !reads.needs_a_value() {
            let fields = reads.fields.iter().map(|(name, reads)| Ok((name.as_str(), picked(name, reads)?)));
            return Ok(Box::new(fields.collect::<Result<Picked<'r>, _>>()?));
        }
        let mut fields = Vec::new();
        for name in self.names_in(root) {
            fields.extend(picked(name, Reads::WHOLE)?.map(|value| (name, value)));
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
        match (root, name) {
            ("request", _) => request_field(self.request, name),
            ("result", _) => self.result.map_or(Ok(None), |reply| reply_field(reply, name)),
            ("item", "id") => Ok(Some(Field::Made(self.id.to_string().into()))),
            ("item", _) => Ok(Some(Field::Made(self.attempt.into()))),
            _ => Ok(self.clipboard.and_then(|values| values.get(name)).map(Data::Tree).map(Field::Held)),
        }
    }
}

fn request_field<'a>(request: &'a Request, name: &str) -> Found<'a> {
    let value = match name {
        "method" => Some(request.method.as_str().into()),
        "path" => Some(request.path.as_str().into()),
        "params" => Some(json!(request.params)),
        "query" => Some(Message::form(request.query.as_deref().unwrap_or_default()).into()),
        "operation" => request.operation.as_deref().map(Value::from),
        "caller" => request.caller.as_ref().map(|caller| json!(caller)),
        _ => return message_field(&request.message, name),
    };
    Ok(value.map(Field::Made))
}

fn reply_field<'a>(reply: &'a Reply, name: &str) -> Found<'a> {
    match name {
        "status" => Ok(Some(Field::Made(reply.status.as_u16().into()))),
        "fault" => Ok(Fault::find(&reply.message).map(|fault| Field::Made(json!(fault)))),
        _ if reply.status.is_success() => message_field(&reply.message, name),
        // An error page is often not what it claims to be, and its status already says what happened.
        _ => Ok(message_field(&reply.message, name).unwrap_or_default()),
    }
}

fn message_field<'a>(message: &'a Message, name: &str) -> Found<'a> {
    Ok(match name {
        "headers" => Some(Field::Made(headers(&message.headers))),
        "text" => Some(Field::Made(message.text()?.into())),
        "data" => message.data_as_parsed()?.map(Field::Held),
        _ => None,
    })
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
    document(REQUEST, |name| request_field(request, name))
}

/// All of a reply that can be read, as expressions see it.
pub fn reply_document(reply: &Reply) -> Value {
    document(RESULT, |name| reply_field(reply, name))
}

fn document<'a>(names: &[&str], field: impl Fn(&str) -> Found<'a>) -> Value {
    let fields = names.iter().filter_map(|name| Some(((*name).to_owned(), field(name).ok()??.into_value())));
    Value::Object(fields.collect::<Map<_, _>>())
}
