//! The three modes, for a request that nobody could be asked to send again: a broker's message.
//!
//! Where a caller would be handed a failure, the message becomes a broken item. Where a caller would be told to come
//! back later, the message waits, and is the broker's until this returns.

use std::future::pending;

use http::StatusCode;
use raincheck_common::overview::PoolKind;
use tokio::time::Instant;

use super::admit::{Admitted, admit};
use super::keys::Sender;
use super::line::{Line, Turn, Untaken};
use super::repeat::first_request;
use super::submit::{Call, measure};
use super::{Answer, Answered, Problem};
use crate::activity::{Engine, Runtime};
use crate::auth::Identity;
use crate::config::{Mode, OnUnknown, Plan};
use crate::expr::Scope;
use crate::model::{Digest, Ending, ItemId, Outcome, Request, digest, header};
use crate::package::Requestor;
use crate::queue::{CallerKey, Facts, Keys, Start, Work};
use crate::store::{self, Header, Phase, Placed, State, Write};

/// A message whose work is done or stored.
pub struct Taken {
    pub answered: Answered,
    /// Its item, if it has one.
    pub item: Option<ItemId>,
}

/// `defect` is why the protocol could not use the message, if it could not. Messages keep the order in which these
/// futures are first polled, and each must be run to its end.
pub async fn take(
    engine: &Engine,
    runtime: &Runtime,
    plan: &Plan,
    line: &Line,
    request: Request,
    defect: Option<Problem>,
) -> Result<Taken, Untaken> {
    let began = Instant::now();
    let (service, package) = plan.service.as_deref().zip(runtime.package_of(plan)).ok_or(Untaken::Left)?;
    let (id, message) = (engine.queue.store.mint(), &request.message);
    let same_message = (message.headers.get(header::MESSAGE_ID))
        .map(|message_id| digest([plan.target.0.as_bytes(), b"message", message_id.as_bytes(), &message.body]));
    let sender = Sender { identity: &Identity::default(), session: None };
    let admitted =
        defect.map_or_else(|| admit(&runtime.config, plan, service, &Scope::new(&request, id), sender, false), Err);
    let (Admitted { mode, queue, keys, mut facts }, refusal) = match admitted {
        Ok(admitted) => (admitted, None),
        Err(problem) => (Admitted::plain(plan), Some(problem)),
    };
    facts.caller_key = facts.caller_key.or(same_message.map(|seed| CallerKey { seed, passed_to: Vec::new() }));
    let keys = Keys { dedupe: keys.dedupe.or(same_message), ..keys };
    let work = Work::new(plan, id, queue, request, facts, keys, engine.queue.now());
    let call = Call { engine, runtime, plan, package, mode, work, tried: None };
    let mut message = Unattended { call, line, same_message };
    let taken = match refusal {
        Some(problem) => Box::pin(message.park(problem)).await?,
        None => message.run().await?,
    };
    measure(runtime, plan, began, &taken.answered.answer);
    Ok(taken)
}

/// Stores an outbound call, such as a reply that could not be sent just now.
pub async fn queue_call(engine: &Engine, plan: &Plan, line: &Line, request: Request) -> Result<(), Untaken> {
    let (id, queue) = (engine.queue.store.mint(), plan.last_queue().clone());
    let mut work = Work::new(plan, id, queue, request, Facts::default(), Keys::default(), engine.queue.now());
    keep(engine, line, Write { item: Some(work.pack()), ..Write::default() }).await.map(drop)
}

/// Waits for the store to be there, and for the queue to have room.
async fn keep(engine: &Engine, line: &Line, mut write: Write) -> Result<Placed, Untaken> {
    loop {
        match offer(engine, write.clone(), Start::Never).await? {
            Offer::Placed(placed) => return Ok(placed),
            Offer::Later => line.pause().await?,
            Offer::NumberIsTaken => {
                let items = write.item.iter_mut().chain(&mut write.calls);
                items.for_each(|item| renumber(engine, &mut item.header, &mut item.state));
            }
        }
    }
}

