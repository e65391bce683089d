//! Which of a service's bodies need not be held in memory, because nothing reads or stores them.

use super::{Action, Config, ConnectorAuth, Response, Service, Step};
use crate::expr::Expr;

#[derive(Clone, Copy, Debug, Default)]
pub struct Bodies {
    /// Nothing reads or stores the request's body, and it is sent on only once.
    pub request_streams: bool,
    /// The last step that has a result. If all goes well, that is the caller's reply.
    pub last_result: Option<usize>,
    /// A caller who waits is sent the result's body as it is.
    pub result_is_relayed: bool,
    /// Something reads the body of the last result.
    pub result_is_read: bool,
}

impl Bodies {
    pub(super) fn of(service: &Service, config: &Config, can_queue: bool) -> Self {
        let has_result = |step: &Step| !matches!(step.action, Action::Set(_)) && !config.is_queued_call(step);
        let last_result = service.steps.iter().rposition(has_result);
        let (last, after) = service.steps[last_result.unwrap_or(0)..].split_at(service.steps.len().min(1));
        Self {
            request_streams: !can_queue && request_streams(service, config),
            last_result,
            result_is_relayed: !service.one_way && (service.rest.is_some() || service.passes_soap_through()),
            result_is_read: last.iter().any(|step| step.save.is_some())
                || readers(service, last, config)
                    .chain(after.iter().flat_map(Step::expressions))
                    .any(|expr| expr.reads_body_of("result")),
        }
    }
}

/// The expressions that are worked out once one of these steps has a result.
pub(super) fn readers<'a>(
    service: &'a Service,
    steps: &'a [Step],
    config: &'a Config,
) -> impl Iterator<Item = &'a Expr> {
    let connectors = steps.iter().filter_map(|step| config.connectors.get(step.connector()?));
    let conditions = connectors.map(|connector| connector.conditions()).chain([service.conditions()]);
    let conditions = conditions.flat_map(|conditions| conditions.all().map(|(_, condition)| condition));
    conditions.chain(service.response.iter().flat_map(Response::expressions))
}

fn request_streams(service: &Service, config: &Config) -> bool {
    // A message is sent whole, a signature covers the whole body, and a call with a revoked token is sent twice.
    let takes_a_stream = |name| {
        let to = config.connectors.get(name);
        to.is_some_and(|to| to.url.is_some() && to.sign.is_none() && !matches!(to.auth, Some(ConnectorAuth::Oauth2(_))))
    };
    let mut users =
        service.steps.iter().filter(|step| matches!(step.action, Action::Forward { .. } | Action::Worker { .. }));
    let is_sent_once = users.next().and_then(Step::connector).is_some_and(takes_a_stream) && users.next().is_none();
    let mut expressions =
        readers(service, &service.steps, config).chain(service.steps.iter().flat_map(Step::expressions));
    is_sent_once
        && service.rest.is_some()
        && service.schema.is_none()
        && service.max_body.is_none()
        && !config.daemon.limits_every_body()
        && !expressions.any(|expr| expr.reads_body_of("request"))
}
