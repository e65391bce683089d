//! An operator's dry run: the real steps against the real backends, with nothing stored or queued.

use raincheck_common::overview::PoolKind;
use raincheck_common::trial::{Evaluation, TrialStep};

use super::admit::admit;
use super::answer::Problem;
use super::keys::Sender;
use crate::activity::{Attempt, Engine, Runtime, Setting};
use crate::auth::Identity;
use crate::config::{Mode, Plan};
use crate::expr::{Expr, Scope};
use crate::model::{Ending, Outcome, Request};
use crate::queue::Item;

pub struct DryRun {
    pub conditions: Vec<Evaluation>,
    pub steps: Vec<TrialStep>,
    pub outcome: Outcome,
    /// What a real caller would have got.
    pub summary: String,
}

pub async fn dry_run(engine: &Engine, runtime: &Runtime, plan: &Plan, mut request: Request) -> Result<DryRun, Problem> {
    let (Some(service), Some(package)) = (plan.service.as_deref(), runtime.package_of(plan)) else {
        return Err(Problem::new(http::StatusCode::NOT_FOUND, "there is no such service"));
    };
    service.read_soap(&mut request).map_err(|cause| Problem::new(http::StatusCode::BAD_REQUEST, cause))?;
    let scope = Scope::new(&request, engine.queue.store.mint());
    let admitted =
        admit(&runtime.config, plan, service, &scope, Sender { identity: &Identity::default(), session: None }, false)?;
    let routes = plan.processor.queues.iter().map(|route| ("a queue's when", &route.when));
    let early = [
        ("async_when", &service.async_when),
        ("order_by", &service.order_by),
        ("idempotency_key", &service.idempotency_key),
    ];
    let evaluate = |(name, expr): (&'static str, &Option<Expr>)| {
        let expr = expr.as_ref()?;
        let value = expr.json(name, &scope).unwrap_or_else(|error| format!("false ({})", error.cause));
        Some(Evaluation { name: name.into(), expression: expr.source().into(), value })
    };
    let conditions = early.into_iter().chain(routes).filter_map(evaluate).collect();

    let (id, queue) = (scope.id, admitted.queue.clone());
    let mut item = Item::new(plan, id, admitted.queue, request, admitted.facts, admitted.keys, engine.queue.now());
    item.state.attempts = 1;
    let requestor =
        package.requestor(PoolKind::Service).await.ok_or_else(|| Problem::unavailable("every requestor is busy"))?;
    let mut steps = Vec::new();
    let outcome = Attempt::new(&Setting::new(engine, runtime, plan), &item, Some(requestor))
        .traced(&mut steps)
        .run(std::future::pending())
        .await;
    let mut summary = match (admitted.mode, outcome.ending) {
        (Mode::Async, Ending::Success) => {
            format!("The caller gets a receipt, and the item succeeds in the queue {queue}.")
        }
        (Mode::Async, Ending::Rejected) => {
            format!("The caller gets a receipt, and the item breaks in the queue {queue}.")
        }
        (mode, ending) if mode.queues(ending) => {
            format!("The caller gets a receipt, and the item stays in the queue {queue}.")
        }
        _ if outcome.reply.is_some() => "The caller gets this result.".to_owned(),
        _ => "The caller gets this error.".to_owned(),
    };
    if let (Ending::Success, calls @ 1..) = (outcome.ending, outcome.journal.calls.len()) {
        summary += &format!(" Calls that it would queue: {calls}.");
    }
    Ok(DryRun { conditions, steps, outcome, summary })
}
