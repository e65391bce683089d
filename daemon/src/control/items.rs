//! Finding, showing, editing, exporting and importing items.

use std::cmp::Reverse;
use std::time::Duration;

use raincheck_common::api::{Answer, MAX_WAIT_MS, Refusal, RefusalCode, Role};
use raincheck_common::change::Tally;
use raincheck_common::data::Data;
use raincheck_common::item::{Cause, Detail, Item, Record, Status};
use raincheck_common::select::{Filter, Page, Paging, Selection};
use tokio::time::Instant;

use super::Controller;
use super::session::handle;
use crate::activity::Runtime;
use crate::model::{ItemId, time};
use crate::queue::{self, Action, Audience, Reviser};
use crate::store::{Query, Scan, Stored};

const MAX_PAGE: usize = 1000;
const MAX_CAUSES: i64 = 1000;
/// About how much of bodies and results one page of an export holds.
const EXPORT_BYTES: i64 = 4 << 20;

fn audience<'a>(runtime: &'a Runtime, role: Role, stored: &Stored) -> Audience<'a> {
    match role {
        Role::Administrator => Audience::Administrator(runtime.mask(&stored.item.state.lane.target)),
        Role::Observer => Audience::Observer,
    }
}

fn no_such_item(id: &str) -> Refusal {
    RefusalCode::NotFound.because(format!("there is no item {id}; one that has ended is deleted when its time is up"))
}

/// For the audit log, which observers read: so with no ID, and none of the text that was searched for.
pub fn describe(selection: &Selection) -> String {
    match selection {
        Selection::Ids(ids) => ids.iter().map(|id| handle(id)).collect::<Vec<_>>().join(" "),
        Selection::Filter(filter) => {
            let hidden = |text: &Option<String>| text.as_ref().map(|_| "***".to_owned());
            let shown = serde_json::json!(Filter {
                search: hidden(&filter.search),
                key: hidden(&filter.key),
                ..*filter.clone()
            });
            let fields = shown
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(|(name, value)| Some(format!("{name}={}", value.as_str()?)));
            fields.reduce(|all, field| format!("{all} {field}")).unwrap_or_else(|| "all".into())
        }
    }
}

impl Controller {
    /// The sequence numbers of those that exist, in order. Each text is an ID or a handle.
    pub(super) async fn resolve(&self, texts: &[String]) -> Answer<Vec<i64>> {
        let read = |text: &String| match text.trim().parse::<ItemId>() {
            Ok(id) => Some((id.seq, Some(id))),
            Err(()) => Some((ItemId::parse_handle(text.trim())?, None)),
        };
        let asked: std::collections::BTreeMap<_, _> = texts.iter().filter_map(read).collect();
        let mut found = Vec::with_capacity(asked.len());
        for seqs in asked.keys().copied().collect::<Vec<_>>().chunks(MAX_PAGE) {
            let ids = self.engine.queue.store.list(seqs).await?.into_iter().map(|stored| stored.item.header.id);
            found.extend(ids.filter(|id| asked[&id.seq].is_none_or(|asked| asked.matches(id))).map(|id| id.seq));
        }
        found.sort_unstable();
        Ok(found)
    }

    async fn one(&self, id: &str) -> Answer<i64> {
        self.resolve(&[id.to_owned()]).await?.pop().ok_or_else(|| no_such_item(id))
    }

    async fn page(&self, role: Role, selection: &Selection, paging: &Paging, oldest_first: bool) -> Answer<Scan> {
        let bad_cursor = || RefusalCode::Invalid.because("that cursor is not one that the daemon gave");
        let after =
            paging.cursor.as_deref().map(|cursor| ItemId::parse_handle(cursor).ok_or_else(bad_cursor)).transpose()?;
        let limit = if paging.limit == 0 { MAX_PAGE } else { MAX_PAGE.min(paging.limit as usize) };
        match selection {
            Selection::Filter(filter) if role == Role::Observer && filter.key.is_some() => Err(RefusalCode::Forbidden
                .because("an ordering key is part of a request, which an observer may not search")),
            Selection::Filter(filter) => {
                let query = Query { filter, search_bodies: role == Role::Administrator, after, oldest_first, limit };
                Ok(self.engine.queue.store.scan(query).await?)
            }
            Selection::Ids(ids) => {
                let mut seqs = self.resolve(ids).await?;
                seqs.retain(|seq| after.is_none_or(|after| if oldest_first { *seq > after } else { *seq < after }));
                if !oldest_first {
                    seqs.reverse();
                }
                let next = seqs.get(limit).map(|_| seqs[limit - 1]);
                seqs.truncate(limit);
                Ok(Scan { seqs, next })
            }
        }
    }

