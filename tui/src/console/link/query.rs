//! Fetching what a page shows.

use std::time::{Duration, Instant};

use chrono::Utc;
use raincheck_common::api::RefusalCode;
use raincheck_common::client::{Client, Error, answer, within};
use raincheck_common::item::Item;
use raincheck_common::select::{Page, Paging, Selection};
use tokio::time::sleep;

use super::{BEAT, Events};
use crate::calls::{self, PATIENCE};
use crate::console::message::{Event, PAGE, Query, Reply};
use crate::document;

/// A query rests this many times as long as it took, so that watching never costs a busy daemon much.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(30);
const AUDIT_ENTRIES: u32 = 500;

pub async fn poll(client: Client, query: Query, events: Events) {
    loop {
        let began = Instant::now();
        let reply = ask(&client, &query).await.map_err(|error| error.to_string());
        let _ = events.send(Event::Answer(query.clone(), reply));
        sleep((began.elapsed() * REST_FACTOR).clamp(BEAT, LONGEST_REST)).await;
    }
}

pub async fn ask(client: &Client, query: &Query) -> Result<Reply, Error> {
    let (rpc, context) = (&client.rpc, within(PATIENCE));
    Ok(match query.clone() {
        Query::Endpoints => Reply::Endpoints(answer(rpc.endpoints(context).await)?),
        Query::Requestors => Reply::Requestors(answer(rpc.requestors(context).await)?),
        Query::Causes => Reply::Causes(answer(rpc.causes(context).await)?),
        Query::Audit => Reply::Audit(answer(rpc.audit(context, AUDIT_ENTRIES).await)?),
        Query::Items { selection, cursor, oldest_first } => {
            Reply::Items(items(client, selection, Paging { cursor, limit: PAGE as u32, oldest_first }).await?)
        }
        Query::Recheck(ids) => {
            let paging = Paging { limit: ids.len() as u32, ..Paging::default() };
            Reply::Items(items(client, Selection::Ids(ids), paging).await?)
        }
        Query::Item(id) => document(client, id).await?,
        Query::Example(filter) => example(client, Selection::Filter(filter)).await?,
    })
}

async fn example(client: &Client, selection: Selection) -> Result<Reply, Error> {
    let mut cursor = None;
    loop {
        let mut page = items(client, selection.clone(), Paging { cursor, limit: 1, oldest_first: false }).await?;
        match (page.rows.pop(), page.next) {
            (Some(item), _) => return document(client, item.id).await,
            (None, None) => return Ok(Reply::Document(Vec::new())),
            (None, next) => cursor = next,
        }
    }
}

async fn items(client: &Client, selection: Selection, paging: Paging) -> Result<Page<Item>, Error> {
    let mut page = calls::items(client, selection, paging).await?;
    // No column shows it, and a long list should stay small.
    page.rows.iter_mut().for_each(|item| item.result = None);
    Ok(page)
}

async fn document(client: &Client, id: String) -> Result<Reply, Error> {
    match calls::item(client, id).await {
        Err(Error::Refused(refusal)) if refusal.code == RefusalCode::NotFound => Ok(Reply::Document(Vec::new())),
        detail => Ok(Reply::Document(document::item::sections(&detail?, Utc::now()))),
    }
}