enum Offer {
    Placed(Placed),
    /// It is worth offering again later.
    Later,
    /// Another node has made an item with the same number, which happens only while two have one slot.
    NumberIsTaken,
}

fn renumber(engine: &Engine, header: &mut Header, state: &mut State) {
    state.seq = engine.queue.store.mint().seq;
    header.id.seq = state.seq;
}

async fn offer(engine: &Engine, write: Write, start: Start) -> Result<Offer, Untaken> {
    let first = write.item.iter().chain(&write.calls).next();
    let Some((id, lane)) = first.map(|item| (item.header.id, item.state.lane.clone())) else {
        return Ok(Offer::Placed(Placed::Nothing));
    };
    let store = &engine.queue.store;
    match engine.queue.write(write, start).await {
        // An earlier offer may have been committed with no word of it, and then this one clashes with that.
        Err(store::Error::Duplicate) => Ok(match Box::pin(store.peek(id.seq)).await {
            Ok(Some(stored)) if stored.item.header.id == id => {
                Box::pin(store.confirm(&lane)).await.map_or(Offer::Later, |()| Offer::Placed(Placed::Duplicate(id.seq)))
            }
            Ok(_) => Offer::NumberIsTaken,
            Err(_) => Offer::Later,
        }),
        Err(store::Error::Refused(cause)) => Err(Untaken::Unstorable(cause)),
        Ok(Placed::Full) | Err(_) => Ok(Offer::Later),
        Ok(placed) => Ok(Offer::Placed(placed)),
    }
}

struct Unattended<'a> {
    call: Call<'a>,
    line: &'a Line,
    /// Shared by every delivery of this message, if it has an ID.
    same_message: Option<Digest>,
}

