//! Actions on items. The daemon runs them, so one that has started outlives this program.

use raincheck_common::change::{ItemAction, Job, JobState, JobVerb};
use raincheck_common::client::{Client, Error, answer, within};
use raincheck_common::select::Selection;

use crate::calls::PATIENCE;

pub async fn prepare(client: &Client, action: ItemAction, selection: Selection) -> Result<Job, Error> {
    answer(client.rpc.prepare(within(PATIENCE), action, selection).await)
}

pub async fn stop(client: &Client, id: u64) -> Result<Job, Error> {
    tell(client, id, JobVerb::Stop).await
}

/// Starts a prepared job, at the pace in `action`, and returns it once it has ended.
pub async fn run(client: &Client, id: u64, action: ItemAction, mut progress: impl FnMut(&Job)) -> Result<Job, Error> {
    let rate = if let ItemAction::Requeue { rate, .. } = action { rate } else { None };
    let mut job = tell(client, id, JobVerb::Start { rate }).await?;
    while job.state == JobState::Running {
        progress(&job);
        job = tell(client, id, JobVerb::Watch).await?;
    }
    Ok(job)
}

async fn tell(client: &Client, id: u64, verb: JobVerb) -> Result<Job, Error> {
    answer(client.rpc.job(within(PATIENCE), id, verb).await)
}
