//! Carrying out what the operator has asked for.

use anyhow::{Context, ensure};
use futures::future::{join_all, try_join_all};
use raincheck_common::change::{ItemAction, Job, JobState};
use raincheck_common::client::{Client, Error, answer, within};
use raincheck_common::select::{Paging, Selection};

use super::Events;
use crate::console::message::{Event, Task};
use crate::{PATIENCE, commands, job, transfer, words};

pub async fn run(client: Client, task: Task, events: Events) {
    let event = perform(&client, task, &events).await.unwrap_or_else(|error| {
        Some(Event::Done(Err(match error.downcast_ref() {
            Some(Error::Lost(_)) => "The daemon did not answer. It may have acted all the same: see Audit".into(),
            _ => format!("{error:#}"),
        })))
    });
    if let Some(event) = event {
        let _ = events.send(event);
    }
}

async fn perform(client: &Client, task: Task, events: &Events) -> anyhow::Result<Option<Event>> {
    let sentence = match task {
        Task::Change(change) => commands::report(&commands::change(client, change).await?),
        Task::Prepare(order) => {
            let each = order.selections.iter().map(|selection| job::prepare(client, order.action, selection.clone()));
            let jobs = try_join_all(each).await.map_err(|error| error.to_string());
            return Ok(Some(Event::Prepared(order, jobs)));
        }
        Task::Start { jobs, action } => start(client, &jobs, action, events).await?,
        Task::Discard(jobs) => {
            // One that is missed expires in the daemon.
            join_all(jobs.into_iter().map(|id| job::stop(client, id))).await;
            return Ok(None);
        }
        Task::StopJob(id) => words::progress(&job::stop(client, id).await?),
        Task::FetchBody(id) => {
            let (selection, paging) = (Selection::Ids(vec![id.clone()]), Paging { limit: 1, ..Paging::default() });
            let record = answer(client.rpc.export(within(PATIENCE), selection, paging).await)?.rows.pop();
            let record = record.context("that item is gone")?;
            let status = record.item.status;
            ensure!(status.is_editable(), "a {status} item cannot be edited");
            return Ok(Some(Event::Editable { id, body: record.request.body }));
        }
        Task::ReplaceBody { id, body, requeue } => {
            // If it cannot be saved, the question comes back, so that the operator's work is not lost.
            let offer_again =
                |_: &Error| drop(events.send(Event::Edited { id: id.clone(), body: Ok(Some(body.clone())) }));
            answer(client.rpc.edit(within(PATIENCE), id.clone(), body.clone()).await).inspect_err(offer_again)?;
            if requeue {
                let action = ItemAction::Requeue { rate: None, force: false };
                let prepared = job::prepare(client, action, Selection::Ids(vec![id])).await?;
                format!("Saved. {}", start(client, &[prepared.id], action, events).await?)
            } else {
                "Saved".into()
            }
        }
        Task::Export { selections, path } => {
            let exported = transfer::export_to_file(client, &selections, &path).await?;
            let hint = exported.hint.map(|hint| format!(": {hint}")).unwrap_or_default();
            transfer::exported(exported.count, &path) + &hint
        }
    };
    Ok(Some(Event::Done(Ok(sentence))))
}

/// All start at once, so that none depends on the console staying.
async fn start(client: &Client, jobs: &[u64], action: ItemAction, events: &Events) -> anyhow::Result<String> {
    let progress = |job: &Job| drop(events.send(Event::Progress(job.clone())));
    let ended = try_join_all(jobs.iter().map(|&id| job::run(client, id, action, progress))).await?;
    let worst = ended.iter().max_by_key(|job| job.state != JobState::Finished).context("there was nothing to do")?;
    let sum = |part: fn(&Job) -> u64| ended.iter().map(part).sum();
    let (total, done, skipped) = (sum(|job| job.total), sum(|job| job.done), sum(|job| job.skipped));
    let sentence = words::progress(&Job { total, done, skipped, ..worst.clone() });
    ensure!(worst.state == JobState::Finished, sentence);
    Ok(sentence)
}
