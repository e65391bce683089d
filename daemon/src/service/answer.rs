//! What a caller is told, and the response row that replaces it.

use std::time::Duration;

use http::{HeaderValue, StatusCode};
use raincheck_common::item::Status;

use crate::activity::{Runtime, fate_of};
use crate::config::{Occasion, Plan};
use crate::expr::{ExprError, Scope};
use crate::metrics::Fate;
use crate::model::soap::Fault;
use crate::model::{Ending, ItemId, Message, Outcome, Reply, Request};
use crate::queue::Item;
use crate::store::{self, Phase};

#[derive(Debug)]
pub enum Answer {
    /// The activity's result, or that of the step at which it failed.
    Result {
        reply: Reply,
        succeeded: bool,
    },
    /// It is on disk. `asked_for`: it was `async`, not queued because it could not be done now.
    Receipt {
        id: ItemId,
        status: Status,
        asked_for: bool,
    },
    Problem(Problem),
}

/// The daemon's own refusal or failure.
#[derive(Clone, Debug)]
pub struct Problem {
    pub status: StatusCode,
    pub text: String,
    pub retry_after: Option<Duration>,
    pub challenge: Option<HeaderValue>,
    pub untaken: Option<Untaken>,
}

/// Why a message is still the broker's.
#[derive(Clone, Copy, Debug)]
pub enum Untaken {
    /// Its listener stopped first. The broker will give it out again.
    Left,
    /// The store will never take it.
    Unstorable,
}

impl From<Untaken> for Problem {
    fn from(untaken: Untaken) -> Self {
        Self { untaken: Some(untaken), ..Self::unavailable("the message was not taken") }
    }
}

impl Problem {
    pub fn new(status: StatusCode, text: impl ToString) -> Self {
        let retry_after = (status == StatusCode::SERVICE_UNAVAILABLE).then_some(Duration::from_secs(1));
        Self { status, text: text.to_string(), retry_after, challenge: None, untaken: None }
    }

    pub fn unavailable(text: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, text)
    }

    /// For a result that is cut: a part of a body is never served as if it were all of it.
    pub fn result_too_long(status: StatusCode) -> Self {
        let text = format!(
            "the request was carried out, with the status {}, but its result is over max_body and was not kept",
            status.as_u16()
        );
        Self::new(StatusCode::BAD_GATEWAY, text)
    }

    pub(super) fn fate(&self) -> Fate {
        fate_of(self.status, false)
    }

    fn occasion(&self) -> Occasion {
        match self.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Occasion::SecurityError,
            status if status.is_client_error() => Occasion::MappingError,
            _ => Occasion::ServiceError,
        }
    }
}

impl From<ExprError> for Problem {
    fn from(error: ExprError) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }
}

/// The cause is in the log. It may name hosts and paths, which are not a caller's business.
impl From<store::Error> for Problem {
    fn from(_: store::Error) -> Self {
        Self::unavailable("the store cannot be used just now; send the request again")
    }
}

impl From<crate::auth::Denied> for Problem {
    fn from(denied: crate::auth::Denied) -> Self {
        Self { challenge: denied.challenge, ..Self::new(denied.status, denied.text) }
    }
}

impl From<crate::package::SessionError> for Problem {
    fn from(error: crate::package::SessionError) -> Self {
        Self::new(error.status(), error)
    }
}

impl Answer {
    /// For a caller who waited for an attempt, and is not getting a receipt.
    pub(super) fn of(outcome: &mut Outcome) -> Self {
        let status = match (outcome.reply.take(), outcome.ending) {
            (Some(reply), ending) => return Self::Result { reply, succeeded: ending == Ending::Success },
            (_, Ending::Unknown { timed_out: true }) => StatusCode::GATEWAY_TIMEOUT,
            (_, Ending::Held { .. }) => StatusCode::SERVICE_UNAVAILABLE,
            (_, Ending::Rejected) => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_GATEWAY,
        };
        let mut problem = Problem::new(status, outcome.error.as_deref().unwrap_or_default());
        if let Ending::Held { wait, .. } = outcome.ending {
            problem.retry_after = Some(wait);
        }
        Self::Problem(problem)
    }
}

