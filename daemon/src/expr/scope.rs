//! The names that expressions see.

use std::borrow::Cow;
use std::collections::HashMap;

use http::HeaderMap;
use serde_json::{Map, Value, json};

use super::convert::pick;
use super::reads::Reads;
use crate::model::soap::Fault;
use crate::model::{Clipboard, ItemId, Message, Reply, Request, Unreadable};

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

type Field<'a> = Result<Option<Cow<'a, Value>>, Unreadable>;

impl<'a> Scope<'a> {
    /// Before anything has run.
    pub fn new(request: &'a Request, id: ItemId) -> Self {
        Self { request, result: None, clipboard: None, id, attempt: 0, error: None }
    }

    pub(super) fn bind(&self, root: &str, reads: &Reads) -> Result<cel::Value, Unreadable> {
        let all: Vec<&str> = match root {
            "error" => return Ok(self.error.unwrap_or_default().into()),
            _ if !reads.whole => reads.fields.keys().map(String::as_str).collect(),
            "clipboard" => self.clipboard.iter().flat_map(|values| values.keys()).map(String::as_str).collect(),
            _ => {
                ROOTS.iter().find(|(name, _)| *name == root).and_then(|(_, fields)| *fields).unwrap_or_default().into()
            }
        };
        let mut fields = HashMap::with_capacity(all.len());
        for name in all {
            if let Some(value) = self.field(root, name)? {
                let reads = reads.fields.get(name).filter(|_| !reads.whole).unwrap_or(reads);
                fields.insert(name.to_owned(), pick(&value, reads));
            }
        }
        Ok(fields.into())
    }

    fn field(&self, root: &str, name: &str) -> Field<'a> {
        match (root, name) {
            ("request", _) => request_field(self.request, name),
            ("result", _) => self.result.map_or(Ok(None), |reply| reply_field(reply, name)),
            ("item", "id") => Ok(Some(Cow::Owned(self.id.to_string().into()))),
            ("item", _) => Ok(Some(Cow::Owned(self.attempt.into()))),
            _ => Ok(self.clipboard.and_then(|values| values.get(name)).map(Cow::Borrowed)),
        }
    }
}

fn request_field<'a>(request: &'a Request, name: &str) -> Field<'a> {
    let value = match name {
        "method" => Some(request.method.as_str().into()),
        "path" => Some(request.path.as_str().into()),
        "params" => Some(json!(request.params)),
        "query" => Some(Message::form(request.query.as_deref().unwrap_or_default()).into()),
        "operation" => request.operation.as_deref().map(Value::from),
        "caller" => request.caller.as_ref().map(|caller| json!(caller)),
        _ => return message_field(&request.message, name),
    };
    Ok(value.map(Cow::Owned))
}

fn reply_field<'a>(reply: &'a Reply, name: &str) -> Field<'a> {
    match name {
        "status" => Ok(Some(Cow::Owned(reply.status.as_u16().into()))),
        "fault" => Ok(Fault::find(&reply.message).map(|fault| Cow::Owned(json!(fault)))),
        _ if reply.status.is_success() => message_field(&reply.message, name),
        // An error page is often not what it claims to be, and its status already says what happened.
        _ => Ok(message_field(&reply.message, name).unwrap_or_default()),
    }
}

fn message_field<'a>(message: &'a Message, name: &str) -> Field<'a> {
    Ok(match name {
        "headers" => Some(Cow::Owned(headers(&message.headers))),
        "text" => Some(Cow::Owned(message.text()?.into())),
        "data" => message.data()?.map(Cow::Borrowed),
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

fn document<'a>(names: &[&str], field: impl Fn(&str) -> Field<'a>) -> Value {
    let fields = names.iter().filter_map(|name| Some(((*name).to_owned(), field(name).ok()??.into_owned())));
    Value::Object(fields.collect::<Map<_, _>>())
}
