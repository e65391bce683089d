//! What a transaction did, for the counts and for those who wait on such things.

use std::collections::BTreeMap;

use hashbrown::HashMap;

use super::{Phase, State};
use crate::model::{Lane, Millis, Name};

#[derive(Debug, Default)]
pub struct Effects {
    pub lanes: HashMap<Lane, LaneEffects>,
    /// Items that succeeded, broke, were cancelled or were deleted.
    pub ended: Vec<i64>,
}

#[derive(Debug, Default)]
pub struct LaneEffects {
    /// Changes in the number of items, by phase and cause.
    pub(super) counts: BTreeMap<(Phase, Option<Name>), i64>,
    /// Items that were not scheduled and now are.
    pub(super) arrivals: i64,
    /// Its count of arrivals is written even if that has not changed.
    pub(super) must_be_written: bool,
    /// The earliest due time among its new waiting items.
    pub due: Option<Millis>,
}

impl LaneEffects {
    pub fn depth_change(&self) -> i64 {
        self.counts.iter().filter(|((phase, _), _)| phase.is_pending()).map(|(_, change)| change).sum()
    }

    pub(super) fn count(&mut self, phase: Phase, cause: Option<&Name>, change: i64) {
        let cause = cause.filter(|_| !phase.is_finished()).cloned();
        *self.counts.entry((phase, cause)).or_default() += change;
    }

    pub(super) fn falls_due(&mut self, at: Millis) {
        self.due = Some(self.due.map_or(at, |earliest| earliest.min(at)));
    }
}

impl Effects {
    pub(super) fn of(&mut self, lane: &Lane) -> &mut LaneEffects {
        self.lanes.entry_ref(lane).or_default()
    }

    pub(super) fn count(&mut self, state: &State, change: i64) {
        self.of(&state.lane).count(state.phase, state.cause.as_ref(), change);
    }

    pub(super) fn arrive(&mut self, state: &State) {
        self.of(&state.lane).arrivals += i64::from(state.phase.is_pending());
    }
}
