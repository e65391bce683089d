//! Answering a web page from another origin, as the Fetch standard has it.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, SET_COOKIE, VARY,
};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode};

use crate::config::{Config, Cors};
use crate::model::{Name, Reply, header};

/// How long a browser may remember a preflight, and so how long a reload may take to reach it.
const MAX_AGE_SECONDS: u32 = 600;

/// The `cors` of the package that a reply is from. A reply from no package, such as a 404, tells nothing, so any page
/// that may call some package may read it.
pub fn policy<'a>(config: &'a Config, package: Option<&Name>, origin: Option<&HeaderValue>) -> Option<&'a Cors> {
    match package {
        Some(package) => config.packages.get(package)?.cors.as_ref(),
        None => {
            let origin = origin?;
            let allowing = config.packages.values().filter_map(|package| package.cors.as_ref());
            allowing.filter(|cors| cors.allows(origin)).max_by_key(|cors| cors.credentials)
        }
    }
}

/// The method that a preflight asks about. `None` for any other request.
pub fn asked_method(head: &Parts) -> Option<Method> {
    let is_preflight = head.method == Method::OPTIONS && head.headers.contains_key(ORIGIN);
    Method::from_bytes(is_preflight.then(|| head.headers.get(ACCESS_CONTROL_REQUEST_METHOD))??.as_bytes()).ok()
}

/// A browser sends it with no credentials, so it is never checked for them, stored or passed on.
pub fn preflight(cors: &Cors, head: &Parts) -> Reply {
    let origin = head.headers.get(ORIGIN).filter(|origin| cors.allows(origin));
    let mut reply = match origin {
        Some(_) => Reply::empty(StatusCode::NO_CONTENT),
        None => Reply::problem(StatusCode::FORBIDDEN, "this origin is not in the package's cors.origins"),
    };
    allow(cors, origin, &mut reply);
    if origin.is_some() {
        let headers = &mut reply.message.headers;
        for (asked, allowed) in [
            (ACCESS_CONTROL_REQUEST_METHOD, ACCESS_CONTROL_ALLOW_METHODS),
            (ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_ALLOW_HEADERS),
        ] {
            headers.extend(head.headers.get_all(asked).iter().map(|value| (allowed.clone(), value.clone())));
        }
        headers.insert(ACCESS_CONTROL_MAX_AGE, MAX_AGE_SECONDS.into());
    }
    reply
}

/// Lets the page read all of the reply, if its origin is allowed. The package's word replaces any of the backend's.
pub fn allow(cors: &Cors, origin: Option<&HeaderValue>, reply: &mut Reply) {
    let headers = &mut reply.message.headers;
    header::remove_where(headers, |name, _| name.as_str().starts_with("access-control-"));
    if let Some(origin) = origin.filter(|origin| cors.allows(origin)) {
        // They are named, because `*` means nothing in a reply to a request with credentials.
        let names: Vec<_> = headers.keys().filter(|name| **name != SET_COOKIE).map(HeaderName::as_str).collect();
        let exposed = (!names.is_empty()).then(|| names.join(", ").parse().ok()).flatten();
        headers.extend(exposed.map(|names| (ACCESS_CONTROL_EXPOSE_HEADERS, names)));
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        if cors.credentials {
            headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
    }
    headers.append(VARY, HeaderValue::from_static("Origin"));
}
