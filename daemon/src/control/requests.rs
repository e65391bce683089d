//! Requests that an operator makes by hand: a queued call, and a trial of a service.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use raincheck_common::api::{Answer, Refusal, RefusalCode};
use raincheck_common::data::Data;
use raincheck_common::item::{Receipt, Status};
use raincheck_common::trial::{Call, Trial, TrialRequest};

use super::Controller;
use super::names::require_known;
use crate::config::{Config, Matched, Plan};
use crate::connector::strip_hop_by_hop;
use crate::expr::Scope;
use crate::model::coding::Decoded;
use crate::model::path::canonical;
use crate::model::{Message, Request, Spelling, TargetKind, has_dot_segment, header};
use crate::queue::{Facts, Item, Keys, Sent, Start, reply_view};
use crate::service::{self, DryRun};
use crate::store::{Placed, Write};

fn invalid(text: impl ToString) -> Refusal {
    RefusalCode::Invalid.because(text)
}

fn request(config: &Config, method: &str, path: &str, headers: &[(String, String)], body: Data) -> Answer<Request> {
    let method =
        method.to_ascii_uppercase().parse().map_err(|_| invalid(format!("`{method}` is not an HTTP method")))?;
    let path = if path.is_empty() || path.starts_with(['/', '?']) { path.to_owned() } else { format!("/{path}") };
    if has_dot_segment(path.split('?').next().unwrap_or_default())
        || path.contains('#')
        || format!("/{path}").parse::<PathAndQuery>().is_err()
    {
        return Err(invalid("the path has a dot segment, or a character that must be percent-encoded"));
    }
    if body.0.len() > config.daemon.max_body() {
        return Err(invalid(format!("the body is over the limit of {} bytes", config.daemon.max_body())));
    }
    let pair = |(name, value): &(String, String)| {
        let pair = HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        pair.ok_or_else(|| invalid(format!("the header `{name}` is not valid")))
    };
    let spelling = Spelling::of(headers.iter().map(|(name, _)| name.as_str()));
    let mut headers = headers.iter().map(pair).collect::<Answer<HeaderMap>>()?;
    strip_hop_by_hop(&mut headers);
    header::remove_own(&mut headers);
    if Decoded::new(&body.0, None)
        .whole()
        .is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok())
    {
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    }
    let mut message = Message::new(headers, body.0);
    message.spelling = spelling;
    Ok(Request { method, message, ..Request::default() }.at(&path))
}

/// Where the operator has not said, it is a request that the service's endpoint would take.
fn trial_request(config: &Config, plan: &Plan, asked: TrialRequest) -> Answer<Request> {
    let TrialRequest { service: name, method, path, headers, body } = asked;
    let service = plan.service.as_ref();
    let Some(route) = service.and_then(|service| service.rest.as_ref()) else {
        let soap = service.and_then(|service| Some(service.soap.as_ref()?.path_in(&service.package)));
        return request(
            config,
            method.as_deref().unwrap_or("POST"),
            &path.or(soap).unwrap_or_default(),
            &headers,
            body,
        );
    };
    let method = method.as_deref().or(route.method.as_ref().map(Method::as_str)).unwrap_or("POST");
    let fill = |path: String, param| path.replace(&format!("{{{param}}}"), "1").replace(&format!("{{*{param}}}"), "1");
    let path = path.unwrap_or_else(|| route.params().fold(route.path.clone(), fill));
    let request = request(config, method, &path, &headers, body)?;
    match config.routes.find(&request.method, &canonical(&request.path)) {
        Ok(Matched { service, params }) if **service == *name => Ok(Request { params, ..request }),
        _ => Err(invalid(format!("that is not a request for the route {route}"))),
    }
}

impl Controller {
    pub(super) async fn call(&self, call: Call) -> Answer<Receipt> {
        let (queue, runtime) = (&self.engine.queue, self.engine.runtime.load_full());
        let config = &runtime.config;
        require_known("connector", &call.connector, config.connectors.keys().map(|name| &**name))?;
        let plan = config.plan(TargetKind::Connector, &call.connector).ok_or_else(|| invalid("it cannot be called"))?;
        let (method, path) = (call.method.as_deref().unwrap_or("POST"), call.path.as_deref().unwrap_or_default());
        let (request, id) = (request(config, method, path, &call.headers, call.body)?, queue.store.mint());
        let routed = plan.queue_for(&Scope::new(&request, id)).map_err(invalid)?;
        let item = Item::new(plan, id, routed.clone(), request, Facts::default(), Keys::default(), queue.now());
        let write = Write::new_item(item.after(Duration::from_millis(call.delay_ms)).encode());
        match queue.write(write, Start::IfFree).await? {
            Placed::Stored(_) => Ok(Receipt { id: id.to_string(), status: Status::Scheduled }),
            _ => Err(RefusalCode::Unavailable.because(format!("the queue {routed} is full"))),
        }
    }

    pub(super) async fn trial(&self, asked: TrialRequest) -> Answer<Trial> {
        let runtime = self.engine.runtime.load_full();
        let config = &runtime.config;
        require_known("service", &asked.service, config.services.keys().map(|name| &**name))?;
        let plan = config.plan(TargetKind::Service, &asked.service).ok_or_else(|| invalid("it cannot be tried"))?;
        let request = trial_request(config, plan, asked)?;
        let tried =
            service::dry_run(&self.engine, &runtime, plan, request).await.map_err(|problem| invalid(problem.text))?;
        let (DryRun { conditions, steps, outcome, summary }, mask) = (tried, runtime.mask(&plan.target));
        let sent = Sent { request: &Default::default(), connectors: &outcome.credentials };
        let result = outcome.reply.map(|mut reply| {
            let echoes = sent.echoes(&mut reply);
            reply_view(&reply, &mask.result(&reply, &echoes))
        });
        Ok(Trial {
            conditions,
            steps,
            verdict: outcome.ending.verdict(),
            error: outcome.error,
            outcome: summary,
            result,
        })
    }
}
