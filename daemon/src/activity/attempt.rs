//! Running a plan's steps, from where the journal ends to the last step or the first failure.

use std::panic::AssertUnwindSafe;
use std::time::Instant;

use futures::FutureExt;
use http::{HeaderValue, StatusCode};
use raincheck_common::item::Verdict;
use raincheck_common::trial::{Evaluation, TrialStep};

use super::context::{Setting, StepContext, StepFailure, StepOutput};
use super::{judge, steps};
use crate::expr::reply_document;
use crate::limits::as_one_holder;
use crate::metrics::Fate;
use crate::model::{Ending, Journal, JournalEntry, Outcome, Reply, ReplySummary, digest};
use crate::package::Requestor;
use crate::queue::Item;

pub struct Attempt<'a> {
    setting: &'a Setting<'a>,
    item: &'a Item,
    requestor: Option<Requestor>,
    /// It changes only between steps, so the attempt can be cut off at any point.
    journal: Journal,
    /// The credentials of its connectors, which a result may echo.
    credentials: Vec<HeaderValue>,
    trace: Option<&'a mut Vec<TrialStep>>,
}

impl<'a> Attempt<'a> {
    pub fn new(setting: &'a Setting<'a>, item: &'a Item, requestor: Option<Requestor>) -> Self {
        let fresh = || Journal { clipboard: item.facts.clipboard.clone(), ..Journal::default() };
        let journal = item.progress.journal.clone().unwrap_or_else(fresh);
        Self { setting, item, requestor, journal, credentials: setting.runtime.credentials(setting.plan), trace: None }
    }

    /// Notes each step, condition and verdict in `trace`.
    pub fn traced(self, trace: &'a mut Vec<TrialStep>) -> Self {
        Self { trace: Some(trace), ..self }
    }

    /// If `abandon` resolves first, the step under way is cut off and the outcome is unknown. It never panics.
    pub async fn run(&mut self, abandon: impl Future<Output = ()>) -> Outcome {
        let stopped = self.requestor.as_ref().map(|requestor| {
            requestor.begin(&self.setting.plan.target, self.item.header.id);
            requestor.stopped()
        });
        let cut_off = |why: &str| Err(StepFailure::new(Ending::Unknown { timed_out: false }, why));
        let panicked = |_| Err(StepFailure::new(Ending::Rejected, "the daemon failed during the attempt; see its log"));
        let ran = {
            // It is pinned first, so that each wrapper moves only a pointer to it.
            let steps = std::pin::pin!(self.steps());
            tokio::select! {
                biased;
                ran = AssertUnwindSafe(as_one_holder(steps)).catch_unwind() => ran.unwrap_or_else(panicked),
                Some(()) = futures::future::OptionFuture::from(stopped) => cut_off("an operator stopped the requestor"),
                () = abandon => cut_off("the node gave up the attempt: it was stopping, or had lost its lease"),
            }
        };
        self.requestor = None;
        self.note_fate(ran.as_ref().err());
        let (mut journal, credentials) = (std::mem::take(&mut self.journal), std::mem::take(&mut self.credentials));
        match ran {
            Ok(()) => {
                let reply = journal.result.take().unwrap_or_else(|| Reply::empty(StatusCode::NO_CONTENT));
                Outcome { ending: Ending::Success, reply: Some(reply), error: None, journal, credentials }
            }
            Err(StepFailure { ending, error, reply, .. }) => {
                Outcome { ending, reply: reply.map(|reply| *reply), error: Some(error), journal, credentials }
            }
        }
    }

    /// Only first attempts count, or a few items that are retried would look like all of a service's requests.
    fn note_fate(&self, failure: Option<&StepFailure>) {
        let Setting { runtime, plan, .. } = self.setting;
        let was_held = matches!(failure, Some(StepFailure { ending: Ending::Held { .. }, .. }));
        if self.item.state.attempts == 1
            && !was_held
            && let Some((_, meter)) = plan.service.as_ref().and_then(|_| runtime.services.get(plan.target.name()))
        {
            meter.work.record(failure.map_or(Fate::Served, |failure| failure.fate));
        }
    }

