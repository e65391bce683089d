//! From a request's path to what serves it.

use http::header::ALLOW;
use http::{Method, StatusCode};
use hyper::body::Incoming;

use super::rest::{self, Response, respond};
use super::{describe, items, soap};
use crate::activity::Engine;
use crate::auth::Peer;
use crate::config::NoRoute;
use crate::model::{Message, Reply, has_dot_segment};

pub async fn route(engine: &Engine, peer: &Peer, request: http::Request<Incoming>) -> Response {
    let runtime = engine.runtime.load_full();
    let (head, body) = request.into_parts();
    let path = head.uri.path();
    if has_dot_segment(path) {
        return respond(Reply::problem(StatusCode::BAD_REQUEST, "the path has a dot segment"));
    }
    if let Some(own) = path.strip_prefix("/_") {
        let reads = matches!(head.method, Method::GET | Method::HEAD);
        return respond(match own {
            "health" | "ready" if !reads => not_allowed(&[Method::GET]),
            "health" => Reply::new(StatusCode::OK, Message::typed("application/json", r#"{"status":"alive"}"#)),
            "ready" => readiness(engine),
            _ if own.starts_with("items/") => Box::pin(items::serve(engine, &runtime, peer, head)).await,
            _ => match own.strip_prefix("packages/").and_then(|rest| rest.strip_suffix("/openapi.json")) {
                Some(package) if reads => describe::openapi(&runtime.config, package, peer, &head),
                Some(_) => not_allowed(&[Method::GET]),
                None => not_found(),
            },
        });
    }
    if let Some(endpoint) = runtime.config.soap_endpoints.get(path) {
        return respond(Box::pin(soap::serve(engine, &runtime, endpoint, peer, head, body)).await);
    }
    match runtime.config.routes.find(&head.method, path) {
        Ok((name, params)) => match runtime.services.get(name) {
            Some((plan, _)) => respond(rest::serve(engine, &runtime, plan, peer, head, params, body).await),
            None => respond(not_found()),
        },
        Err(NoRoute::NotFound) => respond(not_found()),
        Err(NoRoute::OnlyWith(methods)) => respond(not_allowed(&methods)),
    }
}

fn readiness(engine: &Engine) -> Reply {
    if engine.is_draining() {
        Reply::problem(StatusCode::SERVICE_UNAVAILABLE, "this node is draining")
    } else if engine.queue.trouble().is_some() || !engine.queue.lease.is_held() {
        Reply::problem(StatusCode::SERVICE_UNAVAILABLE, "the store cannot be written")
    } else {
        Reply::new(StatusCode::OK, Message::typed("application/json", r#"{"status":"ready"}"#))
    }
}

fn not_found() -> Reply {
    Reply::problem(StatusCode::NOT_FOUND, "no service has this path")
}

pub fn not_allowed(methods: &[Method]) -> Reply {
    let mut names: Vec<_> = methods.iter().map(Method::as_str).collect();
    names.sort_unstable();
    let names = names.join(", ");
    let mut reply = Reply::problem(StatusCode::METHOD_NOT_ALLOWED, &format!("this path takes {names}"));
    reply.message.headers.extend(names.parse().ok().map(|value| (ALLOW, value)));
    reply
}
