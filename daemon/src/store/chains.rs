//! Ordering keys. The unfinished items with one key form a chain, and all but its first are blocked.
//!
//! Everything here needs the chain's lock. Without it, a new item could see the first item and join behind it, while the
//! first item's end sees no follower to unblock. The follower would then wait for ever.

use std::collections::HashMap;

use super::{Chain, Change, Order, Phase, Result, State, Transaction};

/// Some chains as they were read, and the changes that have been decided for them since.
pub struct Chains {
    by_key: HashMap<i64, Chain>,
    /// The states before and after of each item that is now first in its chain.
    unblocked: Vec<(State, State)>,
    overtaking: Vec<Order>,
}

impl Chains {
    /// Reads the chains that these states belong to.
    pub async fn read(tx: &mut impl Transaction, states: impl Iterator<Item = &State>) -> Result<Self> {
        let mut keys: Vec<_> = states.filter_map(|state| Some(state.order?.chain)).collect();
        keys.sort_unstable();
        keys.dedup();
        Ok(Self { by_key: tx.chains(&keys).await?, unblocked: Vec::new(), overtaking: Vec::new() })
    }

    /// Takes a chain's first item out of it. It has been tried, so it has overtaken any cancelled item ahead of it.
    pub fn leave(&mut self, state: &State) {
        let Some(order) = state.order else { return };
        let chain = self.by_key.entry(order.chain).or_default();
        chain.front.retain(|other| other.seq != state.seq);
        self.overtaking.extend(chain.last_cancelled_place.map(|_| order));
        self.unblocked.extend(chain.front.first().and_then(unblock));
    }

    /// Gives the state the last place in its chain, and blocks it unless that is also the first place.
    pub fn join(&mut self, state: &mut State) {
        let Some(order) = &mut state.order else { return };
        let chain = self.by_key.entry(order.chain).or_default();
        // A place is at least the sequence number, which follows the clock, so that imported items sort among the rest.
        let place = state.seq.max(chain.last_place.max(chain.last_cancelled_place).unwrap_or(0) + 1);
        (order.place, chain.last_place) = (Some(place), Some(place));
        if chain.front.is_empty() {
            chain.front.push(state.clone());
        } else if state.phase.is_claimable() {
            state.phase = Phase::Blocked;
        }
    }

    /// Unblocks the first item of every chain, for chains that were read after a change to them.
    pub fn unblock_first_items(mut self) -> Self {
        self.unblocked = self.by_key.values().filter_map(|chain| unblock(chain.front.first()?)).collect();
        self
    }

    pub fn unblocked(&self) -> impl Iterator<Item = Change<'_>> {
        self.unblocked.iter().map(|(before, after)| Change::replace(before, after))
    }

    pub fn overtaking(&self) -> &[Order] {
        &self.overtaking
    }
}

fn unblock(first: &State) -> Option<(State, State)> {
    (first.phase == Phase::Blocked).then(|| {
        let mut after = first.clone();
        after.make_claimable();
        (first.clone(), after)
    })
}
