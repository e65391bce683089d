//! A store in memory, for the simulation. It passes the same suite as SQLite and PostgreSQL.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use raincheckd::model::{Digest, Lane, Millis};
use raincheckd::store::{
    Chain, Changes, Claim, ClaimResult, Counts, Error, Header, Order, Outline, Patience, Phase, Result, State,
    StoredItem, Transaction, Written,
};

#[derive(Default)]
pub struct ModelStore {
    pub items: BTreeMap<i64, StoredItem>,
    /// They are kept from each transaction's effects, as the real stores keep theirs.
    counts: BTreeMap<(Lane, Phase), i64>,
}

impl ModelStore {
    pub fn begin(&mut self) -> ModelTransaction<'_> {
        ModelTransaction { store: self, undo: Vec::new(), counts: Vec::new() }
    }

    pub fn states(&self) -> impl Iterator<Item = &State> {
        self.items.values().map(|item| &item.state)
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::new();
        for ((lane, phase), count) in self.counts.iter().filter(|(_, count)| **count != 0) {
            counts.entry(lane.clone()).or_default().by_phase[*phase as usize] = (*count).try_into().unwrap();
        }
        for state in self.states().filter(|state| state.phase.is_claimable()) {
            let due = &mut counts.entry(state.lane.clone()).or_default().earliest_due;
            *due = Some(due.unwrap_or(state.at).min(state.at));
        }
        counts
    }

    /// Returns the unfinished items of a chain, in order.
    pub fn chain(&self, chain: i64) -> Vec<&State> {
        let is_in_it =
            |state: &&State| state.order.is_some_and(|order| order.chain == chain) && !state.phase.is_finished();
        let mut states: Vec<_> = self.states().filter(is_in_it).collect();
        states.sort_by_key(|state| (place(state), state.seq));
        states
    }
}

fn place(state: &State) -> Option<i64> {
    state.order?.place
}

fn without_progress(state: &State) -> State {
    State { progress: None, ..state.clone() }
}

pub struct ModelTransaction<'a> {
    store: &'a mut ModelStore,
    undo: Vec<(i64, Option<StoredItem>)>,
    counts: Vec<((Lane, Phase), i64)>,
}

impl ModelTransaction<'_> {
    fn put(&mut self, seq: i64, item: Option<StoredItem>) {
        let old = match item {
            Some(item) => self.store.items.insert(seq, item),
            None => self.store.items.remove(&seq),
        };
        self.undo.push((seq, old));
    }

    fn edit(&mut self, seq: i64, edit: impl FnOnce(&mut StoredItem)) {
        let mut item = self.store.items[&seq].clone();
        edit(&mut item);
        item.size = item.body.as_ref().unwrap().len() + item.state.progress_bytes();
        self.put(seq, Some(item));
    }

    fn found<'s>(&'s self, seqs: &'s [i64]) -> impl Iterator<Item = &'s StoredItem> {
        seqs.iter().filter_map(|seq| self.store.items.get(seq))
    }

    fn claim(&mut self, claim: &Claim, changes: &Changes<'_>) -> ClaimResult {
        let claimant = changes.claimant.unwrap();
        let in_lane =
            self.store.items.values().filter(|it| it.state.phase.is_claimable() && it.state.lane == claim.lane);
        let (mut due, later): (Vec<_>, Vec<_>) = in_lane.partition(|item| item.state.at <= claimant.claimed_at);
        due.retain(|item| item.state.at >= claim.from);
        due.sort_by_key(|item| (item.state.at, item.state.seq));
        let next_due = later.iter().map(|item| item.state.at).min();
        let mut items: Vec<_> = due.into_iter().take(claim.count).cloned().collect();
        for item in &mut items {
            self.edit(item.state.seq, |stored| stored.state.claim(claimant));
            if item.is_long() {
                (item.body, item.state.progress) = (None, None);
            }
        }
        ClaimResult { items, next_due }
    }
}

impl Drop for ModelTransaction<'_> {
    fn drop(&mut self) {
        for (seq, old) in std::mem::take(&mut self.undo).into_iter().rev() {
            self.put(seq, old);
        }
    }
}

