//! Running a plan's steps, from its checkpoint to its end or its first failure.

use std::time::{Duration, Instant};

use http::{HeaderValue, StatusCode};
use raincheck_common::item::Verdict;
use raincheck_common::trial::{Evaluation, TrialStep};

use super::steps::Gave;
use super::{Engine, Runtime, verdict};
use crate::config::{Connector, Plan, Step};
use crate::expr::{Expr, ExprError, Scope, reply_document};
use crate::model::{Checkpoint, Ending, Outcome, Reply};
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
    /// Always as it was after the last step that succeeded, so the attempt can be cut off at any point.
    pub(super) checkpoint: Checkpoint,
    /// Of its connectors, which a result may echo.
    credentials: Vec<HeaderValue>,
    trace: Option<&'a mut Vec<TrialStep>>,
}

/// How a step failed.
pub(super) struct Stop {
    pub ending: Ending,
    pub error: String,
    pub reply: Option<Box<Reply>>,
}

impl From<ExprError> for Stop {
    fn from(error: ExprError) -> Self {
        Self { ending: Ending::Rejected, error: error.to_string(), reply: None }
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
        Self { engine, runtime, plan, work, requestor, patience, checkpoint, credentials, trace: None }
    }

    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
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
        let cut_off =
            |why: &str| Stop { ending: Ending::Unknown { timed_out: false }, error: why.to_owned(), reply: None };
        let resumed_at = self.checkpoint.step;
        let ran = tokio::select! {
            biased;
            ran = self.steps() => ran,
            Some(()) = futures::future::OptionFuture::from(stopped) => Err(cut_off("an operator stopped the requestor")),
            () = abandon => Err(cut_off("the node gave up the attempt: it was stopping, or had lost its lease")),
        };
        self.requestor = None;
        let (mut checkpoint, credentials) =
            (std::mem::take(&mut self.checkpoint), std::mem::take(&mut self.credentials));
        match ran {
            Ok(()) => {
                let reply = checkpoint.result.take().unwrap_or_else(|| Reply::empty(StatusCode::NO_CONTENT));
                Outcome { ending: Ending::Success, reply: Some(reply), error: None, checkpoint, credentials }
            }
            Err(Stop { ending, error, reply }) => {
                if checkpoint.step > resumed_at {
                    checkpoint.fingerprint = self.plan.fingerprint(checkpoint.step).unwrap_or_default();
                }
                Outcome { ending, reply: reply.map(|reply| *reply), error: Some(error), checkpoint, credentials }
            }
        }
    }

    async fn steps(&mut self) -> Result<(), Stop> {
        let (plan, done) = (self.plan, self.checkpoint.step);
        if done > 0 && plan.fingerprint(done) != Some(self.checkpoint.fingerprint) {
            let error =
                "the steps that it had finished have changed in the configuration; requeue --force starts it over";
            return Err(Stop { ending: Ending::Rejected, error: error.into(), reply: None });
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
            self.checkpoint.step += 1;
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
        if let Some(when) = &step.when
            && !holds(when, "when", &self.scope(), noted)?
        {
            return Ok(None);
        }
        self.requestor.iter().for_each(|requestor| requestor.step(&step.label));
        let mut gave = self.perform(step).await?;
        self.credentials.extend(gave.token.take());
        if let Some(name) = &step.save {
            let saved = gave.reply.as_ref().map(reply_document).or(gave.saved.take()).unwrap_or_default();
            gave.clipboard.get_or_insert_with(|| self.checkpoint.clipboard.clone()).insert(name.clone(), saved);
        }
        // A result that a condition fails on has had no verdict, so it is not handed on as if it had.
        let (ending, condition) = self.verdict(step, &gave, noted)?;
        if ending == Ending::Success {
            return Ok(Some(gave));
        }
        let who = step.connector().unwrap_or(&step.label);
        let error = match &gave.reply {
            Some(reply) => verdict::describe(
                who,
                reply,
                condition,
                self.runtime.mask(&self.plan.target),
                Sent { request: &self.work.content.request.message.headers, connectors: &self.credentials },
            ),
            None => format!("{who}: {} is true", condition.unwrap_or_default()),
        };
        Err(Stop { ending, error, reply: gave.reply.map(Box::new) })
    }

    /// Also gives the condition that decided it, if one did.
    fn verdict(
        &self,
        step: &Step,
        gave: &Gave,
        noted: &mut Option<Vec<Evaluation>>,
    ) -> Result<(Ending, Option<&'static str>), ExprError> {
        let before = self.scope();
        let (result, clipboard) = (gave.reply.as_ref().or(before.result), gave.clipboard.as_ref().or(before.clipboard));
        let scope = Scope { result, clipboard, ..before };
        let service = self.plan.service.as_deref();
        let connector =
            step.connector().filter(|_| gave.reply.is_some()).and_then(|name| self.runtime.config.connectors.get(name));
        let connector: Option<&Connector> = connector.map(|connector| &**connector);
        // With no new result, only a condition on a changed clipboard can have anything new to say.
        let applies = |expr: &&Expr| gave.reply.is_some() || (gave.clipboard.is_some() && expr.reads("clipboard"));
        let mut any = |name, own: Option<&Option<Expr>>, connectors: Option<&Option<Expr>>| {
            let mut conditions = own.into_iter().chain(connectors).flatten().filter(applies);
            conditions.try_fold(false, |held, expr| Ok::<_, ExprError>(held || holds(expr, name, &scope, noted)?))
        };
        if any("reject_when", service.map(|s| &s.reject_when), connector.map(|c| &c.reject_when))? {
            return Ok((Ending::Rejected, Some("reject_when")));
        }
        if any("queue_when", service.map(|s| &s.queue_when), connector.map(|c| &c.queue_when))? {
            let after = gave.reply.as_ref().and_then(verdict::retry_after);
            return Ok((Ending::Retry { asked: true, after }, Some("queue_when")));
        }
        let success_status = connector.map_or(&[][..], |connector| &connector.success_status);
        Ok((gave.reply.as_ref().map_or(Ending::Success, |reply| verdict::of_result(reply, success_status)), None))
    }

    pub(super) fn scope(&self) -> Scope<'_> {
        Scope {
            result: self.checkpoint.result.as_ref(),
            clipboard: Some(&self.checkpoint.clipboard),
            ..self.work.scope()
        }
    }
}

fn holds(
    expr: &Expr,
    name: &'static str,
    scope: &Scope<'_>,
    noted: &mut Option<Vec<Evaluation>>,
) -> Result<bool, ExprError> {
    let held = expr.holds(name, scope)?;
    if let Some(noted) = noted {
        noted.push(Evaluation { name: name.into(), expression: expr.source().into(), value: held.to_string() });
    }
    Ok(held)
}
