//! Making a step's call: through its connector's gate, under its idempotency key, and counted.

use std::time::{Duration, Instant};

use http::StatusCode;

use super::context::{StepContext, StepFailure, StepOutput, Waiting};
use super::{identify, verdict};
use crate::connector::{Outbound, Reading, Returned};
use crate::metrics::{Fate, Mark};
use crate::model::{CallSummary, Ending, Failure, Name};

pub async fn send(context: &StepContext<'_>, name: &Name, mut call: Outbound<'_>) -> Result<StepOutput, StepFailure> {
    let (setting, failed) = (context.setting, |failure| StepFailure::of(context.step, &failure));
    let Some((connector, meter)) = setting.runtime.connectors.get(name) else {
        return Err(failed(Failure::NotSent("there is no such connector".into())));
    };
    if setting.yields.contains(name) {
        return Err(failed(Failure::Held { wait: Duration::ZERO, why: "older items are waiting for it" }));
    }
    let admission = connector.admit(setting.patience).await.map_err(failed)?;
    let idempotency_key = identify::add_headers(context, &mut call.message.headers);
    let (method, path, began) = (call.method.as_str().into(), call.path.into(), Instant::now());
    let sent = match connector.send(Outbound { message_id: &idempotency_key, reading: reading(context), ..call }).await
    {
        Err(failure @ Failure::Upload(_)) => return Err(failed(failure)),
        sent => sent,
    };
    // A breaker is for a backend that is down or overloaded, not for one that has a record locked.
    let is_healthy = sent.as_ref().is_ok_and(|Returned { reply, .. }| {
        let retry = matches!(verdict::of_result(reply, &connector.config.success_status), Ending::Retry { .. });
        !retry || reply.status == StatusCode::LOCKED
    });
    let ended = Instant::now();
    admission.into_iter().for_each(|admission| admission.report(is_healthy, ended));
    meter.record(ended - began, if is_healthy { Mark::Done } else { Mark::Failed });
    let Returned { reply, token } = sent.inspect_err(|_| meter.work.record(Fate::Failed)).map_err(failed)?;
    Ok(StepOutput {
        token,
        call: Some(CallSummary { connector: name.clone(), method, path, idempotency_key }),
        ..reply.into()
    })
}

/// How the reply to this step's call is read.
fn reading(context: &StepContext<'_>) -> Reading {
    let bodies = context.setting.plan.bodies;
    match context.setting.waiting {
        Waiting::Nobody => Reading::Cut,
        _ if !bodies.result_is_relayed => Reading::Cut,
        Waiting::Caller if context.has_last_result() && !bodies.result_is_read => Reading::Pass,
        // An earlier step's reply goes to the caller too, if it is a failure or the later steps are skipped.
        Waiting::Caller | Waiting::CallerAndStore => Reading::Hold,
    }
}
