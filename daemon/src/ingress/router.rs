//! From a request's path to what serves it.

use http::header::ORIGIN;
use http::{Method, StatusCode};

use super::arrival::{Arrival, not_allowed};
use super::{cors, describe, forwarding, items, rest, soap};
use crate::activity::{Engine, Runtime};
use crate::config::{Matched, NoRoute, is_own_path};
use crate::model::path::canonical;
use crate::model::{Message, Name, Reply, has_dot_segment};

pub async fn route(engine: &Engine, mut arrival: Arrival<'_>) -> Reply {
    let runtime = engine.runtime.load_full();
    let (config, origin) = (&runtime.config, arrival.head.headers.get(ORIGIN).cloned());
    forwarding::take_over(&mut arrival.head, arrival.peer, &config.daemon);
    if let Some(method) = cors::asked_method(&arrival.head) {
        let path = canonical(arrival.head.uri.path());
        let package = config.package_at(&method, &path).filter(|_| !is_own_path(&path));
        if let Some(policy) = cors::policy(config, package, origin.as_ref()) {
            return cors::preflight(policy, &arrival.head);
        }
    }
    let mut package = None;
    let mut reply = serve(engine, &runtime, arrival, &mut package).await;
    if let Some(policy) = cors::policy(config, package.as_ref(), origin.as_ref()) {
        cors::allow(policy, origin.as_ref(), &mut reply);
    }
    reply
}

/// Sets `package` to the one that the reply is from, if there is one.
async fn serve(engine: &Engine, runtime: &Runtime, arrival: Arrival<'_>, package: &mut Option<Name>) -> Reply {
    let (config, method, path) = (&runtime.config, &arrival.head.method, canonical(arrival.head.uri.path()));
    if has_dot_segment(&path) {
        return Reply::problem(StatusCode::BAD_REQUEST, "the path has a dot segment");
    } else if is_own_path(&path) {
        let path = path.into_owned();
        return Box::pin(serve_own(engine, runtime, &path, arrival, package)).await;
    } else if let Some(endpoint) = config.soap_endpoints.get(&*path) {
        if config.is_ambiguous(method, &path, package.insert(endpoint.package.clone())) {
            return ambiguous();
        }
        return Box::pin(soap::serve(engine, runtime, endpoint, arrival)).await;
    }
    let Matched { service, params } = match config.routes.find(method, &path) {
        Ok(matched) => matched,
        Err(NoRoute::NotFound) => return not_found(),
        Err(NoRoute::OnlyWith(methods)) => return not_allowed(&methods),
    };
    let Some((plan, _)) = runtime.services.get(service) else { return not_found() };
    package.clone_from(&plan.package);
    if package.as_ref().is_some_and(|package| config.is_ambiguous(method, &path, package)) {
        return ambiguous();
    }
    rest::serve(engine, runtime, plan, arrival, params).await
}

async fn serve_own(
    engine: &Engine,
    runtime: &Runtime,
    path: &str,
    arrival: Arrival<'_>,
    package: &mut Option<Name>,
) -> Reply {
    if let Some(item) = path.strip_prefix("/_items/") {
        return items::serve(engine, runtime, item, arrival, package).await;
    }
    let described = path.strip_prefix("/_packages/").and_then(|rest| rest.strip_suffix("/openapi.json"));
    match (path, described) {
        ("/_health" | "/_ready", _) | (_, Some(_)) if !matches!(arrival.head.method, Method::GET | Method::HEAD) => {
            not_allowed(&[Method::GET])
        }
        ("/_health", _) => Reply::new(StatusCode::OK, Message::typed("application/json", r#"{"status":"alive"}"#)),
        ("/_ready", _) => readiness(engine),
        (_, Some(package)) => describe::openapi(&runtime.config, package, &arrival.head),
        _ => not_found(),
    }
}

fn ambiguous() -> Reply {
    let text = "a backend might read this path as another package's; write it with no doubled or escaped slash, \
                no `;`, and in the letter case of its route";
    Reply::problem(StatusCode::BAD_REQUEST, text)
}

fn readiness(engine: &Engine) -> Reply {
    if engine.is_draining() {
        Reply::problem(StatusCode::SERVICE_UNAVAILABLE, "this node is draining")
    } else if engine.queue.trouble().is_some() || !engine.queue.has_lease() {
        Reply::problem(StatusCode::SERVICE_UNAVAILABLE, "the store cannot be written")
    } else {
        Reply::new(StatusCode::OK, Message::typed("application/json", r#"{"status":"ready"}"#))
    }
}

fn not_found() -> Reply {
    Reply::problem(StatusCode::NOT_FOUND, "no service has this path")
}
