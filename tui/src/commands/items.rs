//! Reading, editing, exporting and importing items.

use std::io::BufRead;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use chrono::Utc;
use raincheck_common::api::MAX_WAIT_MS;
use raincheck_common::change::Tally;
use raincheck_common::client::{Client, answer, within};
use raincheck_common::data::Data;
use raincheck_common::item::{HistoryEntry, Item, ReplyView, RequestView, Status};
use raincheck_common::select::{Paging, Selection};
use serde::Serialize;
use serde::de::IgnoredAny;

use super::output::{Output, Progress};
use crate::calls::{self, PATIENCE};
use crate::document::{self, Section};
use crate::transfer::Exported;
use crate::{json, transfer, words};

const PAGE: u64 = 1000;

/// Prints each page as it comes. A `limit` of 0 is none.
pub async fn list(
    client: &Client,
    selection: Selection,
    limit: u64,
    oldest_first: bool,
    out: &mut Output,
) -> anyhow::Result<()> {
    let mut left = if limit == 0 { u64::MAX } else { limit };
    let (mut cursor, mut slots, mut lead) = (None, None, '[');
    let hint = loop {
        let paging = Paging { cursor, limit: left.min(PAGE) as u32, oldest_first };
        let page = calls::items(client, selection.clone(), paging).await?;
        left = left.saturating_sub(page.rows.len() as u64);
        cursor = page.next.filter(|_| left > 0);
        if out.json {
            for item in &page.rows {
                out.line(format_args!("{}{}", std::mem::replace(&mut lead, ','), json::line(item)?))?;
            }
        } else if !page.rows.is_empty() || cursor.is_none() {
            out.rows(&page.rows, Utc::now(), &mut slots)?;
        }
        out.finish()?;
        if cursor.is_none() || out.is_closed() {
            break page.hint;
        }
    };
    if out.json {
        out.line(if lead == '[' { "[]" } else { "]" })?;
    }
    Ok(out.note(hint)?)
}

pub async fn show(client: &Client, id: String, out: &mut Output) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Flat<'a> {
        #[serde(flatten)]
        item: &'a Item,
        request: &'a Option<RequestView>,
        reply: &'a Option<ReplyView>,
        history: &'a [HistoryEntry],
    }

    let detail = calls::item(client, id).await?;
    let flat = Flat { item: &detail.item, request: &detail.request, reply: &detail.reply, history: &detail.history };
    Ok(out.document(&flat, &document::item::sections(&detail, Utc::now()))?)
}

/// Returns whether the item succeeded.
pub async fn wait(client: &Client, id: String, timeout: Option<Duration>, out: &mut Output) -> anyhow::Result<bool> {
    let began = Instant::now();
    let left = || timeout.unwrap_or(Duration::MAX).saturating_sub(began.elapsed());
    loop {
        let turn = left().as_millis().min(MAX_WAIT_MS.into()) as u64;
        let item = answer(client.rpc.wait(within(PATIENCE), id.clone(), turn).await)?;
        if item.status.has_ended() || left().as_millis() == 0 {
            summarise(&item, out)?;
            return Ok(item.status == Status::Succeeded);
        }
    }
}

pub async fn edit(client: &Client, id: String, body: Data, out: &mut Output) -> anyhow::Result<()> {
    let looks_like_json = matches!(body.0.trim_ascii_start().first(), Some(b'{' | b'['));
    let flaw = serde_json::from_slice::<IgnoredAny>(&body.0).err().filter(|_| looks_like_json);
    let item = calls::edit(client, id, body).await?;
    summarise(&item, out)?;
    out.note(Some(match item.status {
        Status::Broken | Status::Cancelled => format!("saved; `raincheck items requeue {}` runs it", item.id),
        _ => "saved".into(),
    }))?;
    Ok(out.note(flaw.map(|flaw| format!("the new body is not valid JSON: {flaw}")))?)
}

fn summarise(item: &Item, out: &mut Output) -> anyhow::Result<()> {
    Ok(out.document(item, &[Section { title: "Item", paragraphs: document::item::summary(item, Utc::now()) }])?)
}

pub async fn export(client: &Client, chosen: Selection, file: Option<PathBuf>, out: &mut Output) -> anyhow::Result<()> {
    let Some(file) = file else {
        let exported = transfer::export(client, &chosen, out).await;
        return if out.is_closed() { Ok(()) } else { Ok(out.note(exported?.hint)?) };
    };
    let Exported { count, hint } = transfer::export_to_file(client, &[chosen], &file).await?;
    out.say(&Tally { done: count, skipped: 0 }, &transfer::exported(count, &file))?;
    Ok(out.note(hint)?)
}

pub async fn import(client: &Client, lines: impl BufRead, out: &mut Output) -> anyhow::Result<()> {
    let sentence = |Tally { done, skipped }| {
        format!("Imported {}; skipped {} already there", words::several(done, "item"), words::count(skipped))
    };
    let mut progress = Progress::default();
    let tally = transfer::import(client, lines, move |tally| progress.show(&sentence(tally))).await?;
    Ok(out.say(&tally, &sentence(tally))?)
}
