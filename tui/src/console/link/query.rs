//! Fetching what a page shows.

use std::time::{Duration, Instant};

use chrono::Utc;
use raincheck_common::api::RefusalCode;
use raincheck_common::client::{Client, Error, answer, within};
use raincheck_common::item::Item;
use raincheck_common::select::{Page, Paging, Selection};
use tokio::time::sleep;

use super::{BEAT, Events};
use crate::console::message::{Event, PAGE, Query, Reply};
use crate::{PATIENCE, document};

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
        Query::Items { selection, cursor } => Reply::Items(items(client, selection, cursor, PAGE).await?),
        Query::Recheck(ids) => Reply::Items(items(client, Selection::Ids(ids.clone()), None, ids.len()).await?),
        Query::Item(id) => document(client, id).await?,
        Query::Example(filter) => {
            let mut page = items(client, Selection::Filter(filter.clone()), None, 1).await?;
            while page.rows.is_empty() && page.next.is_some() {
                page = items(client, Selection::Filter(filter.clone()), page.next, 1).await?;
            }
            match page.rows.pop() {
                Some(item) => document(client, item.id).await?,
                None => Reply::Document(Vec::new()),
            }
        }
    })
}

async fn items(
    client: &Client,
    selection: Selection,
    cursor: Option<String>,
    most: usize,
) -> Result<Page<Item>, Error> {
    let mut page = answer(client.rpc.items(within(PATIENCE), selection, Paging { cursor, limit: most as u32 }).await)?;
    // No column shows it, and a long list should stay small.
    page.rows.iter_mut().for_each(|item| item.result = None);
    Ok(page)
}

async fn document(client: &Client, id: String) -> Result<Reply, Error> {
    match answer(client.rpc.item(within(PATIENCE), id).await) {
        Err(Error::Refused(refusal)) if refusal.code == RefusalCode::NotFound => Ok(Reply::Document(Vec::new())),
        detail => Ok(Reply::Document(document::item::sections(&detail?, Utc::now()))),
    }
}
