//! Keeping damage to the items that it has touched.

use raincheck_common::numbers::several;

use super::error::unless_damaged;
use super::sql::Pool;
use super::{Change, Claim, Effects, Phase, Result, Store, Transaction};
use crate::model::Millis;

const UNREADABLE: &str = "the stored request cannot be read, so it is not sent";

impl Store {
    /// Returns what is known to be damaged, if anything is.
    pub(super) async fn known_damage(&self) -> Result<Option<String>> {
        Ok(match self.database.read(Pool::Readers, "count_unreadable", &[]).await?.pop().unwrap_or(0) {
            0 => self.database.damage.get().cloned(),
            count => Some(format!("it holds back {}", several(count, "item"))),
        })
    }

    /// For claims that have failed on a damaged store. Takes the items that they would have claimed out of the way.
    /// Returns `None` if it found no one item at fault, and then the lanes should be left alone for a while.
    pub async fn get_past_damage(&self, claims: &[Claim], now: Millis) -> Result<Option<Effects>> {
        let (mut due, mut found) = (Vec::new(), None::<Effects>);
        for Claim { lane, count, from } in claims {
            let (queue, target, waits_for) = (&*lane.queue, &*lane.target.0, lane.waits_for.as_deref());
            let args =
                [queue.into(), target.into(), waits_for.into(), (*from).into(), now.into(), (*count as i64).into()];
            // Only an index is read here.
            let Ok(seqs) = self.database.read::<i64>(Pool::Readers, "read_due", &args).await else { return Ok(None) };
            due.extend(seqs);
        }
        for seq in &due {
            if let Some(effects) = self.set_aside_if_unreadable(*seq).await? {
                found.get_or_insert_default().add(effects);
            }
        }
        if found.is_none() {
            // A row that can be read cannot always be written: to make room, SQLite moves rows to the pages beside it.
            self.database.execute::<()>("mark_unreadable", &[due[..].into()]).await?;
        }
        Ok(found)
    }

    /// If an item cannot be read, takes it out of the way of the others, and breaks it if its state is still readable.
    /// Returns `None` if that has changed nothing.
    pub async fn set_aside_if_unreadable(&self, seq: i64) -> Result<Option<Effects>> {
        if unless_damaged(self.load(seq).await)?.is_some() {
            return Ok(None);
        }
        let is_new = !self.database.execute::<()>("mark_unreadable", &[[seq][..].into()]).await?.is_empty();
        let effects = unless_damaged(self.break_unreadable(seq).await)?.unwrap_or_default();
        Ok(Some(effects).filter(|effects| is_new || !effects.ended.is_empty()))
    }

    /// Its progress may be what is damaged, so that is neither read nor written.
    async fn break_unreadable(&self, seq: i64) -> Result<Effects> {
        let mut tx = self.begin().await?;
        let before =
            tx.lock_states(&[seq]).await?.pop().filter(|it| it.phase.is_claimable() || it.phase == Phase::Running);
        let after = before.as_ref().map(|before| before.broken(self.clock.now(), UNREADABLE, UNREADABLE.into()));
        let changes = before.iter().zip(&after).map(|(before, after)| Change::replace(before, after)).collect();
        Ok(tx.commit(&changes).await?.effects)
    }
}
