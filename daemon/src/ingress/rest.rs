//! REST services.

use std::collections::BTreeMap;
use std::fmt::Write;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, LOCATION, RETRY_AFTER, SET_COOKIE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use hyper::body::Incoming;
use raincheck_common::item::Status;

use super::arrival::Arrival;
use super::{body, prefer};
use crate::activity::{Engine, Runtime};
use crate::auth::{Identity, Peer};
use crate::config::Plan;
use crate::model::{Body, ItemId, Message, Reply, Request, header};
use crate::net::case;
use crate::package::Package;
use crate::service::{self, Answer, Answered, Origin, Problem, Submission};

pub type Response = http::Response<Body>;

/// What is done with a request's body before it is submitted.
#[derive(Clone, Copy)]
pub struct Intake {
    pub limit: usize,
    pub may_stream: bool,
}

pub async fn serve(
    engine: &Engine,
    runtime: &Runtime,
    plan: &Plan,
    arrival: Arrival<'_>,
    params: BTreeMap<String, String>,
) -> Reply {
    let (peer, service) = (arrival.peer, plan.service.as_deref());
    let (mut request, body) = request_of(arrival);
    request.params = params;
    // A backend's reply to a HEAD would have no body for the service's expressions to read.
    let is_for_get =
        || service.and_then(|service| service.rest.as_ref()).is_some_and(|route| route.method == Some(Method::GET));
    if request.method == Method::HEAD && (plan.bodies.result_is_read || plan.steps.len() > 1) && is_for_get() {
        request.method = Method::GET;
    }
    let intake = Intake { limit: runtime.config.max_body_of(service), may_stream: plan.bodies.request_streams };
    let write = |answered| reply_of(answered, service.is_some_and(|service| service.one_way));
    match receive(runtime, runtime.package_of(plan), peer, &mut request, body, intake).await {
        Ok(identity) => submit(engine, runtime, plan, peer, request, identity, write).await,
        Err(problem) => {
            service::note_refusal(runtime, plan, &problem);
            write(service::refuse(plan, &request, problem))
        }
    }
}

/// Submits a request with the preferences in its headers. `write` puts the answer in the protocol's own words.
pub async fn submit(
    engine: &Engine,
    runtime: &Runtime,
    plan: &Plan,
    peer: &Peer,
    mut request: Request,
    identity: Identity,
    write: impl FnOnce(Answered) -> Reply,
) -> Reply {
    if plan.may_be_costly(&request.message)
        && let Err(problem) = Box::pin(body::room_to_work_on(&request.message)).await
    {
        service::note_refusal(runtime, plan, &problem);
        return write(service::refuse(plan, &request, problem));
    }
    let preferences = if plan.can_queue { prefer::take(&mut request.message.headers) } else { Default::default() };
    let (prefer_async, wait) = (preferences.respond_async, preferences.wait);
    let submission =
        Submission { request, origin: Origin::Caller, identity, tls: peer.tls, prefer_async, wait, defect: None };
    let answered = service::submit(engine, runtime, plan, submission).await;
    let applied = prefer_async && matches!(answered.answer, Answer::Receipt { .. });
    let mut reply = write(answered);
    if applied {
        reply.message.headers.insert(header::PREFERENCE_APPLIED, HeaderValue::from_static("respond-async"));
    }
    reply
}

/// The request has no body yet.
pub fn request_of(Arrival { peer, head, spelling, body }: Arrival<'_>) -> (Request, Incoming) {
    let (path, query) = (head.uri.path().to_owned(), head.uri.query().map(str::to_owned));
    let mut message = Message::new(head.headers, Bytes::new());
    message.spelling = spelling;
    (Request { method: head.method, path, query, message, connection: peer.connection, ..Request::default() }, body)
}

/// Identifies the caller and reads the body. A caller who is refused has not had their body read, unless it is signed.
pub async fn receive(
    runtime: &Runtime,
    package: Option<&Package>,
    peer: &Peer,
    request: &mut Request,
    body: Incoming,
    Intake { limit, may_stream }: Intake,
) -> Result<Identity, Problem> {
    let package = package.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "there is no such package"))?;
    let Message { headers, body: bytes, .. } = &mut request.message;
    let identity = if runtime.auth.needs_body(&package.config) {
        *bytes = body::read(body, headers, limit).await?.into();
        identify(runtime, package, peer, headers, Some(bytes)).await?
    } else {
        let identity = identify(runtime, package, peer, headers, None).await?;
        if may_stream && !body::is_short(&body) {
            *bytes = Box::pin(body::stream(body)).await?;
        } else {
            *bytes = body::read(body, headers, limit).await?.into();
        }
        identity
    };
    request.caller.clone_from(&identity.caller);
    Ok(identity)
}

