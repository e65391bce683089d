//! What a step is given, and what it returns.

use std::time::Duration;

use http::HeaderValue;
use serde_json::Value;

use super::engine::Engine;
use super::runtime::Runtime;
use crate::config::{Plan, Step};
use crate::expr::{CatchAll, ExprError, Scope, Template};
use crate::metrics::Fate;
use crate::model::{CallSummary, Clipboard, Ending, Journal, Name, QueuedCall, Reply};
use crate::queue::Item;

/// All that stays the same through an attempt, but for its item.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub engine: &'a Engine,
    pub runtime: &'a Runtime,
    pub plan: &'a Plan,
    pub waiting: Waiting,
    /// How long a step may wait for its connector's rate before the attempt is put off.
    pub patience: Duration,
    /// Older items are waiting for these connectors, so this attempt is put off when it comes to one of them.
    pub yields: &'a [Name],
}

impl<'a> Setting<'a> {
    pub fn new(engine: &'a Engine, runtime: &'a Runtime, plan: &'a Plan) -> Self {
        Self { engine, runtime, plan, waiting: Waiting::Nobody, patience: Duration::from_secs(1), yields: &[] }
    }
}

/// Who is waiting for the attempt's result. Only a caller can take a body as a stream.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiting {
    Nobody,
    Caller,
    /// The result is also to be stored, for any repeat of the request.
    CallerAndStore,
}

#[derive(Clone, Copy)]
pub struct StepContext<'a> {
    pub setting: &'a Setting<'a>,
    pub item: &'a Item,
    /// As it was after the last step that succeeded.
    pub journal: &'a Journal,
    pub step: &'a Step,
    pub position: usize,
}

impl<'a> StepContext<'a> {
    pub fn scope(&self) -> Scope<'a> {
        Scope { result: self.journal.result.as_ref(), clipboard: Some(&self.journal.clipboard), ..self.item.scope() }
    }

    pub fn render_path(&self, path: Option<&Template>) -> Result<Option<String>, ExprError> {
        let Some(path) = path else { return Ok(None) };
        let catch_all = self.setting.plan.service.as_ref().and_then(|service| service.rest.as_ref()?.catch_all());
        let catch_all = catch_all.and_then(|(name, position)| CatchAll::of(&self.item.request, name, position));
        path.render_path(&self.scope(), catch_all.as_ref()).map(Some)
    }

    /// Whether this step's result is the caller's reply, if all goes well.
    pub fn has_last_result(&self) -> bool {
        self.setting.plan.bodies.last_result == Some(self.position)
    }
}

/// What a step did. None of it counts until its verdict is success.
#[derive(Default)]
pub struct StepOutput {
    pub reply: Option<Reply>,
    pub call: Option<CallSummary>,
    /// The whole clipboard, if the step changed it.
    pub clipboard: Option<Clipboard>,
    pub queued_call: Option<Box<QueuedCall>>,
    /// What `save` keeps, where there is no reply.
    pub saved: Option<Value>,
    /// The access token that the call was made with, which the reply may echo.
    pub token: Option<HeaderValue>,
}

impl From<Reply> for StepOutput {
    fn from(reply: Reply) -> Self {
        Self { reply: Some(reply), ..Self::default() }
    }
}

pub struct StepFailure {
    pub ending: Ending,
    pub error: String,
    pub reply: Option<Box<Reply>>,
    pub fate: Fate,
}

impl StepFailure {
    /// A failure with no reply.
    pub fn new(ending: Ending, error: impl ToString) -> Self {
        // What is rejected with no reply is an expression that failed, often on something that its caller sent.
        let fate = if ending == Ending::Rejected { Fate::Refused } else { Fate::Failed };
        Self { ending, error: error.to_string(), reply: None, fate }
    }

    pub fn of(step: &Step, failure: &crate::model::Failure) -> Self {
        use crate::model::Failure;
        let ending = match failure {
            Failure::NotSent(_) => Ending::Retry { asked: false, after: None },
            Failure::Unknown(_) => Ending::Unknown { timed_out: false },
            Failure::TimedOut(_) => Ending::Unknown { timed_out: true },
            Failure::Held { wait, .. } => Ending::Held { wait: *wait },
            Failure::Upload(cause) => {
                let reply = Some(Box::new(Reply::problem(http::StatusCode::BAD_REQUEST, cause)));
                return Self { reply, ..Self::new(Ending::Rejected, cause) };
            }
        };
        Self::new(ending, format!("{}: {failure}", step.connector().unwrap_or(&step.label)))
    }
}

impl From<ExprError> for StepFailure {
    fn from(error: ExprError) -> Self {
        Self::new(Ending::Rejected, error)
    }
}
