//! Finding an item for a caller, whatever protocol asks.

use raincheck_common::item::Item;

use super::{Engine, Runtime};
use crate::model::{Digest, ItemId, Name};
use crate::queue::{Audience, Queue, Unpacked};
use crate::store::{self, Stored};

pub struct Found {
    pub stored: Stored,
    pub content: Unpacked,
}

impl Found {
    pub fn new(stored: Stored) -> store::Result<Self> {
        Ok(Self { content: Unpacked::of(&stored.item)?, stored })
    }

    /// Whether it may be seen by someone whom `package` has identified as `owner`.
    pub fn is_visible_to(&self, runtime: &Runtime, package: Option<&Name>, owner: Option<Digest>) -> bool {
        let facts = &self.content.facts;
        let is_open = |name| runtime.config.packages.get(name).is_none_or(|package| package.is_open());
        let auth = |name: Option<&Name>| Some(&runtime.config.packages.get(name?)?.auth);
        match facts.owner {
            // The same name from another provider is someone else.
            Some(_) => facts.owner == owner && auth(facts.package.as_ref()) == auth(package),
            None => facts.package.as_ref().is_none_or(|own| Some(own) == package || is_open(own)),
        }
    }

    pub fn document(&self) -> Item {
        Audience::Caller.document(&self.stored)
    }
}

impl Engine {
    /// The item with exactly this ID. Its request has no body unless `with_body`.
    pub async fn find(&self, id: &str, with_body: bool) -> store::Result<Option<Found>> {
        let Ok(id) = id.trim().parse::<ItemId>() else { return Ok(None) };
        let Queue { store, lookups, .. } = &*self.queue;
        let stored = if with_body { Box::pin(store.load(id.seq)).await? } else { lookups.peek(id.seq).await? };
        stored.filter(|stored| stored.item.header.id.matches(&id)).map(Found::new).transpose()
    }
}
