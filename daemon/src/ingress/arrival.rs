//! An HTTP request as it reaches a protocol.

use http::header::ALLOW;
use http::request::Parts;
use http::{Method, StatusCode};
use hyper::body::Incoming;

use crate::auth::Peer;
use crate::model::{Reply, Spelling};

/// A request whose body has not been read yet.
pub struct Arrival<'a> {
    pub peer: &'a Peer,
    pub head: Parts,
    pub spelling: Spelling,
    pub body: Incoming,
}

pub fn not_allowed(methods: &[Method]) -> Reply {
    let mut names: Vec<_> = methods.iter().map(Method::as_str).collect();
    names.extend((names.contains(&"GET") && !names.contains(&"HEAD")).then_some("HEAD"));
    names.sort_unstable();
    let names = names.join(", ");
    let mut reply = Reply::problem(StatusCode::METHOD_NOT_ALLOWED, &format!("this path takes {names}"));
    reply.message.headers.extend(names.parse().ok().map(|value| (ALLOW, value)));
    reply
}
