//! Finding an item for a caller, whatever protocol asks.

use super::engine::Engine;
use super::runtime::Runtime;
use crate::model::{Digest, ItemId, Name};
use crate::queue::Facts;
use crate::store::{self, StoredItem};

impl Runtime {
    /// Whether an item may be seen by someone whom `package` has identified as `owner`.
    pub fn may_see(&self, item: &Facts, package: Option<&Name>, owner: Option<Digest>) -> bool {
        let is_open = |name| self.config.packages.get(name).is_none_or(|package| package.is_open());
        let auth = |name: Option<&Name>| Some(&self.config.packages.get(name?)?.auth);
        match item.owner {
            // The same name from another provider is someone else.
            Some(_) => item.owner == owner && auth(item.package.as_ref()) == auth(package),
            None => item.package.as_ref().is_none_or(|own| Some(own) == package || is_open(own)),
        }
    }
}

impl Engine {
    /// Returns the item with exactly this ID, without its body.
    pub async fn find(&self, id: &str) -> store::Result<Option<StoredItem>> {
        let Ok(id) = id.trim().parse::<ItemId>() else { return Ok(None) };
        Ok(self.queue.lookups.peek(id.seq).await?.filter(|stored| stored.header.id.matches(&id)))
    }

    pub async fn find_with_body(&self, id: &str) -> store::Result<Option<StoredItem>> {
        let Ok(id) = id.trim().parse::<ItemId>() else { return Ok(None) };
        Ok(self.queue.store.load(id.seq).await?.filter(|stored| stored.header.id.matches(&id)))
    }
}
