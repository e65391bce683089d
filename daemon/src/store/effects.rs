//! What a transaction did, for the counts and for those who wait on such things.

use std::collections::BTreeMap;

use super::{Phase, State};
use crate::model::{Lane, Millis, Name};

#[derive(Debug, Default)]
pub struct Effects {
    pub lanes: BTreeMap<Lane, LaneEffects>,
    /// Items that succeeded, broke, were cancelled or were deleted.
    pub ended: Vec<i64>,
}

#[derive(Debug, Default)]
pub struct LaneEffects {
    /// Changes in the number of items, by phase and cause.
    pub counts: BTreeMap<(Phase, Option<Name>), i64>,
    /// How many items were not pending before, and now are.
    pub arrivals: i64,
    /// The earliest due time among the items that have become claimable.
    pub due: Option<Millis>,
}

impl LaneEffects {
    pub fn depth_change(&self) -> i64 {
        self.counts.iter().filter(|((phase, _), _)| phase.is_pending()).map(|(_, change)| change).sum()
    }
}

impl Effects {
    pub(super) fn note(&mut self, before: Option<&State>, after: Option<&State>) {
        if let Some(before) = before {
            self.count(before, -1);
        }
        if let Some(after) = after {
            let lane = self.count(after, 1);
            lane.arrivals += i64::from(after.phase.is_pending() && before.is_none_or(|it| !it.phase.is_pending()));
            if after.phase.is_claimable() {
                lane.due = Some(lane.due.map_or(after.at, |earliest| earliest.min(after.at)));
            }
        }
        if after.is_none_or(|after| !after.phase.is_pending()) {
            self.ended.extend(after.or(before).map(|state| state.seq));
        }
    }

    pub(super) fn count(&mut self, state: &State, change: i64) -> &mut LaneEffects {
        let lane = self.lanes.entry(state.lane.clone()).or_default();
        let cause = state.cause.clone().filter(|_| !state.phase.is_finished());
        *lane.counts.entry((state.phase, cause)).or_default() += change;
        lane
    }

    /// Adds the effects of another write in the same transaction.
    pub(super) fn add(&mut self, other: Self) {
        self.ended.extend(other.ended);
        for (lane, other) in other.lanes {
            let own = self.lanes.entry(lane).or_default();
            other.counts.into_iter().for_each(|(key, change)| *own.counts.entry(key).or_default() += change);
            own.arrivals += other.arrivals;
            own.due = own.due.into_iter().chain(other.due).min();
        }
    }
}