pub async fn identify(
    runtime: &Runtime,
    package: &Package,
    peer: &Peer,
    headers: &mut HeaderMap,
    body: Option<&[u8]>,
) -> Result<Identity, Problem> {
    runtime.auth.identify(&package.config, peer, headers, body).await.map_err(|denied| {
        if denied.status.is_client_error() {
            package.count_refusal();
        }
        denied.into()
    })
}

pub fn reply_of(answered: Answered, one_way: bool) -> Reply {
    let Answered { answer, row, cookie, .. } = answered;
    let result_status = if let Answer::Result { reply, .. } = &answer { Some(reply.status) } else { None };
    let mut reply = match answer {
        Answer::Result { succeeded: true, .. } if one_way => Reply::empty(StatusCode::ACCEPTED),
        // A condition rejected it, and with no body only the status can say so.
        Answer::Result { reply, .. } if one_way && reply.status.is_success() => Reply::empty(StatusCode::BAD_GATEWAY),
        Answer::Result { reply, .. } => reply,
        Answer::Receipt { id, status, .. } => receipt(id, status),
        Answer::Problem(problem) => problem_reply(problem),
    };
    if one_way {
        replace_body(&mut reply, Body::default());
    }
    if let Some(row) = row {
        reply.status = row.status.unwrap_or(reply.status);
        if row.has_body {
            replace_body(&mut reply, row.message.body);
        }
        reply.message.headers.extend(row.message.headers);
        reply.message.spelling.update(&row.message.spelling);
    }
    if let Some(status) = result_status.filter(|_| reply.is_incomplete()) {
        reply = problem_reply(Problem::result_too_long(status));
        reply.message.headers.insert(header::CUT, HeaderValue::from_static("true"));
    }
    cookie.into_iter().for_each(|cookie| _ = reply.message.headers.append(SET_COOKIE, cookie));
    reply
}

/// The headers that described the old body go with it.
fn replace_body(reply: &mut Reply, body: Body) {
    header::remove_where(&mut reply.message.headers, |name, _| {
        name.as_str().starts_with("content-") || ["etag", "digest", "repr-digest"].contains(&name.as_str())
    });
    reply.message.body = body;
}

pub fn receipt(id: ItemId, status: Status) -> Reply {
    const BEFORE_ID: &str = "/_items/";
    // One buffer, for the location and then the body.
    let mut text = String::with_capacity(128);
    _ = write!(text, "{BEFORE_ID}{id}");
    let location_ends = text.len();
    text += "{\"id\":\"";
    text.extend_from_within(BEFORE_ID.len()..location_ends);
    _ = write!(text, "\",\"status\":\"{status}\"}}");
    let mut body = Bytes::from(text);
    let location = body.split_to(location_ends);
    let id = location.slice(BEFORE_ID.len()..);
    let mut message = Message::typed("application/json", body);
    for (name, value) in [(LOCATION, location), (header::ITEM, id)] {
        message.headers.extend(HeaderValue::from_maybe_shared(value).ok().map(|value| (name, value)));
    }
    message.headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    Reply::new(StatusCode::ACCEPTED, message)
}

pub fn problem_reply(problem: Problem) -> Reply {
    let mut reply = Reply::problem(problem.status, &problem.text);
    let headers = &mut reply.message.headers;
    headers.extend(problem.challenge.map(|challenge| (WWW_AUTHENTICATE, challenge)));
    headers.extend(problem.retry_after.map(|wait| (RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into())));
    reply
}

pub fn respond(reply: Reply) -> Response {
    let Reply { status, message: Message { mut headers, body, spelling, .. } } = reply;
    // Only the reply to a HEAD has a length that is not its body's.
    if !body.is_empty() {
        headers.remove(CONTENT_LENGTH);
    }
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    *response.extensions_mut() = case::extensions(&spelling);
    response
}
