//! A request's life, in five stages: identify, admit, run or store, answer, record.

use std::time::Duration;

use http::StatusCode;
use raincheck_common::item::Status;
use tokio::time::{Instant, timeout_at};

use super::admit::{Admitted, admit};
use super::answer::{Answer, Answered, Problem, refuse, stored_answer};
use super::keys::{Sender, message_key};
use super::origin::{Offer, Origin, renumber};
use super::repeat::first_request;
use crate::activity::{Engine, Runtime, Setting, Waiting};
use crate::auth::Identity;
use crate::config::{Mode, OnUnknown, Plan};
use crate::expr::Scope;
use crate::metrics::{Fate, Mark};
use crate::model::{Digest, Ending, ItemId, Outcome, Request};
use crate::package::{Package, Requestor};
use crate::queue::{CallerKey, Facts, Item, Keys, Progress, Start, Watcher};
use crate::runner::{self, OnFailure};
use crate::store::{Phase, Placed, Write};

pub struct Submission<'a> {
    /// It has its caller set, and it no longer has the credentials that were checked.
    pub request: Request,
    pub origin: Origin<'a>,
    pub identity: Identity,
    pub tls: bool,
    /// Makes it `async`, if the service can queue.
    pub prefer_async: bool,
    /// If it is queued, how long the caller will wait for it to succeed.
    pub wait: Option<Duration>,
    /// Why the protocol could not use a message, if it could not.
    pub defect: Option<Problem>,
}

/// This must be run to its end, even if the caller hangs up, because it may hold an attempt. Messages with one ordering
/// key are stored in the order in which these futures are first polled.
pub async fn submit(engine: &Engine, runtime: &Runtime, plan: &Plan, submission: Submission<'_>) -> Answered {
    let began = Instant::now();
    let answered = handle(engine, runtime, plan, submission).await;

    // Record.
    let (mark, fate) = match &answered.answer {
        Answer::Problem(Problem { untaken: Some(_), .. }) => return answered,
        Answer::Problem(problem) => (Mark::Failed, problem.fate()),
        Answer::Result { succeeded, .. } => (if *succeeded { Mark::Done } else { Mark::Failed }, Fate::Served),
        Answer::Receipt { .. } => (Mark::Queued, Fate::Served),
    };
    if let Some((_, meter)) = runtime.services.get(plan.target.name()) {
        meter.record(began.elapsed(), mark);
        meter.intake.record(fate);
    }
    answered
}

async fn handle(engine: &Engine, runtime: &Runtime, plan: &Plan, submission: Submission<'_>) -> Answered {
    let Submission { mut request, origin, identity, tls, prefer_async, wait, defect } = submission;
    let (Some(service), Some(package)) = (plan.service.as_deref(), runtime.package_of(plan)) else {
        return refuse(plan, &request, Problem::new(StatusCode::NOT_FOUND, "there is no such service"));
    };

    // Identify. The protocol has checked the caller's credentials, and this finds the caller's session.
    let session = match package.session(&mut request.message.headers, identity.owner, tls).await {
        Ok(session) => session,
        Err(error) => {
            if error.status() == StatusCode::FORBIDDEN {
                package.count_refusal();
            }
            return refuse(plan, &request, error.into());
        }
    };
    let sender = Sender { identity: &identity, session: session.as_ref().and_then(|session| session.resumed()) };
    let same_message = if let Origin::Broker(_) = origin { message_key(plan, &request.message) } else { None };

    // Admit.
    let (id, clipboard) = (engine.queue.store.mint(), session.as_ref().map(|session| session.clipboard()));
    let scope = Scope { clipboard, ..Scope::new(&request, id) };
    let admitted = defect.map_or_else(|| admit(&runtime.config, plan, service, &scope, sender, prefer_async), Err);
    let (Admitted { mode, queue, keys, facts }, refusal) = match admitted {
        Ok(admitted) => (admitted, None),
        Err(problem) => (Admitted::plain(plan), Some(problem)),
    };
    let caller_key = facts.caller_key.or(same_message.map(|seed| CallerKey { seed, passed_to: Vec::new() }));
    let (clipboard, awaited) = (clipboard.cloned().unwrap_or_default(), wait.is_some());
    let facts = Facts { owner: identity.owner, clipboard, awaited, caller_key, ..facts };
    let item = Item::new(
        plan,
        id,
        queue,
        request,
        facts,
        Keys { dedupe: keys.dedupe.or(same_message), ..keys },
        engine.queue.now(),
    );
    let mut handler = Handler { engine, runtime, plan, package, origin, mode, item, tried: None };

    // Run or store.
    let watcher = wait.map(|wait| (wait, engine.queue.watch(id.seq)));
    let handled = match refusal {
        Some(problem) => Err(problem),
        None => handler.run_or_store().await,
    };

    // Answer.
    let mut answered = match handled {
        Ok(answered) => answered,
        Err(problem) if origin.on_failure() == OnFailure::Break && problem.untaken.is_none() => {
            Box::pin(handler.store_broken(problem, same_message)).await
        }
        Err(problem) => return handler.answer(Answer::Problem(problem), None),
    };
    if let Some(session) = session {
        let went_well = matches!(answered.answer, Answer::Result { succeeded: true, .. } | Answer::Receipt { .. });
        let written = handler.tried.take().filter(|it| it.ending == Ending::Success).map(|it| it.journal.clipboard);
        match session.finish(written, service.end_session && went_well) {
            Ok(cookie) => answered.cookie = cookie,
            Err(error) => return handler.answer(Answer::Problem(error.into()), None),
        }
    }
    if let (Answer::Receipt { id, .. }, Some((wait, watcher))) = (&answered.answer, watcher)
        && let Some(done) = Box::pin(handler.succeeded_within(*id, wait, watcher)).await
    {
        return Answered { cookie: answered.cookie, ..done };
    }
    answered
}