    async fn steps(&mut self) -> Result<(), StepFailure> {
        let plan = self.setting.plan;
        if !plan.agrees_with(&self.journal) {
            let error =
                "the steps that it had finished have changed in the configuration; requeue --force starts it over";
            return Err(StepFailure::new(Ending::Rejected, error));
        }
        for (position, step) in plan.steps.iter().enumerate() {
            if plan.is_finished(position, &self.journal) {
                continue;
            }
            let (began, mut conditions) = self.trace.is_some().then(|| (Instant::now(), Vec::new())).unzip();
            let ran = self.step(position, &mut conditions).await;
            if let Some((trace, began)) = self.trace.as_mut().zip(began) {
                trace.push(traced(&step.label, began, conditions.unwrap_or_default(), &ran));
            }
            let (StepOutput { reply, call, clipboard, queued_call, .. }, journal) =
                (ran?.unwrap_or_default(), &mut self.journal);
            let summary = reply.as_ref().map(ReplySummary::of);
            journal.entries.push(JournalEntry {
                step: step.id.clone(),
                fingerprint: step.fingerprint,
                call,
                reply: summary,
            });
            (journal.result, journal.begun) = (reply.or(journal.result.take()), None);
            journal.calls.extend(queued_call.map(|call| *call));
            clipboard.into_iter().for_each(|clipboard| journal.clipboard = clipboard);
        }
        Ok(())
    }

    /// Returns `None` if the step's `when` skips it.
    async fn step(
        &mut self,
        position: usize,
        noted: &mut Option<Vec<Evaluation>>,
    ) -> Result<Option<StepOutput>, StepFailure> {
        let (setting, item, step) = (self.setting, self.item, &self.setting.plan.steps[position]);
        let begun = step.when.as_ref().map(|when| digest([step.label.as_bytes(), when.source().as_bytes()]));
        // A step that has begun is not asked again. To skip it on a retry would record work as done that has failed.
        if let Some(when) = step.when.as_ref().filter(|_| begun != self.journal.begun) {
            let holds =
                when.holds("when", &StepContext { setting, item, journal: &self.journal, step, position }.scope())?;
            let evaluation =
                || Evaluation { name: "when".into(), expression: when.source().into(), value: holds.to_string() };
            noted.iter_mut().for_each(|noted| noted.push(evaluation()));
            if !holds {
                return Ok(None);
            }
        }
        self.requestor.iter().for_each(|requestor| requestor.step(&step.label));
        let before = std::mem::replace(&mut self.journal.begun, begun);
        let context = StepContext { setting, item, journal: &self.journal, step, position };
        let mut output = match steps::run(&context, self.requestor.as_mut()).await {
            Err(held @ StepFailure { ending: Ending::Held { .. }, .. }) => {
                self.journal.begun = before;
                return Err(held);
            }
            output => output?,
        };
        self.credentials.extend(output.token.take());
        if let Some(name) = &step.save {
            let saved = output.reply.as_ref().map(reply_document).or(output.saved.take()).unwrap_or_default();
            output.clipboard.get_or_insert_with(|| self.journal.clipboard.clone()).insert(name.clone(), saved);
        }
        judge::require_success(&context, &mut output, &self.credentials, noted.as_mut()).map(|()| Some(output))
    }
}

fn traced(
    label: &str,
    began: Instant,
    conditions: Vec<Evaluation>,
    ran: &Result<Option<StepOutput>, StepFailure>,
) -> TrialStep {
    let (reply, verdict) = match ran {
        Ok(output) => (output.as_ref().and_then(|it| it.reply.as_ref()), output.as_ref().map(|_| Verdict::Success)),
        Err(failure) => (failure.reply.as_deref(), Some(failure.ending.verdict())),
    };
    TrialStep {
        step: label.into(),
        duration_ms: began.elapsed().as_millis() as u64,
        error: ran.as_ref().err().map(|failure| failure.error.clone()),
        status: reply.map(|reply| reply.status.as_u16()),
        conditions,
        verdict,
    }
}
