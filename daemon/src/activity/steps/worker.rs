//! The `worker` step, which runs an activity in the requestor's own process.

use crate::activity::context::{StepContext, StepFailure, StepOutput};
use crate::model::Failure;
use crate::package::Requestor;

pub async fn run(
    context: &StepContext<'_>,
    activity: &str,
    requestor: Option<&mut Requestor>,
) -> Result<StepOutput, StepFailure> {
    let failed = |failure| StepFailure::of(context.step, &failure);
    let requestor = requestor.ok_or_else(|| failed(Failure::NotSent("there is no worker".into())))?;
    let max_body = context.setting.runtime.config.daemon.max_body();
    let (reply, written) = requestor.work(activity, &context.scope(), max_body).await.map_err(failed)?;
    let clipboard = written.map(|written| {
        let mut clipboard = context.journal.clipboard.clone();
        for (name, value) in written {
            _ = if value.is_null() { clipboard.remove(&name) } else { clipboard.insert(name, value) };
        }
        clipboard
    });
    Ok(StepOutput { clipboard, ..reply.into() })
}
