//! Counts are kept, not counted, so reading them costs the same however many items there are.

use std::collections::BTreeMap;

use super::connection::Change;
use super::item::{read_lane, read_phase};
use super::transaction::Transaction;
use super::{Phase, Result, Store};
use crate::model::{Lane, Millis, Name};

/// In place of a phase: every item that has ever been scheduled.
const ARRIVED: i64 = -1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LaneCount {
    by_phase: [u64; Phase::ALL.len()],
    pub arrived: u64,
    /// Of its waiting items.
    pub earliest_due: Option<Millis>,
}

impl LaneCount {
    pub fn of(&self, phase: Phase) -> u64 {
        self.by_phase[phase as usize]
    }

    pub fn depth(&self) -> u64 {
        self.of(Phase::Waiting) + self.of(Phase::Blocked) + self.of(Phase::Running)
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

pub(super) async fn add(tx: &mut Transaction, slot: i64) -> Result<()> {
    let mut rows = Vec::new();
    // Sorted, so that nodes touch shared rows in one order.
    for (lane, effects) in tx.effects.lanes.iter().collect::<BTreeMap<_, _>>() {
        let phases = (effects.counts.iter())
            .map(|((phase, cause), change)| (*phase as i64, cause.as_deref().unwrap_or_default(), *change));
        let arrivals = (effects.arrivals != 0 || effects.must_be_written).then_some((ARRIVED, "", effects.arrivals));
        for (phase, cause, change) in phases.filter(|(.., n)| *n != 0).chain(arrivals) {
            let (queue, target) = ((&lane.queue).into(), (&lane.target.0).into());
            rows.push([slot.into(), queue, target, phase.into(), cause.into(), change.into()]);
        }
    }
    let sql = "INSERT INTO counts SELECT * FROM {batch} WHERE true
               ON CONFLICT (slot, queue, target, phase, cause) DO UPDATE SET n = counts.n + excluded.n";
    tx.db.write(Change::to("counts", sql), rows).await
}

impl Store {
    pub async fn counts(&self) -> Result<Counts> {
        let sql = "SELECT queue, target, phase, n, CASE WHEN phase = 0 THEN
                       (SELECT at FROM unfinished s WHERE s.phase = 0 AND s.queue = c.queue AND s.target = c.target
                        ORDER BY at LIMIT 1) END
                   FROM (SELECT queue, target, phase, CAST(sum(n) AS BIGINT) AS n FROM counts GROUP BY 1, 2, 3) AS c
                   WHERE n <> 0";
        let mut counts = Counts::new();
        for row in self.housekeepers.fetch(sql, &[]).await? {
            let (lane, n) =
                (counts.entry(read_lane(&row, 0)?).or_default(), row.get::<i64>(3)?.try_into().unwrap_or(0));
            if row.get::<i64>(2)? == ARRIVED {
                lane.arrived = n;
            } else {
                lane.by_phase[read_phase(&row, 2)? as usize] = n;
                lane.earliest_due = lane.earliest_due.or(row.get(4)?);
            }
        }
        counts.iter().for_each(|(lane, count)| self.backlog.set(lane, count.depth()));
        Ok(counts)
    }

    /// Broken and retrying items by cause: broken first, then the most common.
    pub async fn causes(&self, limit: i64) -> Result<Vec<CauseCount>> {
        let failed_at = |direction| {
            format!(
                "(SELECT failed_at FROM unfinished s WHERE s.queue = c.queue AND s.cause = c.cause AND s.phase = c.phase
                  AND failed_at IS NOT NULL ORDER BY failed_at {direction} LIMIT 1)"
            )
        };
        let sql = format!(
            "SELECT queue, phase, cause, n, {}, {} FROM (
                 SELECT queue, phase, cause, CAST(sum(n) AS BIGINT) AS n FROM counts WHERE cause <> '' AND phase IN (0, 3)
                 GROUP BY 1, 2, 3 HAVING sum(n) > 0 ORDER BY 2 DESC, 4 DESC, 3 LIMIT $1) AS c
             ORDER BY 2 DESC, 4 DESC, 3",
            failed_at("ASC"),
            failed_at("DESC")
        );
        let read = |row: &super::connection::Row| {
            Ok(CauseCount {
                queue: row.get::<&str>(0)?.into(),
                broken: read_phase(row, 1)? == Phase::Broken,
                cause: row.get(2)?,
                count: row.get::<i64>(3)?.unsigned_abs(),
                first_at: row.get::<Option<i64>>(4)?.unwrap_or_default(),
                last_at: row.get::<Option<i64>>(5)?.unwrap_or_default(),
            })
        };
        self.readers.fetch(&sql, &[limit.into()]).await?.iter().map(read).collect()
    }

    /// For each queue, how many broken items have others waiting behind them, of the latest few thousand to break.
    pub async fn blocking_keys(&self) -> Result<BTreeMap<Name, u64>> {
        let sql = "SELECT queue, count(*)
                   FROM (SELECT queue, chain, place FROM unfinished WHERE phase = 3 ORDER BY seq DESC LIMIT 5000) AS b
                   WHERE (SELECT 1 FROM unfinished s WHERE s.chain = b.chain AND s.place > b.place LIMIT 1) = 1 GROUP BY 1";
        let rows = self.readers.fetch(sql, &[]).await?;
        rows.iter().map(|row| Ok((row.get::<&str>(0)?.into(), row.get::<i64>(1)?.unsigned_abs()))).collect()
    }

    /// Gathers each cause's rows into this node's slot, and drops those that come to nothing.
    pub async fn compact_counts(&self) -> Result<()> {
        let work = async |tx: &mut Transaction| {
            let sql = format!(
                "DELETE FROM counts WHERE (slot, queue, target, phase, cause) IN (
                     SELECT slot, queue, target, phase, cause FROM counts WHERE cause <> '' AND (n = 0 OR slot <> $1) {})
                 RETURNING queue, target, phase, cause, n",
                tx.db.either("", "FOR UPDATE SKIP LOCKED")
            );
            for row in tx.db.fetch(&sql, &[self.minter.slot().into()]).await? {
                let cause = Name::from(row.get::<&str>(3)?);
                tx.effects.of(&read_lane(&row, 0)?).count(read_phase(&row, 2)?, Some(&cause), row.get(4)?);
            }
            Ok(())
        };
        self.transact(work).await.map(drop)
    }
}