impl Transaction for ModelTransaction<'_> {
    async fn lock_keys(&mut self, _: &[i64], _: Patience) -> Result<()> {
        Ok(())
    }

    async fn find_keys(&mut self, keys: &[Digest]) -> Result<HashMap<Digest, i64>> {
        let find =
            |key: &Digest| Some((*key, self.store.items.values().find(|it| it.header.dedupe == Some(*key))?.state.seq));
        Ok(keys.iter().filter_map(find).collect())
    }

    async fn chains(&mut self, chains: &[i64]) -> Result<HashMap<i64, Chain>> {
        let read = |chain: &i64| {
            let unfinished = self.store.chain(*chain);
            let finished = self
                .store
                .states()
                .filter(|it| it.phase.is_finished() && it.order.is_some_and(|it| it.chain == *chain));
            let (last_place, last_cancelled_place) =
                (unfinished.last().and_then(|last| place(last)), finished.filter_map(place).max());
            (
                *chain,
                Chain {
                    front: unfinished.into_iter().take(2).map(without_progress).collect(),
                    last_place,
                    last_cancelled_place,
                },
            )
        };
        Ok(chains.iter().map(read).collect())
    }

    async fn next_in_chain(&mut self, order: Order) -> Result<Option<State>> {
        Ok(self.store.chain(order.chain).into_iter().find(|state| place(state) > order.place).map(without_progress))
    }

    async fn outlines(&mut self, seqs: &[i64]) -> Result<HashMap<i64, Outline>> {
        let outline =
            |state: &State| Outline { chain: state.order.map(|it| it.chain), progress_bytes: state.progress_bytes() };
        Ok(self.found(seqs).map(|item| (item.state.seq, outline(&item.state))).collect())
    }

    async fn lock_states(&mut self, seqs: &[i64]) -> Result<Vec<State>> {
        Ok(self.found(seqs).filter(|it| !it.state.phase.is_finished()).map(|it| without_progress(&it.state)).collect())
    }

    async fn lock_items(&mut self, seqs: &[i64]) -> Result<Vec<(Header, State)>> {
        Ok(self
            .found(seqs)
            .filter(|it| it.state.phase != Phase::Running)
            .map(|it| (it.header.clone(), it.state.clone()))
            .collect())
    }

    async fn lock_expired(&mut self, now: Millis, limit: usize) -> Result<Vec<State>> {
        let is_expired = |state: &&State| state.phase.is_finished() && state.expires_at.is_some_and(|at| at <= now);
        Ok(self.store.states().filter(is_expired).take(limit).map(without_progress).collect())
    }

    async fn claimed_by(&mut self, run: i64) -> Result<Vec<State>> {
        Ok(self
            .store
            .states()
            .filter(|state| state.claimant.is_some_and(|it| it.run == run))
            .map(without_progress)
            .collect())
    }

    async fn clear_places_before(&mut self, orders: &[Order]) -> Result<()> {
        let is_ahead = |own: Order| orders.iter().any(|order| order.chain == own.chain && own.place < order.place);
        let overtaken =
            self.store.states().filter(|state| state.phase == Phase::Cancelled && state.order.is_some_and(is_ahead));
        for seq in overtaken.map(|state| state.seq).collect::<Vec<_>>() {
            self.edit(seq, |item| item.state.order.iter_mut().for_each(|order| order.place = None));
        }
        Ok(())
    }

    async fn replace_body(&mut self, seq: i64, body: &[u8], checksum: u32) -> Result<()> {
        self.edit(seq, |item| {
            item.body = Some(Bytes::copy_from_slice(body));
            item.checksum = Some(item.checksum.unwrap_or(0) >> 32 << 32 | i64::from(checksum));
        });
        Ok(())
    }

    async fn write(&mut self, changes: &Changes<'_>) -> Result<Written> {
        let claimed = changes.claims.iter().map(|claim| self.claim(claim, changes)).collect();
        for request in &changes.requests {
            if self.store.items.contains_key(&request.state.seq) {
                return Err(Error::Duplicate);
            }
            self.put(request.state.seq, Some(StoredItem::clone(request)));
        }
        let mut stale = Vec::new();
        for (nth, change) in changes.states.iter().enumerate() {
            let seq = change.before.or(change.after).unwrap().seq;
            let stored = self.store.items.get(&seq).map(|item| (item.state.phase, item.state.fence));
            match change.after {
                _ if change.before.is_some_and(|before| Some((before.phase, before.fence)) != stored) => {
                    stale.push(nth)
                }
                None => self.put(seq, None),
                Some(after) => self.edit(seq, |item| {
                    let progress = after.progress.clone().or(item.state.progress.take());
                    item.state =
                        State { progress, wait: after.wait.filter(|_| after.phase.is_pending()), ..after.clone() };
                }),
            }
        }
        let written = Written::new(changes, stale, claimed);
        for (lane, effects) in &written.effects.lanes {
            self.counts.extend(effects.counts.iter().map(|((phase, _), change)| ((lane.clone(), *phase), *change)));
        }
        Ok(written)
    }

    async fn commit(mut self, changes: &Changes<'_>) -> Result<Written> {
        let written = self.write(changes).await?;
        self.undo.clear();
        self.counts.drain(..).for_each(|(key, change)| *self.store.counts.entry(key).or_default() += change);
        Ok(written)
    }
}
