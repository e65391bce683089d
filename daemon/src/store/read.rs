//! Reading items.

use hashbrown::HashMap;

use super::error::unless_damaged;
use super::sql::Pool;
use super::{Result, Store, StoredItem};
use crate::model::Millis;

/// When many items are read at once, progress past this size is left out.
const LISTED_BYTES: i64 = 16 << 10;

/// How much of a request is read. The statement `read_items` uses the numbers.
#[derive(Clone, Copy)]
enum Request {
    Nothing = 0,
    Head = 1,
    HeadAndBody = 2,
}

/// What [`Store::load_some`] got through.
pub struct Loaded {
    /// How many of the items that were asked for, from the start.
    pub taken: usize,
    /// In no order.
    pub found: Vec<StoredItem>,
    pub unreadable: Option<i64>,
}

impl Store {
    /// Returns those that exist and can be read, in no order, without their requests or any long progress.
    pub async fn list(&self, seqs: &[i64]) -> Result<Vec<StoredItem>> {
        if let Some(all) = unless_damaged(self.read(seqs, LISTED_BYTES, Request::Nothing).await)? {
            return Ok(all);
        }
        let mut readable = Vec::new();
        for seq in seqs {
            readable
                .extend(unless_damaged(self.read(&[*seq], LISTED_BYTES, Request::Nothing).await)?.unwrap_or_default());
        }
        Ok(readable)
    }

    /// As [`Self::list`], with each request's head. It fails if any cannot be read.
    pub async fn peek_many(&self, seqs: &[i64]) -> Result<Vec<StoredItem>> {
        self.read(seqs, LISTED_BYTES, Request::Head).await
    }

    /// Returns the item without its body.
    pub async fn peek(&self, seq: i64) -> Result<Option<StoredItem>> {
        Ok(self.read(&[seq], i64::MAX, Request::Head).await?.pop())
    }

    pub async fn load(&self, seq: i64) -> Result<Option<StoredItem>> {
        Ok(self.read(&[seq], i64::MAX, Request::HeadAndBody).await?.pop())
    }

    /// Returns whole items from the start of `seqs`, until they come to about `bytes` or one cannot be read.
    pub async fn load_some(&self, mut seqs: &[i64], bytes: i64) -> Result<Loaded> {
        loop {
            match unless_damaged(self.load_first(seqs, bytes).await)? {
                Some(loaded) => return Ok(loaded),
                None if seqs.len() > 1 => seqs = &seqs[..seqs.len() / 2],
                None => return Ok(Loaded { taken: seqs.len(), found: Vec::new(), unreadable: seqs.first().copied() }),
            }
        }
    }

    async fn load_first(&self, seqs: &[i64], mut room: i64) -> Result<Loaded> {
        let sizes = self.database.read::<(i64, i64)>(Pool::Readers, "read_sizes", &[seqs.into()]).await?;
        let sizes: HashMap<_, _> = sizes.into_iter().collect();
        let fits = |seq: &&i64| {
            let had_room = room > 0;
            room -= sizes.get(*seq).unwrap_or(&0);
            had_room
        };
        let taken = seqs.iter().take_while(fits).count();
        Ok(Loaded { taken, found: self.read(&seqs[..taken], i64::MAX, Request::HeadAndBody).await?, unreadable: None })
    }

    async fn read(&self, seqs: &[i64], most_progress: i64, request: Request) -> Result<Vec<StoredItem>> {
        let args = [seqs.into(), most_progress.into(), (request as i64).into()];
        self.database.read(Pool::Readers, "read_items", &args).await
    }

    /// Returns those that are still scheduled or running. It is only for a shared store.
    pub async fn still_pending(&self, seqs: &[i64]) -> Result<Vec<i64>> {
        self.database.read(Pool::Readers, "read_still_pending", &[seqs.into()]).await
    }

    /// Returns broken items whose time is up. They may hold up a key, so they are deleted by [`Self::revise`].
    pub async fn expired_broken(&self, now: Millis, limit: usize) -> Result<Vec<i64>> {
        self.database.read(Pool::Readers, "read_expired_broken", &[now.into(), (limit as i64).into()]).await
    }
}
