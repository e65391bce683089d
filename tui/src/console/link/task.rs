//! Carrying out what the operator has asked for.

use anyhow::{Context, ensure};
use futures::future::{join_all, try_join_all};
use raincheck_common::change::{ItemAction, Job, JobState};
use raincheck_common::client::{Client, Error};
use raincheck_common::data::Data;
use raincheck_common::select::{Paging, Selection};

use super::Events;
use crate::console::message::{Event, Task};
use crate::{calls, job, transfer, words};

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
        Task::Change(change) => calls::change(client, change).await?.text,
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
        Task::FetchBody(id) => return Ok(Some(Event::Editable { body: fetch_body(client, &id).await?, id })),
        Task::ReplaceBody { id, body, requeue } => replace_body(client, id, body, requeue, events).await?,
        Task::Export { selections, path } => {
            let exported = transfer::export_to_file(client, &selections, &path).await?;
            let hint = exported.hint.map(|hint| format!(": {hint}")).unwrap_or_default();
            transfer::exported(exported.count, &path) + &hint
        }
    };
    Ok(Some(Event::Done(Ok(sentence))))
}

/// Through an export, since all else is masked.
async fn fetch_body(client: &Client, id: &str) -> anyhow::Result<Data> {
    let page = calls::export(client, Selection::Ids(vec![id.into()]), Paging::default()).await?;
    let record = page.rows.into_iter().next().context("that item is gone")?;
    ensure!(record.item.status.is_editable(), "a {} item cannot be edited", record.item.status);
    Ok(record.request.body)
}

async fn replace_body(
    client: &Client,
    id: String,
    body: Data,
    requeue: bool,
    events: &Events,
) -> anyhow::Result<String> {
    if let Err(error) = calls::edit(client, id.clone(), body.clone()).await {
        // The question comes back, so that the operator's work is not lost.
        _ = events.send(Event::Edited { id, body: Ok(Some(body)) });
        return Err(error.into());
    }
    if !requeue {
        return Ok("Saved".into());
    }
    let action = ItemAction::Requeue { rate: None, force: false };
    let prepared = job::prepare(client, action, Selection::Ids(vec![id])).await?;
    Ok(format!("Saved. {}", start(client, &[prepared.id], action, events).await?))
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
