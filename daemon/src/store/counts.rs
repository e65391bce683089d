//! Counts are kept, not counted, so reading them costs the same however many items there are.

use std::collections::BTreeMap;

use super::sql::{FromRow, Pool, Row};
use super::{Changes, Phase, Result, Store, Transaction};
use crate::model::{Lane, Millis, Name, Target};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LaneCount {
    /// A phase's number is its position.
    pub by_phase: [u64; Phase::ALL.len()],
    /// How many items have ever been scheduled in the lane.
    pub arrived: u64,
    /// The earliest due time among its claimable items.
    pub earliest_due: Option<Millis>,
}

impl LaneCount {
    pub fn of(&self, phase: Phase) -> u64 {
        self.by_phase[phase as usize]
    }

    pub fn claimable(&self) -> u64 {
        self.of(Phase::Waiting) + self.of(Phase::Parked)
    }

    pub fn depth(&self) -> u64 {
        self.claimable() + self.of(Phase::Blocked) + self.of(Phase::Running)
    }

    pub fn total(&self) -> u64 {
        self.by_phase.iter().sum()
    }
}

pub type Counts = BTreeMap<Lane, LaneCount>;

#[derive(Clone, Debug)]
pub struct CauseCount {
    pub queue: Name,
    pub broken: bool,
    pub cause: String,
    pub count: u64,
    pub first_at: Millis,
    pub last_at: Millis,
}

impl FromRow for CauseCount {
    fn take(row: &mut Row) -> Result<Self> {
        let ((queue, broken, cause), (count, first_at, last_at)) = row.take::<((_, i64, _), _)>()?;
        Ok(Self { queue, broken: broken == 1, cause, count, first_at, last_at })
    }
}

impl Store {
    pub async fn counts(&self) -> Result<Counts> {
        let mut counts = Counts::new();
        for mut row in self.database.read::<Row>(Pool::Housekeepers, "read_counts", &[]).await? {
            let ((queue, target, waits_for), (phase, count, due)) = row.take::<(_, (i64, _, _))>()?;
            let lane = counts.entry(Lane { queue, target: Target(target), waits_for }).or_default();
            let of_phase = usize::try_from(phase).ok().and_then(|phase| lane.by_phase.get_mut(phase));
            *of_phase.unwrap_or(&mut lane.arrived) = count;
            lane.earliest_due = lane.earliest_due.or(due);
        }
        self.file().into_iter().for_each(|file| file.note_counts(&counts));
        Ok(counts)
    }

    /// Returns the counts of broken and retrying items by cause: broken first, then the most common.
    pub async fn causes(&self, limit: i64) -> Result<Vec<CauseCount>> {
        self.database.read(Pool::Readers, "read_causes", &[limit.into()]).await
    }

    /// For each queue, how many broken items have others waiting behind them, of the latest few thousand to break.
    pub async fn blocking_keys(&self) -> Result<BTreeMap<Name, u64>> {
        Ok(self.database.read::<(Name, u64)>(Pool::Readers, "count_blocking_keys", &[]).await?.into_iter().collect())
    }

    /// Removes the rows of causes that no item has any more.
    pub async fn compact_counts(&self) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.run::<()>("compact_counts", &[self.minter.slot().into()]).await?;
        tx.commit(&Changes::default()).await.map(drop)
    }
}
