//! The three modes.

use std::future::pending;
use std::time::Duration;

use http::StatusCode;
use raincheck_common::overview::PoolKind;
use tokio::time::{Instant, timeout_at};

use super::admit::{Admitted, admit};
use super::keys::Sender;
use super::repeat::{first_request, receipt_status};
use super::{Answer, Answered, Problem, refuse, stored_answer};
use crate::activity::{Attempt, Engine, Found, Runtime, Waiting};
use crate::auth::Identity;
use crate::config::{Mode, OnUnknown, Plan};
use crate::expr::Scope;
use crate::metrics::{Fate, Mark};
use crate::model::{Ending, ItemId, Outcome, Request};
use crate::package::{Package, Requestor};
use crate::queue::{Facts, Start, Watcher, Work};
use crate::store::{Finish, Item, Phase, Placed, Stored, Write};

pub struct Submission {
    /// With its caller set, and without the credentials that were checked.
    pub request: Request,
    pub identity: Identity,
    pub tls: bool,
    /// Makes it `async`, if the service can queue.
    pub prefer_async: bool,
    /// If it is queued, how long the caller will wait for it to succeed.
    pub wait: Option<Duration>,
}

/// This must be run to its end, even if the caller hangs up: it may hold an attempt that only it can finish.
pub async fn submit(engine: &Engine, runtime: &Runtime, plan: &Plan, submission: Submission) -> Answered {
    let began = Instant::now();
    let answered = answer(engine, runtime, plan, submission).await;
    measure(runtime, plan, began, &answered.answer);
    answered
}

pub(super) fn measure(runtime: &Runtime, plan: &Plan, began: Instant, answer: &Answer) {
    let mark = match answer {
        Answer::Result { succeeded: true, .. } => Mark::Done,
        Answer::Receipt { .. } => Mark::Queued,
        _ => Mark::Failed,
    };
    if let Some((_, meter)) = runtime.services.get(plan.target.name()) {
        meter.record(began.elapsed(), mark);
        meter.intake.record(if let Answer::Problem(problem) = answer { problem.fate() } else { Fate::Served });
    }
}

async fn answer(engine: &Engine, runtime: &Runtime, plan: &Plan, submission: Submission) -> Answered {
    let Submission { mut request, identity, tls, prefer_async, wait } = submission;
    let (Some(service), Some(package)) = (plan.service.as_deref(), runtime.package_of(plan)) else {
        return refuse(plan, &request, Problem::new(StatusCode::NOT_FOUND, "there is no such service"));
    };
    let session = match package.session(&mut request.message.headers, identity.owner, tls).await {
        Ok(session) => session,
        Err(error) => {
            if error.status() == StatusCode::FORBIDDEN {
                package.count_refusal();
            }
            return refuse(plan, &request, error.into());
        }
    };
    let (id, clipboard) = (engine.queue.store.mint(), session.as_ref().map(|session| session.clipboard()));
    let scope = Scope { clipboard, ..Scope::new(&request, id) };
    let sender = Sender { identity: &identity, session: session.as_ref().and_then(|session| session.resumed()) };
    let Admitted { mode, queue, keys, facts } =
        match admit(&runtime.config, plan, service, &scope, sender, prefer_async) {
            Ok(admitted) => admitted,
            Err(problem) => return Answered::new(plan, Answer::Problem(problem), scope),
        };
    let (clipboard, awaited) = (clipboard.cloned().unwrap_or_default(), wait.is_some());
    let facts = Facts { owner: identity.owner, clipboard, awaited, ..facts };
    let work = Work::new(plan, id, queue, request, facts, keys, engine.queue.now());
    let mut call = Call { engine, runtime, plan, package, mode, work, tried: None };

    let watcher = wait.map(|wait| (wait, engine.queue.watch(id.seq)));
    let mut answered = match call.run().await {
        Ok(Told::Answer(answer)) => call.with_row(answer),
        Ok(Told::Repeat(first)) => call.repeated(*first),
        Err(problem) => call.with_row(Answer::Problem(problem)),
    };
    if let Some(session) = session {
        let went_well = matches!(answered.answer, Answer::Result { succeeded: true, .. } | Answer::Receipt { .. });
        let written =
            call.tried.take().filter(|tried| tried.ending == Ending::Success).map(|tried| tried.checkpoint.clipboard);
        match session.finish(written, service.end_session && went_well) {
            Ok(cookie) => answered.cookie = cookie,
            Err(error) => return call.with_row(Answer::Problem(error.into())),
        }
    }
    if let (Answer::Receipt { id, .. }, Some((wait, watcher))) = (&answered.answer, watcher)
        && let Some(done) = Box::pin(call.succeeded_within(*id, wait, watcher)).await
    {
        return Answered { cookie: answered.cookie, ..done };
    }
    answered
}

