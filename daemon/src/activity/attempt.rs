//! Running a plan's steps, from its checkpoint to its end or its first failure.

use std::time::{Duration, Instant};

use http::{HeaderValue, StatusCode};
use raincheck_common::item::Verdict;
use raincheck_common::trial::{Evaluation, TrialStep};

use super::retry_after::retry_after;
use super::steps::Gave;
use super::verdict::{self, Judge};
use super::{Engine, Runtime};
use crate::config::{Conditions, Connector, Plan, Step};
use crate::expr::{Expr, ExprError, Scope, reply_document};
use crate::metrics::Fate;
use crate::model::soap::Fault;
use crate::model::{Checkpoint, Ending, Outcome, Reply, digest};
use crate::package::Requestor;
use crate::queue::{Sent, Work};

pub struct Attempt<'a> {
    pub(super) engine: &'a Engine,
    pub(super) runtime: &'a Runtime,
    pub(super) plan: &'a Plan,
    pub(super) work: &'a Work,
    pub(super) requestor: Option<Requestor>,
    /// How long a step may wait for its connector's rate before the attempt is put off.
    pub(super) patience: Duration,
    pub(super) waiting: Waiting,
    /// Always as it was after the last step that succeeded, so the attempt can be cut off at any point.
    pub(super) checkpoint: Checkpoint,
    /// Of its connectors, which a result may echo.
    credentials: Vec<HeaderValue>,
    trace: Option<&'a mut Vec<TrialStep>>,
}

/// Who is waiting for the attempt's result. Only a caller can take a body as a stream.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiting {
    Nobody,
    Caller,
    /// The result is also to be stored, for any repeat of the request.
    CallerAndStore,
}

/// How a step failed.
pub(super) struct Stop {
    pub ending: Ending,
    pub error: String,
    pub reply: Option<Box<Reply>>,
    pub fate: Fate,
}

impl Stop {
    /// With no result.
    pub fn new(ending: Ending, error: impl ToString) -> Self {
        // What is rejected with no result is an expression that failed, often on something that its caller sent.
        let fate = if ending == Ending::Rejected { Fate::Refused } else { Fate::Failed };
        Self { ending, error: error.to_string(), reply: None, fate }
    }
}

impl From<ExprError> for Stop {
    fn from(error: ExprError) -> Self {
        Self::new(Ending::Rejected, error)
    }
}

impl<'a> Attempt<'a> {
    pub fn new(
        engine: &'a Engine,
        runtime: &'a Runtime,
        plan: &'a Plan,
        work: &'a Work,
        requestor: Option<Requestor>,
    ) -> Self {
        let fresh = || Checkpoint { clipboard: work.content.facts.clipboard.clone(), ..Checkpoint::default() };
        let checkpoint = work.content.progress.checkpoint.clone().unwrap_or_else(fresh);
        let (patience, credentials) = (Duration::from_secs(1), runtime.credentials(plan));
        Self {
            engine,
            runtime,
            plan,
            work,
            requestor,
            patience,
            waiting: Waiting::Nobody,
            checkpoint,
            credentials,
            trace: None,
        }
    }

    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn awaited_by(self, waiting: Waiting) -> Self {
        Self { waiting, ..self }
    }

    /// Notes each step, condition and verdict in `trace`.
    pub fn traced(self, trace: &'a mut Vec<TrialStep>) -> Self {
        Self { trace: Some(trace), ..self }
    }

    /// If `abandon` resolves first, the step under way is cut off and the outcome is unknown.
    pub async fn run(&mut self, abandon: impl Future<Output = ()>) -> Outcome {
        let stopped = self.requestor.as_ref().map(|requestor| {
            requestor.begin(&self.plan.target, self.work.header.id);
            requestor.stopped()
        });
        let cut_off = |why: &str| Stop::new(Ending::Unknown { timed_out: false }, why);
        let resumed_at = self.checkpoint.step;
        let ran = tokio::select! {
            biased;
            ran = self.steps() => ran,
            Some(()) = futures::future::OptionFuture::from(stopped) => Err(cut_off("an operator stopped the requestor")),
            () = abandon => Err(cut_off("the node gave up the attempt: it was stopping, or had lost its lease")),
        };
        self.requestor = None;
        self.note_fate(ran.as_ref().err());
        let (mut checkpoint, credentials) =
            (std::mem::take(&mut self.checkpoint), std::mem::take(&mut self.credentials));
        match ran {
            Ok(()) => {
                let reply = checkpoint.result.take().unwrap_or_else(|| Reply::empty(StatusCode::NO_CONTENT));
                Outcome { ending: Ending::Success, reply: Some(reply), error: None, checkpoint, credentials }
            }
            Err(Stop { ending, error, reply, .. }) => {
                if checkpoint.step > resumed_at {
                    checkpoint.fingerprint = self.plan.fingerprint(checkpoint.step).unwrap_or_default();
                }
                Outcome { ending, reply: reply.map(|reply| *reply), error: Some(error), checkpoint, credentials }
            }
        }
    }

