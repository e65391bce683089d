//! Changes to items that are not running: an operator's actions, imports and pruning.

use std::collections::HashSet;

use bytes::Bytes;

use super::chains::Chains;
use super::{Change, Changes, Effects, Header, Patience, Phase, Result, State, StoredItem, Transaction};
use crate::model::Millis;

/// The progress that one revision holds in memory, unless one item alone has more.
const MOST_BYTES: usize = 8 << 20;

#[derive(Debug, Default)]
pub struct Revision {
    /// `None` deletes the item.
    pub after: Option<State>,
    /// A new body, and its checksum.
    pub body: Option<(Bytes, u32)>,
    /// A cancelled item that has been overtaken goes to the end of its chain, and is not skipped.
    pub force: bool,
    pub notification: Option<StoredItem>,
}

#[derive(Debug, Default)]
pub struct Revised {
    /// How many of the items were looked at, from the start.
    pub examined: usize,
    /// How many of those were changed.
    pub changed: usize,
    pub effects: Effects,
}

/// Offers `decide` each item that exists and is not running, in order, and makes its revisions in one commit.
pub async fn revise(
    mut tx: impl Transaction,
    seqs: &[i64],
    mut decide: impl FnMut(&Header, &State) -> Option<Revision>,
) -> Result<Revised> {
    // Chains are locked before rows, as everywhere. An item's chain never changes, so it can be read first.
    let (outlines, mut bytes) = (tx.outlines(seqs).await?, 0);
    let fits = |seq: &&i64| {
        let had_room = bytes <= MOST_BYTES;
        bytes += outlines.get(*seq).map_or(0, |outline| outline.progress_bytes);
        had_room
    };
    let seqs = &seqs[..seqs.iter().take_while(fits).count()];
    tx.lock_keys(&seqs.iter().filter_map(|seq| outlines.get(seq)?.chain).collect::<Vec<_>>(), Patience::Long).await?;
    let mut found = tx.lock_items(seqs).await?;
    found.sort_by_key(|(_, state)| state.seq);

    let decided = found.iter().filter_map(|(header, before)| Some((before, decide(header, before)?)));
    let (rejoining, mut others): (Vec<_>, Vec<_>) = decided.partition(|(before, revision)| {
        let is_pending = revision.after.as_ref().is_some_and(|after| after.phase.is_pending());
        before.order.is_some() && before.phase.is_finished() && is_pending
    });
    let (mut changed, mut effects) = (others.len(), apply(&mut tx, &mut others).await?);
    // These come last, because they change other rows of their chains, which `apply` would find stale.
    for (before, revision) in rejoining {
        if let Some(after) = revision.after
            && let Some(placed) = put_in_chain(&mut tx, Some(before), after, revision.force).await?
        {
            effects.add(placed);
            changed += 1;
        }
    }
    effects.add(unblock_and_commit(tx, found.iter().map(|(_, state)| state)).await?);
    Ok(Revised { examined: seqs.len(), changed, effects })
}

async fn apply(tx: &mut impl Transaction, revised: &mut [(&State, Revision)]) -> Result<Effects> {
    let (mut changes, mut overtaking) = (Changes::default(), Vec::new());
    for (before, Revision { after, body, notification, .. }) in revised {
        // A broken item that was imported need not be the first of its chain, so it waits to be unblocked like any other.
        if let Some(after) = after.as_mut().filter(|after| after.order.is_some() && after.phase.is_pending())
            && before.phase == Phase::Broken
        {
            after.phase = Phase::Blocked;
        }
        if before.was_claimed() && !before.phase.is_finished() && after.as_ref().is_none_or(|it| it.phase.is_finished())
        {
            overtaking.extend(before.order);
        }
        if let Some((body, checksum)) = body {
            tx.replace_body(before.seq, body, *checksum).await?;
        }
        changes.states.push(Change { before: Some(before), after: after.as_ref() });
        changes.states.extend(notification.iter().map(|item| Change::add(&item.state)));
        changes.requests.extend(&*notification);
    }
    let written = tx.write(&changes).await?;
    tx.clear_places_before(&overtaking).await?;
    Ok(written.effects)
}