pub(super) struct Call<'a> {
    pub engine: &'a Engine,
    pub runtime: &'a Runtime,
    pub plan: &'a Plan,
    pub package: &'a Package,
    pub mode: Mode,
    pub work: Work,
    /// The first try, if one was made: for the session and the response rows.
    pub tried: Option<Outcome>,
}

enum Told {
    Answer(Answer),
    Repeat(Box<Found>),
}

impl Call<'_> {
    async fn run(&mut self) -> Result<Told, Problem> {
        loop {
            if let Some(told) = self.run_unless_key_is_freed().await? {
                return Ok(told);
            }
        }
    }

    /// `None` if its key was taken by another sender, or by a request that has since failed and gone.
    async fn run_unless_key_is_freed(&mut self) -> Result<Option<Told>, Problem> {
        let requestor = if self.may_try() { self.package.requestor(PoolKind::Service).await } else { None };
        if requestor.is_none() && self.mode == Mode::Sync {
            return Err(no_requestor());
        }
        let has_key = self.work.header.dedupe.is_some() || self.work.header.order_key.is_some();
        let start = match &requestor {
            Some(_) if has_key || self.plan.processor.on_unknown == OnUnknown::Break => Start::Here,
            Some(_) => return Box::pin(self.try_unstored(requestor)).await.map(Told::Answer).map(Some),
            None => Start::IfFree,
        };
        self.work.content.facts.provisional = start == Start::Here;
        let placed = self.engine.queue.write(Write { item: Some(self.work.pack()), ..Write::default() }, start);
        match placed.await? {
            Placed::Stored(state) if start == Start::Here && state.phase == Phase::Running => {
                self.work.state = *state;
                Box::pin(self.try_stored(requestor)).await.map(Told::Answer).map(Some)
            }
            Placed::Stored(_) => Ok(Some(Told::Answer(self.receipt()))),
            Placed::Duplicate(seq) => {
                // It may wait a while, and a client that keeps repeating must not empty the pool.
                drop(requestor);
                let first = Box::pin(first_request(self.engine, seq, &mut self.work)).await?;
                Ok(first.map(|first| Told::Repeat(Box::new(first))))
            }
            Placed::Full | Placed::Nothing => Err(self.queue_is_full()),
        }
    }

    /// Whether its first try is made now, if there is a requestor.
    pub fn may_try(&self) -> bool {
        match self.mode {
            Mode::Sync => true,
            Mode::QueueOnError => !self.engine.paused_queues.load().contains(&self.work.state.lane.queue),
            Mode::Async => false,
        }
    }

    /// A request that ends on this try never touches the store, unless it queued calls.
    async fn try_unstored(&mut self, requestor: Option<Requestor>) -> Result<Answer, Problem> {
        let (queue, config) = (&self.engine.queue, &self.runtime.config);
        self.work.state.attempts = 1;
        let mut outcome = self.attempt(requestor).run(pending()).await;
        if self.mode.queues(outcome.ending) {
            let started_at = self.work.header.created_at;
            let write = queue.store_tried(config, self.plan, &mut self.work, started_at, outcome.clone());
            if write.item.is_some() {
                self.tried = Some(outcome);
                let placed = queue.write(write, Start::Never).await?;
                return if placed == Placed::Full { Err(self.queue_is_full()) } else { Ok(self.receipt()) };
            }
        } else if outcome.ending == Ending::Success && !outcome.checkpoint.calls.is_empty() {
            let calls =
                queue.queued_calls(config, &self.work.content.facts, std::mem::take(&mut outcome.checkpoint.calls));
            queue.write(Write { calls, ..Write::default() }, Start::Never).await?;
        }
        Ok(Answer::of(self.tried.insert(outcome)))
    }

    async fn try_stored(&mut self, requestor: Option<Requestor>) -> Result<Answer, Problem> {
        let queue = &self.engine.queue;
        let outcome = self.attempt_under_lease(requestor).await;
        let queued = self.mode.queues(outcome.ending);
        let write = match queued || outcome.ending == Ending::Success {
            true => queue.settle(&self.runtime.config, Some(self.plan), &mut self.work, outcome.clone()),
            // The failure is the caller's now, which frees its keys.
            false => {
                Write { finish: Some(Finish { before: self.work.state.clone(), after: None }), ..Write::default() }
            }
        };
        let kept = write.finish.as_ref().is_some_and(|finish| finish.after.is_some());
        let written = queue.write(write, Start::Never).await;
        let outcome = self.tried.insert(outcome);
        match written {
            Ok(_) if !(queued && kept) => Ok(Answer::of(outcome)),
            // It was on disk before it was tried, so the receipt is true even if how the try ended is not there yet.
            Err(error) if !kept && error != crate::store::Error::Fenced => Err(error.into()),
            _ => Ok(self.receipt()),
        }
    }

    pub async fn attempt_under_lease(&self, requestor: Option<Requestor>) -> Outcome {
        match self.engine.queue.lease.lost(&self.work.state) {
            Some(lost) => self.attempt(requestor).run(lost).await,
            None => Outcome::not_begun(Default::default()),
        }
    }

    pub fn attempt(&self, requestor: Option<Requestor>) -> Attempt<'_> {
        let waiting = match &self.plan.service {
            Some(service) if service.amqp.is_some() => Waiting::Nobody,
            _ if self.work.state.phase == Phase::Running => Waiting::CallerAndStore,
            _ => Waiting::Caller,
        };
        let attempt = Attempt::new(self.engine, self.runtime, self.plan, &self.work, requestor).awaited_by(waiting);
        // A caller who cannot be given a receipt waits for a rate as long as for a requestor.
        match self.mode {
            Mode::Sync => attempt.with_patience(self.package.config.max_wait().unwrap_or(Duration::from_secs(3600))),
            _ => attempt,
        }
    }

    pub fn receipt(&self) -> Answer {
        let status = receipt_status(self.work.state.phase);
        Answer::Receipt { id: self.work.header.id, status, asked_for: self.mode == Mode::Async }
    }

    fn queue_is_full(&self) -> Problem {
        Problem::unavailable(format!("the queue {} is full", self.work.state.lane.queue))
    }

    pub fn with_row(&self, answer: Answer) -> Answered {
        let tried = self.tried.as_ref();
        let clipboard = Some(tried.map_or(&self.work.content.facts.clipboard, |tried| &tried.checkpoint.clipboard));
        let (result, error) =
            (tried.and_then(|tried| tried.reply.as_ref()), tried.and_then(|tried| tried.error.as_deref()));
        Answered::new(self.plan, answer, Scope { clipboard, result, error, ..self.work.scope() })
    }

    pub fn repeated(&self, mut first: Found) -> Answered {
        let (id, phase) = (first.stored.item.header.id, first.stored.item.state.phase);
        // A broken item may yet be requeued, so its last failure is not its result.
        if self.mode != Mode::Async && phase == Phase::Succeeded {
            first.content.request = self.work.content.request.clone();
            return stored_answer(Some(self.plan), first);
        }
        let status = if self.mode == Mode::Async { receipt_status(Phase::Waiting) } else { receipt_status(phase) };
        self.with_row(Answer::Receipt { id, status, asked_for: self.mode == Mode::Async })
    }

    /// `watcher` is of this call's own item, which is not `id` if the call was a repeat.
    async fn succeeded_within(&mut self, id: ItemId, wait: Duration, mut watcher: Watcher<'_>) -> Option<Answered> {
        let deadline = Instant::now() + wait;
        let heard = if id == self.work.header.id { timeout_at(deadline, watcher.ending()).await.ok() } else { None };
        let stored = match heard.flatten() {
            Some(state) => Stored {
                item: Item { state, ..self.work.pack() },
                blocked_by: None,
                abridged: false,
                is_altered: false,
            },
            None => self.engine.queue.wait(id.seq, deadline).await.ok()??,
        };
        let mut found = Found::new(stored).ok().filter(|found| found.stored.item.state.phase == Phase::Succeeded)?;
        found.content.request = self.work.content.request.clone();
        Some(stored_answer(Some(self.plan), found))
    }
}

fn no_requestor() -> Problem {
    Problem::unavailable("every requestor of the package is busy")
}
