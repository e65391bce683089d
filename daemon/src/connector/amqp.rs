//! Messages sent to a broker. A call succeeds when the broker says that it has the message.
//!
//! Calls share one connection, and wait for the broker's word side by side. Each address has a session of its own,
//! because some brokers answer a bad address by ending the whole session.

use std::collections::VecDeque;
use std::sync::Arc;

use fe2o3_amqp::link::SendError;
use fe2o3_amqp::link::delivery::DeliveryFut;
use fe2o3_amqp::types::definitions::{self, AmqpError, ErrorCondition, SenderSettleMode};
use fe2o3_amqp::types::messaging::{Body, Outcome, Rejected};
use fe2o3_amqp::{Sendable, Sender};
use http::StatusCode;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout_at;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Outbound;
use crate::config::{self, MessageFormat};
use crate::model::{Failure, Message, Reply, header};
use crate::net::Deadline;
use crate::net::amqp::{self, Connection, Dialer, Explain, LOST, Outgoing};

/// The addresses that links are kept to. Only replies go to more than one.
const LINKS_KEPT: usize = 32;
/// With those that are no longer kept but still in use. RabbitMQ allows a connection 64 sessions.
const MAX_LINKS: usize = 48;

type Sent = Result<Outcome, SendError>;

pub struct Transport {
    config: Arc<config::Connector>,
    dialer: Dialer,
    open: Mutex<Open>,
    room: Arc<Semaphore>,
}

#[derive(Default)]
struct Open {
    /// The last was used last.
    links: VecDeque<Arc<Link>>,
    connection: Option<Connection>,
}

struct Link {
    address: String,
    sender: Mutex<Sender>,
    /// It has failed, or its session has ended. Of the second, the library tells no call that is waiting.
    ended: CancellationToken,
    _session: AbortOnDropHandle<()>,
    _room: OwnedSemaphorePermit,
}

/// Why a message never left.
enum Unsent {
    TooLong(String),
    NoLink(String),
}

impl Transport {
    pub fn new(config: &Arc<config::Connector>, broker: &Arc<config::Broker>) -> anyhow::Result<Self> {
        let room = Arc::new(Semaphore::new(MAX_LINKS));
        Ok(Self { config: config.clone(), dialer: Dialer::new(broker)?, open: Mutex::default(), room })
    }

    pub async fn send(&self, call: Outbound<'_>) -> Result<Reply, Failure> {
        let (config, mut message) = (&self.config, call.message);
        for (name, value) in &config.headers.0 {
            message.headers.insert(name, value.0.clone());
        }
        message.spelling.update(&config.headers.1);
        let address = config.address.as_deref().or(message.header(header::ADDRESS)).map(str::to_owned);
        let Some(address) = address else { return Ok(refusal("the message has no address")) };
        message.headers.remove(header::ADDRESS);
        let as_text = message.headers.remove(header::AS_TEXT).is_some() || config.format == Some(MessageFormat::Text);
        let message = match amqp::write(message, call.message_id, as_text) {
            Ok(message) => message,
            Err(cause) => return Ok(refusal(&format!("it cannot be a text message: {cause}"))),
        };
        let deadline = Deadline::after(config.timeout.0);
        let (link, sent) = match timeout_at(deadline.at, self.hand_over(&address, message)).await {
            Ok(Ok(handed)) => handed,
            Ok(Err(Unsent::TooLong(cause))) => return Ok(refusal(&cause)),
            Ok(Err(Unsent::NoLink(cause))) => return Err(Failure::NotSent(cause)),
            Err(_) => return Err(Failure::NotSent(deadline.missed("connection, or room at the broker,"))),
        };
        tokio::select! {
            biased;
            sent = timeout_at(deadline.at, sent) => match sent {
                Ok(Ok(outcome)) => reply_of(outcome),
                Ok(Err(error)) => {
                    // An odd word on one delivery says nothing of the others on its link.
                    if matches!(error, SendError::LinkStateError(_) | SendError::Detached(_)) {
                        link.ended.cancel();
                    }
                    Err(Failure::Unknown(error.explain()))
                }
                Err(_) => Err(Failure::TimedOut(deadline.span)),
            },
            () = link.ended.cancelled() => Err(Failure::Unknown(LOST.into())),
        }
    }

    /// Gives the broker's word to wait for.
    async fn hand_over(&self, address: &str, message: Outgoing) -> Result<(Arc<Link>, DeliveryFut<Sent>), Unsent> {
        let (message, mut is_second_try) = (Sendable::builder().message::<Body<String>>(message).build(), false);
        loop {
            let link = self.link_to(address).await.map_err(Unsent::NoLink)?;
            let handed = link.sender.lock().await.send_batchable_ref(&message).await;
            match handed {
                Ok(sent) => return Ok((link, sent)),
                Err(SendError::MessageSizeExceeded(cause)) => return Err(Unsent::TooLong(cause.to_string())),
                Err(error) => {
                    link.ended.cancel();
                    // A link that was closed while idle says so only when it is next used.
                    if std::mem::replace(&mut is_second_try, true) {
                        return Err(Unsent::NoLink(error.explain()));
                    }
                }
            }
        }
    }