/// A response row, filled in.
#[derive(Debug)]
pub struct Row {
    pub status: Option<StatusCode>,
    pub message: Message,
    /// If not, the row changes only the status and headers of the usual reply.
    pub has_body: bool,
    pub fault: Option<Fault>,
}

#[derive(Debug)]
pub struct Answered {
    pub answer: Answer,
    pub row: Option<Row>,
    /// A session's `Set-Cookie`.
    pub cookie: Option<HeaderValue>,
    /// The request's item, if it has one.
    pub item: Option<ItemId>,
}

impl Answered {
    /// With the first of the service's response rows that matches. `scope` has the result of any try before a receipt.
    pub(super) fn new(plan: &Plan, answer: Answer, scope: Scope<'_>) -> Self {
        match find_row(plan, &answer, scope) {
            Ok(row) => Self { answer, row, cookie: None, item: None },
            // The work is done or stored, and the caller must not be led to send it again.
            Err(error) => {
                tracing::warn!(
                    "{}: a response row was passed over: {}",
                    plan.target,
                    crate::queue::cause_of(&error.to_string())
                );
                Self { answer, row: None, cookie: None, item: None }
            }
        }
    }
}

fn find_row(plan: &Plan, answer: &Answer, scope: Scope<'_>) -> Result<Option<Row>, ExprError> {
    let (occasion, scope) = match answer {
        Answer::Result { reply, .. } => (Occasion::Result, Scope { result: Some(reply), ..scope }),
        Answer::Receipt { id, .. } => (Occasion::Queued, Scope { id: *id, ..scope }),
        Answer::Problem(problem) => (problem.occasion(), Scope { error: Some(&problem.text), ..scope }),
    };
    for row in plan.service.iter().flat_map(|service| &service.response).filter(|row| row.on == occasion) {
        if row.when.as_ref().map_or(Ok(true), |when| when.holds("when", &scope))? {
            let fault = row.fault.as_ref().map(|fault| fault.render(&scope)).transpose()?;
            return Ok(Some(Row {
                fault,
                status: row.status,
                message: row.content.render(&scope)?,
                has_body: row.content.body.is_some(),
            }));
        }
    }
    Ok(None)
}

/// For a request that a protocol turns away before it is submitted.
pub fn refuse(plan: &Plan, request: &Request, problem: Problem) -> Answered {
    Answered::new(plan, Answer::Problem(problem), Scope::new(request, ItemId { seq: 0, secret: [0; 12] }))
}

/// Counts such a request towards its service's health.
pub fn note_refusal(runtime: &Runtime, plan: &Plan, problem: &Problem) {
    runtime.services.get(plan.target.name()).into_iter().for_each(|(_, meter)| meter.intake.record(problem.fate()));
}

/// What a caller who had waited for this item would have been told. `plan` is its service's, if that is known here.
pub fn stored_answer(plan: Option<&Plan>, mut item: Item) -> Answered {
    let (id, state) = (item.header.id, &item.state);
    let answer = match (state.phase, item.progress.result.take()) {
        (phase, _) if phase.is_pending() => Answer::Receipt { id, status: Status::Scheduled, asked_for: true },
        (Phase::Succeeded | Phase::Broken, Some(reply)) => {
            Answer::Result { reply, succeeded: state.phase == Phase::Succeeded }
        }
        (phase, _) => {
            let problem =
                Problem::new(StatusCode::CONFLICT, format!("the item is {} and has no result", phase.status()));
            return Answered { answer: Answer::Problem(problem), row: None, cookie: None, item: Some(id) };
        }
    };
    let scope = Scope { clipboard: item.progress.journal.as_ref().map(|journal| &journal.clipboard), ..item.scope() };
    match plan {
        Some(plan) => Answered { item: Some(id), ..Answered::new(plan, answer, scope) },
        None => Answered { answer, row: None, cookie: None, item: Some(id) },
    }
}
