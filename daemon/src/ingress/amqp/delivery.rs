//! One message, from a request to its reply.

use std::sync::Arc;
use std::time::Instant;

use http::{HeaderValue, Method, StatusCode};
use raincheck_common::text::visible;

use crate::activity::{Engine, Runtime};
use crate::config::{Service, reply_connector};
use crate::connector::Outbound;
use crate::ingress::rest::reply_of;
use crate::metrics::{Fate, Mark};
use crate::model::{Message, Request, Spelling, TargetKind, header};
use crate::net::amqp::Read;
use crate::queue::Item;
use crate::service::{self, Answer, Answered, MessageOrder, Origin, Problem, Submission, Untaken};
use crate::store::Write;

pub enum Settlement {
    Accept,
    /// The store refuses it, so the broker is to dead-letter it.
    Reject,
    /// Unsettled, for the broker to give out again when the link closes.
    Leave,
}

pub async fn handle(
    engine: &Engine,
    runtime: Arc<Runtime>,
    name: &str,
    order: &MessageOrder,
    read: Read,
) -> Settlement {
    match serve(engine, &runtime, name, order, read).await {
        Ok(()) => Settlement::Accept,
        Err(Problem { untaken: Some(Untaken::Unstorable), text: cause, .. }) => {
            tracing::error!("listener {name}: a message that the store refuses was rejected: {}", visible(&cause));
            Settlement::Reject
        }
        Err(_) => Settlement::Leave,
    }
}

async fn serve(
    engine: &Engine,
    runtime: &Runtime,
    name: &str,
    order: &MessageOrder,
    read: Read,
) -> Result<(), Problem> {
    let Read { mut message, is_text, defect } = read;
    let (plan, _) = runtime.services.get(name).ok_or(Untaken::Left)?;
    let service = plan.service.as_deref().ok_or(Untaken::Left)?;
    let limit = runtime.config.max_body_of(Some(service));
    let too_long =
        || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {limit} bytes"));
    let defect = defect.map(|defect| Problem::new(StatusCode::BAD_REQUEST, defect));
    let defect = defect.or_else(|| (message.body.len() > limit).then(too_long));
    let route = Route::of(service, &mut message, is_text);
    let request = Request { method: Method::POST, message, ..Request::default() };
    let (origin, identity) = (Origin::Broker(order), Default::default());
    let submission = Submission { request, origin, identity, tls: false, prefer_async: false, wait: None, defect };
    let taken = match service::submit(engine, runtime, plan, submission).await {
        Answered { answer: Answer::Problem(problem @ Problem { untaken: Some(_), .. }), .. } => return Err(problem),
        taken => taken,
    };
    match route {
        Some(route) => Box::pin(reply(engine, runtime, name, order, route.address(taken))).await,
        None => Ok(()),
    }
}

/// Where a message's reply goes, and in what form.
struct Route {
    to: HeaderValue,
    correlation_id: Option<HeaderValue>,
    as_text: bool,
}

impl Route {
    /// Takes the reply-to address out of the message, so that whoever it is forwarded to does not answer as well.
    fn of(service: &Service, message: &mut Message, as_text: bool) -> Option<Self> {
        let (listener, headers) = (service.amqp.as_ref().filter(|_| !service.one_way)?, &mut message.headers);
        let configured = || HeaderValue::from_bytes(listener.reply_to.as_ref()?.as_bytes()).ok();
        let to = headers.remove(header::REPLY_TO).or_else(configured)?;
        let correlation_id = headers.get(header::CORRELATION_ID).or(headers.get(header::MESSAGE_ID)).cloned();
        Some(Self { to, correlation_id, as_text })
    }

    /// The reply that a REST caller would have had, with its status as a header.
    fn address(self, mut taken: Answered) -> Message {
        if let Answer::Result { reply, .. } = &mut taken.answer {
            header::remove_credentials(&mut reply.message.headers);
            // Properties' names are case-sensitive, so they must not depend on how a backend spells its headers.
            reply.message.spelling = Spelling::default();
        }
        let (item, reply) = (taken.item, reply_of(taken, false));
        let mut message = reply.message;
        let as_text = self.as_text && message.text().is_ok();
        let marked = |is_so: bool| is_so.then(|| HeaderValue::from_static("true"));
        for (name, value) in [
            (header::STATUS, Some(reply.status.as_u16().into())),
            (header::ITEM, item.and_then(|id| id.to_string().parse().ok())),
            (header::CORRELATION_ID, self.correlation_id),
            (header::ADDRESS, Some(self.to)),
            (header::AS_TEXT, marked(as_text)),
        ] {
            message.headers.remove(&name);
            message.headers.extend(value.map(|value| (name, value)));
        }
        message
    }
}

/// A reply that the broker does not take becomes a queued call, so that its message need not come round again.
async fn reply(
    engine: &Engine,
    runtime: &Runtime,
    name: &str,
    order: &MessageOrder,
    message: Message,
) -> Result<(), Problem> {
    let name = reply_connector(name);
    let (connector, meter) = runtime.connectors.get(&name).ok_or(Untaken::Left)?;
    let (began, message_id) = (Instant::now(), format!("{:032x}", rand::random::<u128>()));
    let call = Outbound { message_id: &message_id, ..Outbound::new(&Method::POST, "", None, message.clone()) };
    let is_sent = connector.send(call).await.is_ok_and(|returned| returned.reply.status.is_success());
    meter.record(began.elapsed(), if is_sent { Mark::Done } else { Mark::Failed });
    meter.work.record(if is_sent { Fate::Served } else { Fate::Failed });
    if is_sent {
        return Ok(());
    }
    let mut request = Request { method: Method::POST, message, ..Request::default() };
    // It may have arrived after all, and then its ID shows the next to be a repeat.
    if let Ok(message_id) = message_id.parse() {
        request.message.headers.entry(header::MESSAGE_ID).or_insert(message_id);
    }
    let plan = runtime.config.plan(TargetKind::Connector, &name).ok_or(Untaken::Left)?;
    let call = Item::internal(plan, engine.queue.store.mint(), request, engine.queue.now()).encode();
    Origin::Broker(order).store(&engine.queue, Box::new(Write::new_item(call))).await.map(drop)
}