    async fn link_to(&self, address: &str) -> Result<Arc<Link>, String> {
        let Open { links, connection } = &mut *self.open.lock().await;
        links.retain(|link| !link.ended.is_cancelled());
        if let Some(link) = links.iter().rposition(|link| link.address == address).and_then(|at| links.remove(at)) {
            links.push_back(link.clone());
            return Ok(link);
        }
        if links.len() == LINKS_KEPT {
            links.pop_front();
        }
        let room = self.room.clone().acquire_owned().await.map_err(|closed| closed.to_string())?;
        let connection = match connection {
            Some(connection) if !connection.is_closed() => connection,
            none => none.insert(self.dialer.connect().await?),
        };
        let mut session = connection.session().await?;
        let sender =
            Sender::builder().name(amqp::unique_name()).target(address).sender_settle_mode(SenderSettleMode::Unsettled);
        let sender = Mutex::new(sender.attach(&mut session).await.map_err(|error| error.explain())?);
        let ended = CancellationToken::new();
        let signal = ended.clone();
        let session = AbortOnDropHandle::new(tokio::spawn(async move {
            _ = session.on_end().await;
            signal.cancel();
        }));
        let link = Arc::new(Link { address: address.to_owned(), sender, ended, _session: session, _room: room });
        links.push_back(link.clone());
        Ok(link)
    }
}

/// A result whose verdict is rejected: the same message would fare no better later.
fn refusal(cause: &str) -> Reply {
    Reply::new(StatusCode::UNPROCESSABLE_ENTITY, Message::typed("text/plain; charset=utf-8", cause.to_owned()))
}

fn reply_of(outcome: Outcome) -> Result<Reply, Failure> {
    match outcome {
        Outcome::Accepted(_) => Ok(Reply::empty(StatusCode::ACCEPTED)),
        Outcome::Rejected(Rejected { error: Some(error) }) if is_passing(&error) => {
            Err(Failure::NotSent(error.explain()))
        }
        Outcome::Rejected(Rejected { error: Some(error) }) => Ok(refusal(&error.explain())),
        Outcome::Rejected(_) => Err(Failure::NotSent("the broker refused the message; its queue may be full".into())),
        _ => Err(Failure::NotSent("the broker gave the message back; no queue may be bound to its address".into())),
    }
}

/// Whether a refusal is about the broker's state, and not about the message. Each broker has its own words for that.
fn is_passing(error: &definitions::Error) -> bool {
    const WORDS: [&str; 12] = [
        "busy",
        "unavailable",
        "not available",
        "not-available",
        "timeout",
        "timed out",
        "throttl",
        "try again",
        "temporar",
        "overload",
        "is full",
        "maxlen",
    ];
    let said =
        serde_json::to_string(&(&error.condition, &error.description, &error.info)).unwrap_or_default().to_lowercase();
    WORDS.iter().any(|word| said.contains(word))
        || match error.condition {
            ErrorCondition::AmqpError(ref condition) => matches!(
                condition,
                AmqpError::InternalError
                    | AmqpError::ResourceLimitExceeded
                    | AmqpError::ResourceLocked
                    | AmqpError::ResourceDeleted
            ),
            ErrorCondition::LinkError(ref condition) => *condition != definitions::LinkError::MessageSizeExceeded,
            ErrorCondition::ConnectionError(_) | ErrorCondition::SessionError(_) => true,
            ErrorCondition::Custom(_) => false,
        }
}

#[test]
fn a_broker_that_is_busy_is_tried_again() {
    let is_retried = |condition: ErrorCondition, description: &str| {
        let error = definitions::Error::new(condition, Some(description.to_owned()), None);
        reply_of(Outcome::Rejected(Rejected { error: Some(error) })).is_err()
    };
    let custom = |name: &str| ErrorCondition::Custom(name.into());
    for condition in ["com.microsoft:server-busy", "com.microsoft:timeout", "rabbitmq:unavailable"].map(custom) {
        assert!(is_retried(condition, ""));
    }
    assert!(is_retried(AmqpError::ResourceLocked.into(), "") && is_retried(custom("failed"), "Address orders is full"));
    assert!(!is_retried(AmqpError::DecodeError.into(), "bad body") && !is_retried(custom("app:bad-order"), ""));
    assert!(!is_retried(definitions::LinkError::MessageSizeExceeded.into(), ""));
}