/// A request that has been admitted.
struct Handler<'a> {
    engine: &'a Engine,
    runtime: &'a Runtime,
    plan: &'a Plan,
    package: &'a Package,
    origin: Origin<'a>,
    mode: Mode,
    item: Item,
    /// The first try, if one was made. The session and the response rows read it.
    tried: Option<Outcome>,
}

impl Handler<'_> {
    /// This is the whole of the three modes.
    async fn run_or_store(&mut self) -> Result<Answered, Problem> {
        let (queue, header) = (&self.engine.queue, &self.item.header);
        let turn = match (self.origin, &header.order_key) {
            (Origin::Broker(order), Some(key)) => Some(Box::pin(order.turn(key, header.id.seq)).await?),
            _ => None,
        };
        // A key must be taken before the try. So must the fact of a try that is never to be repeated.
        let is_stored_first =
            header.dedupe.is_some() || header.order_key.is_some() || self.plan.processor.on_unknown == OnUnknown::Break;
        loop {
            let requestor = self.requestor().await?;
            let start = match requestor {
                Some(_) if is_stored_first => Start::Here,
                Some(_) => return Box::pin(self.first_try(requestor)).await,
                None => Start::IfFree,
            };
            self.item.facts.provisional = start == Start::Here && self.origin.on_failure() == OnFailure::HandBack;
            self.item.choose_lane(self.plan);
            let offered = self.origin.offer(queue, Write::new_item(self.item.encode()), start);
            let problem = match offered.await {
                Offer::Placed(Placed::Stored(state)) if start == Start::Here && state.phase == Phase::Running => {
                    drop(turn);
                    self.item.state = *state;
                    return Box::pin(self.first_try(requestor)).await;
                }
                Offer::Placed(Placed::Duplicate(seq)) => {
                    // It may wait a while, and a client that keeps repeating must not empty the pool.
                    drop(requestor);
                    match Box::pin(first_request(self.engine, seq, &mut self.item)).await {
                        Ok(Some(first)) => return Ok(self.repeat_of(first)),
                        Ok(None) => continue,
                        Err(problem) if problem.status == StatusCode::UNPROCESSABLE_ENTITY => return Err(problem),
                        Err(problem) => problem,
                    }
                }
                Offer::Placed(_) => return Ok(self.receipt()),
                Offer::Refused(problem) => {
                    drop(requestor);
                    problem
                }
                Offer::NumberIsTaken => {
                    renumber(queue, &mut self.item.header, &mut self.item.state);
                    continue;
                }
            };
            Box::pin(self.origin.wait_or_refuse(problem)).await?;
        }
    }

    /// Returns `None` if the request is to be stored without a try.
    async fn requestor(&self) -> Result<Option<Requestor>, Problem> {
        let is_paused = || self.engine.paused_queues.load().contains(&self.item.state.lane.queue);
        while self.mode == Mode::Sync || (self.mode == Mode::QueueOnError && !is_paused()) {
            let requestor = self.origin.requestor(self.package).await?;
            if requestor.is_some() || self.mode != Mode::Sync {
                return Ok(requestor);
            }
            Box::pin(self.origin.wait_or_refuse(Problem::unavailable("every requestor of the package is busy")))
                .await?;
        }
        Ok(None)
    }

    async fn first_try(&mut self, requestor: Option<Requestor>) -> Result<Answered, Problem> {
        let (queue, on_failure) = (&self.engine.queue, self.origin.on_failure());
        let mut setting = Setting::new(self.engine, self.runtime, self.plan);
        setting.waiting = match self.origin {
            Origin::Broker(_) => Waiting::Nobody,
            Origin::Caller if self.item.state.phase == Phase::Running => Waiting::CallerAndStore,
            Origin::Caller => Waiting::Caller,
        };
        // A caller who cannot be given a receipt waits for a rate as long as for a requestor.
        if self.mode == Mode::Sync {
            setting.patience = self.package.config.max_wait().unwrap_or(Duration::from_secs(3600));
        }
        self.item.state.attempts = 1;
        let outcome = self.tried.insert(runner::attempt(&setting, &self.item, requestor).await);
        let mut is_kept = false;
        if let Some(write) = runner::conclude_first_try(&setting, &mut self.item, outcome, self.mode, on_failure) {
            is_kept = write.item.is_some() || write.end.as_ref().is_some_and(|end| end.after.is_some());
            if write.end.is_none() {
                if let Placed::Stored(state) = Box::pin(self.origin.store(queue, write)).await? {
                    self.item.header.id.seq = state.seq;
                }
            } else {
                match queue.write(*write, Start::Never).await {
                    Ok(Placed::Done) => {}
                    Err(error) if !is_kept && on_failure == OnFailure::HandBack => return Err(error.into()),
                    // It was on disk before it was tried, so a receipt is true even if the try's end is not there yet.
                    _ => return Ok(self.receipt()),
                }
            }
        }
        let is_queued = match on_failure {
            OnFailure::HandBack => self.mode.queues(outcome.ending),
            OnFailure::Break => self.item.state.phase.is_pending(),
        };
        if is_kept && is_queued {
            return Ok(self.receipt());
        }
        let answer = Answer::of(outcome);
        Ok(self.answer(answer, is_kept.then_some(self.item.header.id)))
    }

    /// Stores a message that cannot be run as a broken item. It holds up no ordering key, and takes no idempotency key.
    async fn store_broken(&mut self, problem: Problem, same_message: Option<Digest>) -> Answered {
        let (queue, item) = (&self.engine.queue, &mut self.item);
        (item.header.dedupe, item.header.order_key, item.state.order) = (same_message, None, None);
        (item.facts.fingerprint, item.state.attempts) = (None, 1);
        let setting = Setting::new(self.engine, self.runtime, self.plan);
        let outcome = Outcome::failed(Ending::Rejected, &problem.text, Default::default());
        let write = runner::conclude_first_try(&setting, item, &outcome, self.mode, OnFailure::Break);
        let id = match self.origin.store(queue, write.unwrap_or_default()).await {
            Ok(Placed::Stored(state)) => Some(ItemId { seq: state.seq, ..item.header.id }),
            Ok(Placed::Duplicate(seq)) => queue.store.peek(seq).await.ok().flatten().map(|first| first.header.id),
            Ok(_) => None,
            Err(untaken) => return self.answer(Answer::Problem(untaken), None),
        };
        self.answer(Answer::Problem(problem), id)
    }

    fn receipt(&self) -> Answered {
        self.receipt_for(self.item.header.id, self.item.state.phase)
    }

    /// A receipt says `scheduled` of any item but one that will not be done.
    fn receipt_for(&self, id: ItemId, phase: Phase) -> Answered {
        let status = if matches!(phase, Phase::Broken | Phase::Cancelled) { phase.status() } else { Status::Scheduled };
        self.answer(Answer::Receipt { id, status, asked_for: self.mode == Mode::Async }, Some(id))
    }

    fn answer(&self, answer: Answer, item: Option<ItemId>) -> Answered {
        let tried = self.tried.as_ref();
        let clipboard = Some(tried.map_or(&self.item.facts.clipboard, |tried| &tried.journal.clipboard));
        let (result, error) = (tried.and_then(|it| it.reply.as_ref()), tried.and_then(|it| it.error.as_deref()));
        Answered { item, ..Answered::new(self.plan, answer, Scope { clipboard, result, error, ..self.item.scope() }) }
    }

    fn repeat_of(&self, first: Item) -> Answered {
        match first.state.phase {
            _ if self.mode == Mode::Async => self.receipt_for(first.header.id, Phase::Waiting),
            Phase::Succeeded => stored_answer(Some(self.plan), Item { request: self.item.request.clone(), ..first }),
            // A broken item may yet be requeued, so its last failure is not its result.
            phase => self.receipt_for(first.header.id, phase),
        }
    }

    /// `watcher` is of this request's own item, which is not `id` if the request was a repeat.
    async fn succeeded_within(&self, id: ItemId, wait: Duration, mut watcher: Watcher<'_>) -> Option<Answered> {
        let deadline = Instant::now() + wait;
        let heard = if id == self.item.header.id { timeout_at(deadline, watcher.ending()).await.ok() } else { None };
        let ended = match heard.flatten() {
            Some(state) => Item { progress: Progress::of(&state).ok()?, state, ..self.item.clone() },
            None => Item::decode(self.engine.queue.wait(id.seq, deadline).await.ok()??).ok()?,
        };
        (ended.state.phase == Phase::Succeeded)
            .then(|| stored_answer(Some(self.plan), Item { request: self.item.request.clone(), ..ended }))
    }
}
