//! All that differs between a caller, who can be told to come back later, and a broker, which cannot.

use http::StatusCode;
use raincheck_common::overview::PoolKind;

use super::answer::{Problem, Untaken};
use super::message_order::MessageOrder;
use crate::package::{Package, Requestor};
use crate::queue::{Queue, Start};
use crate::runner::OnFailure;
use crate::store::{self, Header, Placed, State, Write};

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Caller,
    /// The message stays with the broker until its work is done or stored.
    Broker(&'a MessageOrder),
}

pub(super) enum Offer {
    Placed(Placed),
    /// It was not stored, and it may be worth offering again.
    Refused(Problem),
    /// Another node has made an item with the same number, which happens only while two nodes have one slot.
    NumberIsTaken,
}

impl Origin<'_> {
    pub(super) fn on_failure(self) -> OnFailure {
        if let Self::Caller = self { OnFailure::HandBack } else { OnFailure::Break }
    }

    /// For a problem that will pass. A caller is given the problem, and a message waits a moment.
    pub(super) async fn wait_or_refuse(self, problem: Problem) -> Result<(), Problem> {
        match self {
            Self::Broker(order) if problem.untaken.is_none() => Ok(order.pause().await?),
            _ => Err(problem),
        }
    }

    pub(super) async fn requestor(self, package: &Package) -> Result<Option<Requestor>, Problem> {
        match self {
            Self::Caller => Ok(package.requestor(PoolKind::Service).await),
            Self::Broker(order) => Ok(Box::pin(order.wait(package.requestor(PoolKind::Service))).await?),
        }
    }

    /// Offers a write that adds items to the store.
    pub(super) fn offer(self, queue: &Queue, write: Write, start: Start) -> impl Future<Output = Offer> {
        let first = write.item.iter().chain(&write.calls).next();
        let first = first.map(|item| (item.header.id, item.state.lane.queue.clone()));
        let written = queue.write(write, start);
        async move {
            match (written.await, self, first) {
                (Ok(Placed::Full), _, Some((_, queue))) => {
                    Offer::Refused(Problem::unavailable(format!("the queue {queue} is full")))
                }
                (Ok(placed), ..) => Offer::Placed(placed),
                (Err(store::Error::Refused(cause)), Self::Broker(_), _) => {
                    let problem = Problem::new(StatusCode::INTERNAL_SERVER_ERROR, cause);
                    Offer::Refused(Problem { untaken: Some(Untaken::Unstorable), ..problem })
                }
                // An earlier offer may have been committed with no word of it, and then this one clashes with that.
                (Err(store::Error::Duplicate), Self::Broker(_), Some((id, _))) => {
                    let earlier = async {
                        let is_ours = queue.store.peek(id.seq).await?.is_some_and(|stored| stored.header.id == id);
                        queue.store.confirm().await?;
                        Ok(if is_ours { Offer::Placed(Placed::Duplicate(id.seq)) } else { Offer::NumberIsTaken })
                    };
                    Box::pin(earlier).await.unwrap_or_else(|error: store::Error| Offer::Refused(error.into()))
                }
                (Err(error), ..) => Offer::Refused(error.into()),
            }
        }
    }

    /// Stores a write that adds items. For a broker it waits for the store to be there, and for the queue to have room.
    pub async fn store(self, queue: &Queue, mut write: Box<Write>) -> Result<Placed, Problem> {
        loop {
            match self.offer(queue, Write::clone(&write), Start::Never).await {
                Offer::Placed(placed) => return Ok(placed),
                Offer::Refused(problem) => self.wait_or_refuse(problem).await?,
                Offer::NumberIsTaken => {
                    let items = write.item.iter_mut().chain(&mut write.calls);
                    items.for_each(|item| renumber(queue, &mut item.header, &mut item.state));
                }
            }
        }
    }
}

pub(super) fn renumber(queue: &Queue, header: &mut Header, state: &mut State) {
    state.seq = queue.store.mint().seq;
    header.id.seq = state.seq;
}
