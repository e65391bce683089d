//! Judging a step's output, by its conditions and then by its status.

use http::HeaderValue;
use raincheck_common::trial::Evaluation;

use super::context::{Setting, StepContext, StepFailure, StepOutput};
use super::retry_after::retry_after;
use super::verdict;
use crate::config::{Conditions, Connector};
use crate::expr::{Decision, Expr, ExprError, Scope};
use crate::metrics::Fate;
use crate::model::soap::Fault;
use crate::model::{Ending, Reply};
use crate::queue::Sent;

/// A failure takes the output's reply. `noted` is given each condition that is tested.
pub fn require_success(
    context: &StepContext<'_>,
    output: &mut StepOutput,
    credentials: &[HeaderValue],
    noted: Option<&mut Vec<Evaluation>>,
) -> Result<(), StepFailure> {
    let called = context.step.connector().filter(|_| output.reply.is_some());
    let (connector, meter) = called
        .and_then(|name| context.setting.runtime.connectors.get(name))
        .map(|(it, meter)| (&*it.config, meter))
        .unzip();
    let failure = match ending(context, connector, output, noted) {
        Ok((Ending::Success, _)) => None,
        Ok((ending, condition)) => {
            Some(failure(context, connector, output.reply.take(), ending, condition, credentials))
        }
        Err(error) => Some(error.into()),
    };
    meter.into_iter().for_each(|meter| meter.work.record(failure.as_ref().map_or(Fate::Served, |it| it.fate)));
    failure.map_or(Ok(()), Err)
}

fn failure(
    context: &StepContext<'_>,
    connector: Option<&Connector>,
    reply: Option<Reply>,
    ending: Ending,
    condition: Option<&str>,
    credentials: &[HeaderValue],
) -> StepFailure {
    let (Setting { runtime, plan, .. }, who) =
        (context.setting, context.step.connector().unwrap_or(&context.step.label));
    let Some(reply) = reply else {
        return StepFailure::new(ending, format!("{who}: {}", condition.unwrap_or_default()));
    };
    let sent = Sent { request: &context.item.request.message.headers, connectors: credentials };
    let error = verdict::describe(who, &reply, condition, runtime.mask(&plan.target), sent);
    let fate = match (ending, verdict::fate_of(reply.status, connector.is_some_and(Connector::has_credentials))) {
        // A fault or a condition has said what kind of failure it is, whatever the status.
        (Ending::Rejected, _) if reply.status.is_success() || Fault::find(&reply.message).is_some() => Fate::Refused,
        _ if reply.status.is_success() => Fate::Failed,
        (_, by_status) => by_status,
    };
    StepFailure { ending, error, reply: Some(Box::new(reply)), fate }
}

/// Also says which condition decided it, if one did. It fails if only a condition that cannot be decided could have
/// stopped a success. Such a result has had no verdict, so it is not handed on as if it had.
fn ending(
    context: &StepContext<'_>,
    connector: Option<&Connector>,
    output: &StepOutput,
    noted: Option<&mut Vec<Evaluation>>,
) -> Result<(Ending, Option<&'static str>), ExprError> {
    let before = context.scope();
    let (result, clipboard) = (output.reply.as_ref().or(before.result), output.clipboard.as_ref().or(before.clipboard));
    let mut judge = Judge { scope: Scope { result, clipboard, ..before }, noted, doubt: None };
    let service = context.setting.plan.service.as_ref().map(|service| service.conditions());
    let both = [service, connector.map(Connector::conditions)].map(Option::unwrap_or_default);
    // With no new result, only a condition on a changed clipboard can have anything new to say.
    let applies = |expr: &&Expr| output.reply.is_some() || (output.clipboard.is_some() && expr.reads("clipboard"));
    let each = |which: fn(Conditions<'_>) -> Option<&Expr>| both.into_iter().filter_map(which).filter(applies);
    let retry =
        |asked| Ending::Retry { asked, after: output.reply.as_ref().and_then(|reply| retry_after(&reply.message)) };
    if judge.any("reject_when", true, each(|conditions| conditions.reject_when)) {
        return Ok((Ending::Rejected, Some("reject_when is true")));
    } else if judge.any("queue_when", true, each(|conditions| conditions.queue_when)) {
        return Ok((retry(true), Some("queue_when is true")));
    }
    let success_status = connector.map_or(&[][..], |connector| &connector.success_status);
    let by_status = output.reply.as_ref().map_or(Ending::Success, |reply| verdict::of_result(reply, success_status));
    if by_status != Ending::Success {
        return Ok((by_status, None));
    } else if output.reply.is_some() && judge.any("success_when", false, each(|conditions| conditions.success_when)) {
        return Ok((retry(false), Some("success_when is false")));
    }
    judge.doubt.map_or(Ok((Ending::Success, None)), Err)
}

/// A service's or a connector's conditions on a result, as they are tested one after another.
struct Judge<'a> {
    scope: Scope<'a>,
    noted: Option<&'a mut Vec<Evaluation>>,
    /// The first condition that could not be decided.
    doubt: Option<ExprError>,
}

impl Judge<'_> {
    /// Whether any of the conditions is known to be `wanted`.
    fn any<'e>(&mut self, name: &'static str, wanted: bool, mut conditions: impl Iterator<Item = &'e Expr>) -> bool {
        conditions.any(|condition| {
            let decided = match condition.decide(name, &self.scope) {
                Ok(Decision::Made(holds)) => Some(holds),
                _ if self.is_so_with_no_data(name, condition, wanted) => Some(wanted),
                Ok(Decision::Undecided(error)) | Err(error) => {
                    self.doubt.get_or_insert(error);
                    None
                }
            };
            if let Some(noted) = &mut self.noted {
                let value = decided.map_or("undecided".into(), |holds| holds.to_string());
                noted.push(Evaluation { name: name.into(), expression: condition.source().into(), value });
            }
            decided == Some(wanted)
        })
    }

    /// A malformed result is not `'ok'`, so it can fail a condition. It cannot pass one, since it may say `'locked'`.
    fn is_so_with_no_data(&self, name: &'static str, condition: &Expr, wanted: bool) -> bool {
        let whole = self.scope.result.filter(|reply| !reply.is_cut());
        let Some(reply) = whole.and_then(|reply| Some(Reply::new(reply.status, reply.message.malformed()?))) else {
            return false;
        };
        let decided = condition.decide(name, &Scope { result: Some(&reply), ..self.scope });
        matches!(decided, Ok(Decision::Made(holds)) if holds == wanted)
    }
}
