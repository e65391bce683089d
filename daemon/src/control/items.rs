//! Listing, showing, editing, exporting and importing items.

use std::time::Duration;

use raincheck_common::api::{Answer, MAX_WAIT_MS, RefusalCode, Role};
use raincheck_common::change::Tally;
use raincheck_common::data::Data;
use raincheck_common::item::{Cause, Detail, Item, Record, Status};
use raincheck_common::select::{Page, Paging, Selection};
use tokio::time::Instant;

use super::Controller;
use super::find::no_such_item;
use crate::activity::Runtime;
use crate::model::{ItemId, time};
use crate::queue::{self, Action, Audience, Reviser};
use crate::store::{CauseCount, Loaded, Scan, StoredItem};

const MAX_CAUSES: i64 = 1000;
/// About how much of bodies and results one page of an export holds.
const EXPORT_BYTES: i64 = 4 << 20;

fn audience<'a>(runtime: &'a Runtime, role: Role, stored: &StoredItem) -> Audience<'a> {
    match role {
        Role::Administrator => Audience::Administrator(runtime.mask(&stored.state.lane.target)),
        Role::Observer => Audience::Observer,
    }
}

impl Controller {
    pub(super) async fn list(&self, role: Role, selection: &Selection, paging: &Paging) -> Answer<Page<Item>> {
        let scan = self.page(role, selection, paging).await?;
        let hint = self.list_hint(selection, &scan).await?;
        let (mut found, runtime) = (self.engine.queue.store.list(&scan.seqs).await?, self.engine.runtime.load());
        // It may have moved on since the scan.
        if let Selection::Filter(filter) = selection {
            found.retain(|stored| filter.status.is_none_or(|status| status == stored.state.phase.status()));
        }
        found.sort_by_key(|stored| stored.state.seq);
        if !paging.oldest_first {
            found.reverse();
        }
        let rows = found.iter().map(|stored| audience(&runtime, role, stored).document(stored)).collect();
        Ok(Page { rows, next: scan.next.map(ItemId::handle), hint })
    }

    pub(super) async fn show(&self, role: Role, id: &str) -> Answer<Detail> {
        let stored = self.engine.queue.store.load(self.one(id).await?).await?.ok_or_else(|| no_such_item(id))?;
        Ok(queue::detail(&stored, audience(&self.engine.runtime.load(), role, &stored))?)
    }

    pub(super) async fn wait(&self, role: Role, id: &str, timeout_ms: u64) -> Answer<Item> {
        let deadline = Instant::now() + Duration::from_millis(timeout_ms.min(MAX_WAIT_MS));
        let stored = self.engine.queue.wait(self.one(id).await?, deadline).await?.ok_or_else(|| no_such_item(id))?;
        Ok(audience(&self.engine.runtime.load(), role, &stored).document(&stored))
    }

    pub(super) async fn causes(&self) -> Answer<Vec<Cause>> {
        let row = |cause: CauseCount| Cause {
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
        let item = queue.store.load(self.one(id).await?).await?.ok_or_else(|| no_such_item(id))?;
        let service = runtime.config.plans.get(&item.state.lane.target).and_then(|plan| plan.service.as_ref());
        let limit = runtime.config.max_body_of(service.map(|service| &**service));
        if body.0.len() > limit {
            return Err(RefusalCode::Invalid.because(format!("the body is over the limit of {limit} bytes")));
        }
        let edited = runtime
            .mask(&item.state.lane.target)
            .edited(&queue::Item::decode(item.clone())?.request.message, body.0.into());
        let new_body = edited.map_err(|cause| RefusalCode::Invalid.because(cause))?;
        let action = Action::Edit { old_body: item.body.unwrap_or_default(), new_body };
        if Reviser::new(action, None).turn(queue, &runtime.config, &[item.state.seq]).await?.changed == 0 {
            return Err(RefusalCode::Invalid.because("only a scheduled, broken or cancelled item can be edited"));
        }
        self.wait(Role::Administrator, id, 0).await
    }

    pub(super) async fn export(&self, selection: &Selection, paging: Paging) -> Answer<Page<Record>> {
        let scan = self.page(Role::Administrator, selection, &Paging { oldest_first: true, ..paging }).await?;
        let hint = self.list_hint(selection, &scan).await?;
        let Scan { seqs, next } = scan;
        let Loaded { taken, mut found, unreadable } = self.engine.queue.store.load_some(&seqs, EXPORT_BYTES).await?;
        found.sort_by_key(|stored| stored.state.seq);
        let next = if taken < seqs.len() { seqs[..taken].last().copied() } else { next };
        // An import would give an altered request a new checksum, so it is left out too.
        let rows: Vec<_> = found
            .iter()
            .filter(|stored| queue::require_intact(stored).is_ok())
            .filter_map(|stored| queue::export(stored).ok())
            .collect();
        let damage = "damaged items were left out; `raincheckd verify` lists them";
        let hint = if unreadable.is_none() && rows.len() == found.len() { hint } else { Some(damage.to_owned()) };
        Ok(Page { rows, next: next.map(ItemId::handle), hint })
    }

    pub(super) async fn import(&self, records: Vec<Record>) -> Answer<Tally> {
        let read = |record: Record| {
            let id = record.item.id.clone();
            queue::import(record).map_err(|cause| RefusalCode::Invalid.because(format!("item {id}: {cause:#}")))
        };
        let (items, queue) = (records.into_iter().map(read).collect::<Answer<Vec<_>>>()?, &self.engine.queue);
        let mut done = 0;
        for turn in items.chunks(Reviser::TURN) {
            let imported = queue.store.import(turn).await?;
            queue.announce(imported.effects);
            done += imported.changed as u64;
        }
        Ok(Tally { done, skipped: items.len() as u64 - done })
    }
}