impl<'a> Unattended<'a> {
    async fn run(&mut self) -> Result<Taken, Untaken> {
        let (engine, header) = (self.call.engine, &self.call.work.header);
        let turn: Option<Turn<'a>> = match &header.order_key {
            Some(key) => Some(self.line.turn(key, header.id.seq).await?),
            None => None,
        };
        let stored_first =
            header.dedupe.is_some() || turn.is_some() || self.call.plan.processor.on_unknown == OnUnknown::Break;
        loop {
            let requestor = self.requestor().await?;
            let start = match requestor {
                Some(_) if stored_first => Start::Here,
                Some(_) => return Box::pin(self.try_unstored(requestor)).await,
                None => Start::IfFree,
            };
            match offer(engine, Write { item: Some(self.call.work.pack()), ..Write::default() }, start).await? {
                Offer::Placed(Placed::Stored(state)) if start == Start::Here && state.phase == Phase::Running => {
                    drop(turn);
                    self.call.work.state = *state;
                    return Ok(Box::pin(self.try_stored(requestor)).await);
                }
                Offer::Placed(Placed::Duplicate(seq)) => {
                    drop(requestor);
                    if let Some(taken) = Box::pin(self.repeat_of(seq)).await? {
                        return Ok(taken);
                    }
                }
                Offer::Placed(_) => return Ok(self.taken(self.call.receipt(), true)),
                Offer::Later => drop(requestor),
                Offer::NumberIsTaken => {
                    drop(requestor);
                    renumber(engine, &mut self.call.work.header, &mut self.call.work.state);
                }
            }
            self.line.pause().await?;
        }
    }

    /// `None` if the message is to be stored without a try.
    async fn requestor(&self) -> Result<Option<Requestor>, Untaken> {
        let call = &self.call;
        while call.may_try() {
            let requestor = self.line.wait(call.package.requestor(PoolKind::Service)).await?;
            if requestor.is_some() || call.mode != Mode::Sync {
                return Ok(requestor);
            }
            self.line.pause().await?;
        }
        Ok(None)
    }

    async fn try_unstored(&mut self, requestor: Option<Requestor>) -> Result<Taken, Untaken> {
        let Call { engine, runtime, plan, .. } = self.call;
        self.call.work.state.attempts = 1;
        let mut outcome = self.call.attempt(requestor).run(pending()).await;
        let (work, config) = (&mut self.call.work, &runtime.config);
        if outcome.ending == Ending::Success {
            let calls =
                engine.queue.queued_calls(config, &work.content.facts, std::mem::take(&mut outcome.checkpoint.calls));
            keep(engine, self.line, Write { calls, ..Write::default() }).await?;
            return Ok(self.after(outcome, true, false));
        }
        work.content.facts.last_try = !self.call.mode.queues(outcome.ending);
        let write = engine.queue.store_tried(config, plan, work, work.header.created_at, outcome.clone());
        let is_kept = write.item.is_some();
        if let Placed::Stored(state) = keep(engine, self.line, write).await? {
            self.call.work.header.id.seq = state.seq;
        }
        Ok(self.after(outcome, !self.call.work.state.phase.is_pending(), is_kept))
    }

    /// The message is on disk already, so it is taken even if how the try ended cannot be written yet.
    async fn try_stored(&mut self, requestor: Option<Requestor>) -> Taken {
        let Call { engine, runtime, plan, mode, .. } = self.call;
        let outcome = self.call.attempt_under_lease(requestor).await;
        let work = &mut self.call.work;
        work.content.facts.last_try = !mode.queues(outcome.ending);
        let write = engine.queue.settle(&runtime.config, Some(plan), work, outcome.clone());
        let is_kept = write.finish.as_ref().is_some_and(|finish| finish.after.is_some());
        let is_written = engine.queue.write(write, Start::Never).await.is_ok();
        self.after(outcome, is_written && !self.call.work.state.phase.is_pending(), is_kept || !is_written)
    }

    fn after(&mut self, outcome: Outcome, has_ended: bool, is_kept: bool) -> Taken {
        let outcome = self.call.tried.insert(outcome);
        let answer = if has_ended { Answer::of(outcome) } else { self.call.receipt() };
        self.taken(answer, is_kept)
    }

    /// `None` if the first message's item has gone, is another sender's, or cannot be read just now.
    async fn repeat_of(&mut self, seq: i64) -> Result<Option<Taken>, Untaken> {
        match first_request(self.call.engine, seq, &mut self.call.work).await {
            Ok(first) => Ok(first.map(|first| {
                let item = Some(first.stored.item.header.id);
                Taken { answered: self.call.repeated(first), item }
            })),
            Err(problem) if problem.status == StatusCode::UNPROCESSABLE_ENTITY => self.park(problem).await.map(Some),
            Err(_) => Ok(None),
        }
    }

    /// Stores it broken, without running it. It holds up no ordering key, and takes no idempotency key.
    async fn park(&mut self, problem: Problem) -> Result<Taken, Untaken> {
        let Call { engine, runtime, plan, ref mut work, .. } = self.call;
        (work.header.dedupe, work.header.order_key, work.state.order) = (self.same_message, None, None);
        (work.content.facts.fingerprint, work.state.attempts) = (None, 1);
        let outcome = Outcome::failed(Ending::Rejected, &problem.text, Default::default());
        let write = engine.queue.store_tried(&runtime.config, plan, work, work.header.created_at, outcome);
        let item = match keep(engine, self.line, write).await? {
            Placed::Stored(state) => Some(ItemId { seq: state.seq, ..work.header.id }),
            Placed::Duplicate(seq) => {
                engine.queue.store.peek(seq).await.ok().flatten().map(|first| first.item.header.id)
            }
            Placed::Nothing | Placed::Full => None,
        };
        Ok(Taken { answered: self.call.with_row(Answer::Problem(problem)), item })
    }

    fn taken(&self, answer: Answer, is_kept: bool) -> Taken {
        Taken { answered: self.call.with_row(answer), item: is_kept.then_some(self.call.work.header.id) }
    }
}