    /// Only first attempts count, or a few items that are retried would look like all of a service's requests.
    fn note_fate(&self, stop: Option<&Stop>) {
        let is_first = self.work.state.attempts == 1 && !matches!(stop, Some(Stop { ending: Ending::Held { .. }, .. }));
        if is_first && self.plan.service.is_some() {
            let fate = stop.map_or(Fate::Served, |stop| stop.fate);
            self.runtime
                .services
                .get(self.plan.target.name())
                .into_iter()
                .for_each(|(_, meter)| meter.work.record(fate));
        }
    }

    async fn steps(&mut self) -> Result<(), Stop> {
        let (plan, done) = (self.plan, self.checkpoint.step);
        if done > 0 && plan.fingerprint(done) != Some(self.checkpoint.fingerprint) {
            let error =
                "the steps that it had finished have changed in the configuration; requeue --force starts it over";
            return Err(Stop::new(Ending::Rejected, error));
        }
        for step in &plan.steps[done..] {
            let began = self.trace.as_mut().map(|trace| {
                trace.push(TrialStep { step: step.label.to_string(), ..TrialStep::default() });
                Instant::now()
            });
            let ran = self.step(step).await;
            if let (Some(began), Some(traced)) = (began, self.trace.as_mut().and_then(|trace| trace.last_mut())) {
                traced.duration_ms = began.elapsed().as_millis() as u64;
                traced.error = ran.as_ref().err().map(|stop| stop.error.clone());
                traced.verdict =
                    ran.as_ref().map_or_else(|stop| Some(stop.ending.verdict()), |ran| ran.then_some(Verdict::Success));
            }
            ran?;
            (self.checkpoint.step, self.checkpoint.begun) = (self.checkpoint.step + 1, None);
        }
        Ok(())
    }

    /// Gives whether it ran.
    async fn step(&mut self, step: &'a Step) -> Result<bool, Stop> {
        let mut noted = self.trace.is_some().then(Vec::new);
        let ran = self.judged(step, &mut noted).await;
        if let Some(traced) = self.trace.as_mut().and_then(|trace| trace.last_mut()) {
            traced.conditions = noted.unwrap_or_default();
            let reply = match &ran {
                Ok(gave) => gave.as_ref().and_then(|gave| gave.reply.as_ref()),
                Err(stop) => stop.reply.as_deref(),
            };
            traced.status = reply.map(|reply| reply.status.as_u16());
        }
        let Some(Gave { reply, clipboard, call, .. }) = ran? else { return Ok(false) };
        let checkpoint = &mut self.checkpoint;
        checkpoint.result = reply.or(checkpoint.result.take());
        checkpoint.calls.extend(call.map(|call| *call));
        if let Some(clipboard) = clipboard {
            checkpoint.clipboard = clipboard;
        }
        Ok(true)
    }

    async fn judged(&mut self, step: &'a Step, noted: &mut Option<Vec<Evaluation>>) -> Result<Option<Gave>, Stop> {
        let when = step.when.as_ref().map(|when| digest([step.label.as_bytes(), when.source().as_bytes()]));
        // A step that has begun is not asked again. To skip it on a retry would record work as done that has failed.
        if when != self.checkpoint.begun && !self.is_wanted(step, noted)? {
            return Ok(None);
        }
        self.requestor.iter().for_each(|requestor| requestor.step(&step.label));
        let before = std::mem::replace(&mut self.checkpoint.begun, when);
        let performed = self.perform(step).await;
        if matches!(performed, Err(Stop { ending: Ending::Held { .. }, .. })) {
            self.checkpoint.begun = before;
        }
        let mut gave = performed?;
        self.credentials.extend(gave.token.take());
        if let Some(name) = &step.save {
            let saved = gave.reply.as_ref().map(reply_document).or(gave.saved.take()).unwrap_or_default();
            gave.clipboard.get_or_insert_with(|| self.checkpoint.clipboard.clone()).insert(name.clone(), saved);
        }
        let connector =
            step.connector().filter(|_| gave.reply.is_some()).and_then(|name| self.runtime.connectors.get(name));
        let stop = self.verdict(step, connector.map(|(connector, _)| &*connector.config), &mut gave, noted).err();
        connector.iter().for_each(|(_, meter)| meter.work.record(stop.as_ref().map_or(Fate::Served, |stop| stop.fate)));
        stop.map_or(Ok(Some(gave)), Err)
    }

