//! One connection's life: messages in, settlements and credit out.
//!
//! Its messages are futures of one task, which first polls them in the order that they came.

use std::time::Duration;

use fe2o3_amqp::Receiver;
use fe2o3_amqp::link::CreditMode;
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::definitions::{AmqpError, Error, SenderSettleMode};
use fe2o3_amqp::types::messaging::Body;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::task::coop::unconstrained;
use tokio::time::timeout;

use super::credit::Window;
use super::delivery::{self, Settlement};
use super::{Listener, Source};
use crate::activity::Listening;
use crate::net::Deadline;
use crate::net::amqp::{self, Connection, Dialer, Explain, Read};
use crate::service::MessageOrder;

const CONNECTING: Duration = Duration::from_secs(15);
const CLOSING: Duration = Duration::from_secs(2);

pub struct Consumer {
    receiver: Receiver,
    session: SessionHandle<()>,
    connection: Connection,
    window: Window,
}

impl Consumer {
    pub async fn attach(source: &Source) -> Result<Self, String> {
        let attach = async {
            let dialer = Dialer::new(&source.broker).map_err(|cause| format!("{cause:#}"))?;
            let mut connection = dialer.connect().await?;
            let mut session = connection.session().await?;
            let receiver = Receiver::builder()
                .name(amqp::unique_name())
                .source(source.address.as_str())
                .sender_settle_mode(SenderSettleMode::Unsettled)
                .credit_mode(CreditMode::Manual)
                .auto_accept(false);
            let receiver = receiver.attach(&mut session).await.map_err(|error| error.explain())?;
            Ok(Self { receiver, session, connection, window: Window::default() })
        };
        let late = |_| Err(Deadline::after(CONNECTING).missed("answer from the broker"));
        timeout(CONNECTING, attach).await.unwrap_or_else(late)
    }

    /// Until the connection fails, or `source` is no longer the one to read.
    pub async fn run(mut self, listener: &mut Listener, source: &Source) {
        listener.report(Listening::Connected);
        let (engine, name, order) = (listener.engine.clone(), listener.name.clone(), MessageOrder::default());
        let mut in_hand = FuturesUnordered::new();
        let mut is_wanted = listener.source().as_ref() == Some(source);
        while is_wanted {
            self.give_credit(listener, in_hand.len()).await;
            tokio::select! {
                biased;
                _ = listener.changes.changed() => is_wanted = listener.source().as_ref() == Some(source),
                Some(first) = in_hand.next() => is_wanted = self.settle(first, &mut in_hand).await,
                received = self.receive() => match received {
                    Ok(messages) => in_hand.extend(messages.into_iter().map(|(delivery, read)| {
                        let handled = delivery::handle(&engine, engine.runtime.load_full(), &name, &order, read);
                        // Once the task had used up tokio's budget, every message that was ready would be polled in vain.
                        unconstrained(handled).map(|settlement| (delivery, settlement))
                    })),
                    Err(cause) => {
                        listener.report(Listening::Down(cause));
                        break;
                    }
                },
            }
        }
        order.close();
        while let Some(first) = in_hand.next().await {
            self.settle(first, &mut in_hand).await;
        }
        _ = timeout(CLOSING, self.close()).await;
    }

    /// All that have come, and at least one. It loses none if it is dropped.
    async fn receive(&mut self) -> Result<Vec<(DeliveryInfo, Read)>, String> {
        let (mut next, mut messages) = (Some(self.receiver.recv::<Body<()>>().await), Vec::new());
        while let Some(received) = next {
            let delivery = DeliveryInfo::from(received.map_err(|error| error.explain())?);
            let bytes = self.connection.message(&delivery)?;
            self.window.note(bytes.len());
            messages.push((delivery, amqp::read(&bytes)));
            next = self.receiver.recv().now_or_never();
        }
        Ok(messages)
    }

    /// Credit is never taken back, since messages may be on their way under it.
    async fn give_credit(&mut self, listener: &Listener, in_hand: usize) {
        let size = {
            let config = &listener.engine.runtime.load().config;
            let service = config.services.get(&listener.name);
            service.and_then(|service| Some(self.window.size(service, config.packages.get(&service.package)?)))
        };
        let (room, credit) = (size.unwrap_or(0).saturating_sub(in_hand) as u32, self.receiver.credit());
        if room > credit.saturating_mul(2) {
            // A link that has failed says so when it is next read.
            _ = self.receiver.set_credit(room).await;
        }
    }

    /// Settles `first` and all others that are ready, a run of neighbours in one frame. Gives false if one was left,
    /// which the broker will give out again only once the link has closed.
    async fn settle(
        &mut self,
        first: (DeliveryInfo, Settlement),
        in_hand: &mut FuturesUnordered<impl Future<Output = (DeliveryInfo, Settlement)>>,
    ) -> bool {
        let (mut next, mut accepted, mut all_settled) = (Some(first), Vec::new(), true);
        while let Some((delivery, settlement)) = next {
            match settlement {
                Settlement::Accept => accepted.push(delivery),
                Settlement::Reject => {
                    let error = Error::new(AmqpError::DecodeError, "it cannot be stored".to_owned(), None);
                    _ = self.receiver.reject(delivery, error).await;
                }
                Settlement::Leave => all_settled = false,
            }
            next = in_hand.next().now_or_never().flatten();
        }
        _ = self.receiver.accept_all(accepted).await;
        all_settled
    }

    /// The broker takes back what is unsettled, in its old order.
    async fn close(mut self) {
        _ = self.receiver.close().await;
        _ = self.session.end().await;
        self.connection.close().await;
    }
}
