//! The `forward` step, which passes a request on as it came.

use http::HeaderMap;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, COOKIE};

use super::location;
use crate::activity::context::{StepContext, StepFailure, StepOutput};
use crate::activity::{identify, send};
use crate::config::{Connector, HeaderTemplate, Headers};
use crate::connector::Outbound;
use crate::expr::Template;
use crate::model::coding::Coding;
use crate::model::{Message, Name, Spelling, header};

pub async fn run(
    context: &StepContext<'_>,
    name: &Name,
    path: Option<&Template>,
    headers: &Headers<HeaderTemplate>,
) -> Result<StepOutput, StepFailure> {
    let (request, scope) = (&context.item.request, context.scope());
    let rendered = context.render_path(path)?;
    let (path, query) = match rendered.as_deref() {
        None => (request.path.as_str(), request.query.as_deref()),
        Some("") => ("", None),
        Some(path) => {
            path.split_once('?').map_or((path, request.query.as_deref()), |(path, query)| (path, Some(query)))
        }
    };
    let connector =
        context.setting.runtime.config.connectors.get(name).filter(|_| context.setting.plan.service.is_some());
    let mut message = request.message.with_room_for_headers(8);
    // A queued call is sent as its step made it.
    if let Some(connector) = connector {
        adapt(context, &mut message, name, connector);
    }
    headers.render_into(&mut message, &scope)?;
    let call = Outbound { connection: request.connection, ..Outbound::new(&request.method, path, query, message) };
    let mut output = send::send(context, name, call).await?;
    // A later step may need the backend's own address.
    if let Some((connector, reply)) = connector.zip(output.reply.as_mut())
        && (context.has_last_result() || !reply.status.is_success())
    {
        location::rewrite(reply, request, connector, path);
    }
    Ok(output)
}

/// Takes out of a service's request what must not go to this connector.
fn adapt(context: &StepContext<'_>, message: &mut Message, name: &Name, connector: &Connector) {
    if !identify::passes_callers_key(context, name) {
        message.headers.remove(header::IDEMPOTENCY_KEY);
    }
    let is_from_a_broker = context.setting.plan.service.as_ref().is_some_and(|service| service.amqp.is_some());
    match (is_from_a_broker, connector.broker.is_some()) {
        // Other names, such as `page-token`, are the sender's data, and have been on a broker already.
        (true, true) => header::remove_where(&mut message.headers, |name, _| [AUTHORIZATION, COOKIE].contains(name)),
        (true, false) => message.tidy_content_encoding(),
        (false, true) => {
            header::remove_credentials(&mut message.headers);
            // Properties' names are case-sensitive, so they must not depend on how each caller spells a header.
            message.spelling = Spelling::default();
        }
        (false, false)
            if context.setting.plan.can_queue
                || context.setting.plan.bodies.result_is_read
                || !context.has_last_result() =>
        {
            accept_only_readable(&mut message.headers);
        }
        (false, false) => {}
    }
}

/// Leaves out of `Accept-Encoding` whatever would make the result unreadable here.
fn accept_only_readable(headers: &mut HeaderMap) {
    if !headers.contains_key(ACCEPT_ENCODING) {
        return;
    }
    let offers = headers.get_all(ACCEPT_ENCODING).iter().flat_map(|list| list.to_str().unwrap_or("*").split(','));
    let is_readable = |offer: &&str| Coding::named(offer.split(';').next().unwrap_or_default()).is_some();
    let (readable, others): (Vec<_>, Vec<_>) = offers.map(str::trim).partition(is_readable);
    let offered = if readable.is_empty() { "identity".to_owned() } else { readable.join(", ") };
    if let (false, Ok(offered)) = (others.is_empty(), offered.parse()) {
        headers.insert(ACCEPT_ENCODING, offered);
    }
}