    fn is_wanted(&self, step: &Step, noted: &mut Option<Vec<Evaluation>>) -> Result<bool, ExprError> {
        let Some(when) = &step.when else { return Ok(true) };
        let holds = when.holds("when", &self.scope())?;
        if let Some(noted) = noted {
            noted.push(Evaluation { name: "when".into(), expression: when.source().into(), value: holds.to_string() });
        }
        Ok(holds)
    }

    /// Fails unless the verdict is success, and then takes the step's result.
    fn verdict(
        &self,
        step: &Step,
        connector: Option<&Connector>,
        gave: &mut Gave,
        noted: &mut Option<Vec<Evaluation>>,
    ) -> Result<(), Stop> {
        let (ending, condition) = self.ending(connector, gave, noted)?;
        if ending == Ending::Success {
            return Ok(());
        }
        let who = step.connector().unwrap_or(&step.label);
        let Some(reply) = gave.reply.take() else {
            return Err(Stop::new(ending, format!("{who}: {}", condition.unwrap_or_default())));
        };
        let sent = Sent { request: &self.work.content.request.message.headers, connectors: &self.credentials };
        let error = verdict::describe(who, &reply, condition, self.runtime.mask(&self.plan.target), sent);
        let fate = match (ending, verdict::fate_of(reply.status, connector.is_some_and(Connector::has_credentials))) {
            // A fault or a condition has said what kind of failure it is, whatever the status.
            (Ending::Rejected, _) if reply.status.is_success() || Fault::find(&reply.message).is_some() => {
                Fate::Refused
            }
            _ if reply.status.is_success() => Fate::Failed,
            (_, by_status) => by_status,
        };
        Err(Stop { ending, error, reply: Some(Box::new(reply)), fate })
    }

    /// Also says which condition decided it, if one did. It fails if only a condition that cannot be decided could have
    /// stopped a success. Such a result has had no verdict, so it is not handed on as if it had.
    fn ending(
        &self,
        connector: Option<&Connector>,
        gave: &Gave,
        noted: &mut Option<Vec<Evaluation>>,
    ) -> Result<(Ending, Option<&'static str>), ExprError> {
        let before = self.scope();
        let (result, clipboard) = (gave.reply.as_ref().or(before.result), gave.clipboard.as_ref().or(before.clipboard));
        let mut judge = Judge { scope: Scope { result, clipboard, ..before }, noted: noted.as_mut(), doubt: None };
        let service = self.plan.service.as_ref().map(|service| service.conditions());
        let both = [service, connector.map(Connector::conditions)].map(Option::unwrap_or_default);
        // With no new result, only a condition on a changed clipboard can have anything new to say.
        let applies = |expr: &&Expr| gave.reply.is_some() || (gave.clipboard.is_some() && expr.reads("clipboard"));
        let each = |which: fn(Conditions<'_>) -> Option<&Expr>| both.into_iter().filter_map(which).filter(applies);
        let retry =
            |asked| Ending::Retry { asked, after: gave.reply.as_ref().and_then(|reply| retry_after(&reply.message)) };
        if judge.any("reject_when", true, each(|conditions| conditions.reject_when)) {
            return Ok((Ending::Rejected, Some("reject_when is true")));
        } else if judge.any("queue_when", true, each(|conditions| conditions.queue_when)) {
            return Ok((retry(true), Some("queue_when is true")));
        }
        let success_status = connector.map_or(&[][..], |connector| &connector.success_status);
        let by_status = gave.reply.as_ref().map_or(Ending::Success, |reply| verdict::of_result(reply, success_status));
        if by_status != Ending::Success {
            return Ok((by_status, None));
        } else if gave.reply.is_some() && judge.any("success_when", false, each(|conditions| conditions.success_when)) {
            return Ok((retry(false), Some("success_when is false")));
        }
        judge.doubt.map_or(Ok((Ending::Success, None)), Err)
    }

    pub(super) fn scope(&self) -> Scope<'_> {
        Scope {
            result: self.checkpoint.result.as_ref(),
            clipboard: Some(&self.checkpoint.clipboard),
            ..self.work.scope()
        }
    }
}