/// Stores the items as they are, but for those whose ID or idempotency key is taken.
pub async fn import(mut tx: impl Transaction, items: &[StoredItem]) -> Result<Revised> {
    let chains: Vec<_> = items.iter().filter_map(|item| Some(item.state.order?.chain)).collect();
    tx.lock_keys(&chains, Patience::Long).await?;
    let present = tx.outlines(&items.iter().map(|item| item.state.seq).collect::<Vec<_>>()).await?;
    let mut seqs: HashSet<_> = present.into_keys().collect();
    let mut keys = tx.find_keys(&items.iter().filter_map(|item| item.header.dedupe).collect::<Vec<_>>()).await?;
    let is_new = |item: &&StoredItem| {
        seqs.insert(item.state.seq) && item.header.dedupe.is_none_or(|key| keys.insert(key, item.state.seq).is_none())
    };
    let requests: Vec<_> = items.iter().filter(is_new).collect();
    let (chained, free): (Vec<_>, Vec<_>) =
        requests.iter().map(|item| &item.state).partition(|state| state.order.is_some() && !state.phase.is_finished());
    let changes = Changes { requests, ..free.into_iter().map(Change::add).collect() };
    let mut effects = tx.write(&changes).await?.effects;
    for state in &chained {
        effects.add(put_in_chain(&mut tx, None, State::clone(state), true).await?.unwrap_or_default());
    }
    effects.add(unblock_and_commit(tx, chained.into_iter()).await?);
    Ok(Revised { examined: items.len(), changed: changes.requests.len(), effects })
}

/// Deletes up to `limit` finished items whose time is up, and returns how many it deleted.
pub async fn prune(mut tx: impl Transaction, now: Millis, limit: usize) -> Result<usize> {
    let expired = tx.lock_expired(now, limit).await?;
    tx.commit(&expired.iter().map(Change::delete).collect()).await?;
    Ok(expired.len())
}

/// Puts an item back at its own place, unless the item behind that place has been tried. Then it goes to the end if
/// `or_last`, and otherwise nothing changes and the result is `None`.
async fn put_in_chain(
    tx: &mut impl Transaction,
    before: Option<&State>,
    mut state: State,
    or_last: bool,
) -> Result<Option<Effects>> {
    let own_place = state.order.filter(|order| order.place.is_some());
    let next = match own_place {
        Some(order) => tx.next_in_chain(order).await?,
        None => None,
    };
    let can_wait = |next: &State| next.phase == Phase::Blocked || (next.phase.is_claimable() && !next.was_claimed());
    let has_place = own_place.is_some() && next.as_ref().is_none_or(can_wait);
    if !has_place && !or_last {
        return Ok(None);
    } else if !has_place {
        Chains::read(tx, [&state].into_iter()).await?.join(&mut state);
    }
    if state.phase.is_pending() {
        state.phase = Phase::Blocked;
    }
    let blocked = next.as_ref().filter(|_| has_place).map(|next| State { phase: Phase::Blocked, ..next.clone() });
    let makes_room = next.as_ref().zip(blocked.as_ref()).map(|(before, after)| Change::replace(before, after));
    let changes = makes_room.into_iter().chain([Change { before, after: Some(&state) }]).collect();
    Ok(Some(tx.write(&changes).await?.effects))
}

/// Unblocks the first item of each chain that these states belong to.
pub(super) async fn unblock_and_commit(
    mut tx: impl Transaction,
    states: impl Iterator<Item = &State>,
) -> Result<Effects> {
    let chains = Chains::read(&mut tx, states).await?.unblock_first_items();
    Ok(tx.commit(&chains.unblocked().collect()).await?.effects)
}
