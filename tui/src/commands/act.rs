//! `items requeue`, `cancel` and `delete`: fix the targets, ask, then watch the daemon work.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, bail, ensure};
use raincheck_common::change::{JobState, Tally};
use raincheck_common::client::Client;
use raincheck_common::select::Selection;
use raincheck_common::text::visible;
use serde_json::json;

use super::items;
use super::output::{Output, Progress};
use crate::cli::{Act, usage};
use crate::{job, words};

/// How many of its items a dry run lists.
const SAMPLE: u64 = 20;

pub async fn run(client: &Client, act: Act, out: &mut Output) -> anyhow::Result<()> {
    let selection = act.selection.as_taken();
    let conditions = match &selection {
        Selection::Filter(filter) if !act.yes && !act.dry_run => Some(words::conditions(filter).join(", ")),
        _ => None,
    };
    if conditions.is_some() && !io::stdin().is_terminal() {
        return Err(usage("there is no terminal to ask at: add --yes to act on a filter, or --dry-run to look"));
    }
    let prepared = job::prepare(client, act.action, act.selection).await?;
    out.note(prepared.hint)?;
    if act.dry_run {
        job::stop(client, prepared.id).await?;
        if !out.json && prepared.total > 0 {
            items::list(client, selection, SAMPLE, false, out).await?;
        }
        let found = prepared.total - prepared.skipped;
        let sentence = format!("Would {} {}", act.action.verb(), words::several(found, "item"));
        return Ok(out.say(&json!({ "done": found, "skipped": prepared.skipped, "dry_run": true }), &sentence)?);
    }
    if let Some(conditions) = conditions.filter(|_| prepared.total > 0)
        && !confirm(&format!("Items with {conditions}"), &words::question(act.action, prepared.total))?
    {
        job::stop(client, prepared.id).await?;
        bail!("nothing was changed");
    }
    let mut progress = Progress::default();
    let show = move |job: &_| progress.show(&format!("{} (it goes on if you leave)", words::progress(job)));
    let ended = job::run(client, prepared.id, act.action, show).await;
    let ended = ended.context("lost sight of the action, which may still be running; see `raincheck jobs list`")?;
    let sentence = words::progress(&ended);
    if ended.state == JobState::Finished || out.json {
        out.say(&Tally { done: ended.done, skipped: ended.skipped }, &sentence)?;
    }
    ensure!(ended.state == JobState::Finished, sentence);
    Ok(())
}

fn confirm(targets: &str, question: &str) -> io::Result<bool> {
    write!(io::stderr(), "{}\n{question} [y/N] ", visible(targets))?;
    let mut reply = String::new();
    io::stdin().read_line(&mut reply)?;
    Ok(matches!(reply.trim().to_lowercase().as_str(), "y" | "yes"))
}
