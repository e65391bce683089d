//! From IDs, handles and filters to the sequence numbers of items.

use std::collections::BTreeMap;

use raincheck_common::api::{Answer, Refusal, RefusalCode, Role};
use raincheck_common::select::{Filter, Paging, Selection};

use super::Controller;
use crate::model::ItemId;
use crate::store::{Query, Scan};

const MAX_PAGE: usize = 1000;
/// How many one scan takes when all that match are wanted.
const BULK_PAGE: usize = 20_000;

pub fn no_such_item(id: &str) -> Refusal {
    let is_whole = id.trim().parse::<ItemId>().is_ok() || ItemId::parse_handle(id.trim()).is_some();
    let why = match is_whole {
        true => "one that has ended is deleted when its time is up",
        false => "that is not a whole ID, which has 32 characters (in the console, `c` copies one)",
    };
    RefusalCode::NotFound.because(format!("there is no item {id}; {why}"))
}

impl Controller {
    /// Those that exist, oldest first. Each text is an ID or a handle.
    pub(super) async fn resolve(&self, texts: &[String]) -> Answer<Vec<i64>> {
        let read = |text: &String| match text.trim().parse::<ItemId>() {
            Ok(id) => Some((id.seq, Some(id))),
            Err(()) => Some((ItemId::parse_handle(text.trim())?, None)),
        };
        let asked: BTreeMap<_, _> = texts.iter().filter_map(read).collect();
        let mut found = Vec::with_capacity(asked.len());
        for seqs in asked.keys().copied().collect::<Vec<_>>().chunks(MAX_PAGE) {
            let ids = self.engine.queue.store.list(seqs).await?.into_iter().map(|stored| stored.header.id);
            found.extend(ids.filter(|id| asked[&id.seq].is_none_or(|asked| asked.matches(id))).map(|id| id.seq));
        }
        found.sort_unstable();
        Ok(found)
    }

    pub(super) async fn one(&self, id: &str) -> Answer<i64> {
        self.resolve(&[id.to_owned()]).await?.pop().ok_or_else(|| no_such_item(id))
    }

    /// Those that match now, oldest first. It stops looking once it has `enough`.
    pub(super) async fn matching(&self, filter: &Filter, enough: usize) -> Answer<Vec<i64>> {
        // Newest first, so that what comes in meanwhile is not taken and the scan has an end.
        let mut query =
            Query { filter, search_bodies: true, after: None, oldest_first: false, limit: BULK_PAGE.min(enough) };
        let mut seqs = Vec::new();
        loop {
            let scan = self.engine.queue.store.scan(query).await?;
            seqs.extend(scan.seqs);
            query.after = scan.next;
            if query.after.is_none() || seqs.len() >= enough {
                seqs.reverse();
                return Ok(seqs);
            }
        }
    }

    pub(super) async fn page(&self, role: Role, selection: &Selection, paging: &Paging) -> Answer<Scan> {
        let oldest_first = paging.oldest_first;
        let bad_cursor = || RefusalCode::Invalid.because("that cursor is not one that the daemon gave");
        let after =
            paging.cursor.as_deref().map(|cursor| ItemId::parse_handle(cursor).ok_or_else(bad_cursor)).transpose()?;
        let limit = if paging.limit == 0 { MAX_PAGE } else { MAX_PAGE.min(paging.limit as usize) };
        match selection {
            Selection::Filter(filter) if role == Role::Observer && filter.key.is_some() => {
                let why = "an ordering key is part of a request, which an observer may not search";
                Err(RefusalCode::Forbidden.because(why))
            }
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
}