    pub(super) async fn list(&self, role: Role, selection: &Selection, paging: &Paging) -> Answer<Page<Item>> {
        let Scan { seqs, next } = self.page(role, selection, paging, false).await?;
        let (mut found, runtime) = (self.engine.queue.store.list(&seqs).await?, self.engine.runtime.load());
        // It may have moved on since the scan.
        if let Selection::Filter(filter) = selection {
            found.retain(|stored| filter.status.is_none_or(|status| status == stored.item.state.phase.status()));
        }
        found.sort_by_key(|stored| Reverse(stored.item.state.seq));
        let rows =
            found.iter().map(|stored| audience(&runtime, role, stored).document(stored)).collect::<Result<_, _>>()?;
        Ok(Page { rows, next: next.map(ItemId::handle) })
    }

    pub(super) async fn show(&self, role: Role, id: &str) -> Answer<Detail> {
        let stored = self.engine.queue.store.load(self.one(id).await?).await?.ok_or_else(|| no_such_item(id))?;
        Ok(queue::detail(&stored, audience(&self.engine.runtime.load(), role, &stored))?)
    }

    pub(super) async fn wait(&self, role: Role, id: &str, timeout_ms: u64) -> Answer<Item> {
        let deadline = Instant::now() + Duration::from_millis(timeout_ms.min(MAX_WAIT_MS));
        let stored = self.engine.queue.wait(self.one(id).await?, deadline).await?.ok_or_else(|| no_such_item(id))?;
        Ok(audience(&self.engine.runtime.load(), role, &stored).document(&stored)?)
    }

    pub(super) async fn causes(&self) -> Answer<Vec<Cause>> {
        let row = |cause: crate::store::CauseCount| Cause {
            queue: cause.queue.to_string(),
            status: if cause.broken { Status::Broken } else { Status::Scheduled },
            cause: cause.cause,
            count: cause.count,
            first_at: time(cause.first_at),
            last_at: time(cause.last_at),
        };
        Ok(self.engine.queue.store.causes(MAX_CAUSES).await?.into_iter().map(row).collect())
    }

    pub(super) async fn edit(&self, id: &str, body: Data) -> Answer<Item> {
        let (queue, runtime) = (&self.engine.queue, self.engine.runtime.load_full());
        let item = queue.store.load(self.one(id).await?).await?.ok_or_else(|| no_such_item(id))?.item;
        let service = runtime.config.plans.get(&item.state.lane.target).and_then(|plan| plan.service.as_ref());
        let limit = service.and_then(|service| service.max_body).unwrap_or(runtime.config.daemon.max_body).0;
        if body.0.len() > limit {
            return Err(RefusalCode::Invalid.because(format!("the body is over the limit of {limit} bytes")));
        }
        let action = Action::Edit { old_body: item.body, new_body: body.0.into() };
        if Reviser::new(action, None).turn(queue, &runtime.config, &[item.state.seq]).await?.1 == 0 {
            return Err(RefusalCode::Invalid.because("only a scheduled, broken or cancelled item can be edited"));
        }
        self.wait(Role::Administrator, id, 0).await
    }

    pub(super) async fn export(&self, selection: &Selection, paging: &Paging) -> Answer<Page<Record>> {
        let Scan { seqs, next } = self.page(Role::Administrator, selection, paging, true).await?;
        let (taken, mut found) = self.engine.queue.store.load_some(&seqs, EXPORT_BYTES).await?;
        found.sort_by_key(|stored| stored.item.state.seq);
        let next = if taken < seqs.len() { seqs[..taken].last().copied() } else { next };
        Ok(Page { rows: found.iter().map(queue::export).collect::<Result<_, _>>()?, next: next.map(ItemId::handle) })
    }

    pub(super) async fn import(&self, records: Vec<Record>) -> Answer<Tally> {
        let read = |record: Record| {
            let id = record.item.id.clone();
            queue::import(record).map_err(|cause| RefusalCode::Invalid.because(format!("item {id}: {cause:#}")))
        };
        let (items, queue) = (records.into_iter().map(read).collect::<Answer<Vec<_>>>()?, &self.engine.queue);
        let mut done = 0;
        for turn in items.chunks(256) {
            let (new, effects) = queue.store.import(turn).await?;
            queue.announce(effects);
            done += new as u64;
        }
        Ok(Tally { done, skipped: items.len() as u64 - done })
    }
}
