//! Checking every item of a store, and copying all that is sound to a new one.

use std::path::Path;

use bytes::Bytes;
use raincheck_common::numbers::several;

use super::cause::cause_of;
use super::codec::{lane_in, require_intact};
use super::item::{Item, Progress, chain_of};
use crate::model::{ItemId, Lane, Target, TargetKind};
use crate::store::{Draft, Finding, Header, Inspection, Order, State, Store, StoredItem};

/// So many items are read, and written, at a time; or fewer, if they come to [`TURN_BYTES`].
const TURN: usize = 256;
const TURN_BYTES: usize = 16 << 20;

const UNREADABLE: &str = "its request cannot be read";

#[derive(Default)]
pub struct Findings {
    pub sound: u64,
    /// A line for each thing that is not.
    pub faults: Vec<String>,
}

impl Findings {
    pub fn summary(&self) -> String {
        format!("{} sound, {}", several(self.sound, "item"), several(self.faults.len() as u64, "fault"))
    }

    /// Returns as much of the item as can be trusted.
    fn judge(&mut self, finding: Finding) -> Option<StoredItem> {
        let (id, fault, kept) = match finding {
            Finding::Whole(item) | Finding::Request(item) if require_intact(&item).is_err() => {
                (item.header.id.to_string(), "its request fails its checksum", placeholder(item.header.id, item.state))
            }
            Finding::Whole(item) if Item::decode(item.clone()).is_ok() => {
                self.sound += 1;
                return Some(item);
            }
            Finding::Whole(item) if Progress::of(&item.state).is_err() => {
                (item.header.id.to_string(), "its history and credentials are damaged", Some(item))
            }
            Finding::Whole(item) => (item.header.id.to_string(), UNREADABLE, placeholder(item.header.id, item.state)),
            Finding::Request(item) => {
                (item.header.id.to_string(), "its state is lost, so it may have been done", revived(item))
            }
            Finding::Unreadable(seq, state) => {
                let id = ItemId { seq, secret: rand::random() };
                (ItemId::handle(seq), UNREADABLE, state.and_then(|state| placeholder(id, state)))
            }
        };
        self.faults.push(format!("item {id}: {fault}"));
        kept.map(|mut item| {
            if !item.state.phase.is_finished() {
                let error = format!("the store was damaged: {fault}");
                item.state = item.state.broken(item.header.created_at, &error, cause_of(&error));
            }
            item.state.progress = Some(Bytes::new());
            item
        })
    }

    /// Reads every item, and passes what can be trusted to `keep`.
    async fn read<F: Future<Output = anyhow::Result<()>>>(
        &mut self,
        store: &Inspection,
        keep: impl Fn(Vec<StoredItem>) -> F,
    ) -> anyhow::Result<()> {
        for seqs in store.seqs().await?.chunks(TURN) {
            let mut short = store.find_short(seqs).await?;
            let (mut kept, mut bytes) = (Vec::new(), 0);
            for seq in seqs {
                let finding = if short.contains_key(seq) { short.remove(seq) } else { store.find(*seq).await? };
                kept.extend(finding.and_then(|finding| self.judge(finding)).inspect(|item| bytes += item.size));
                if bytes > TURN_BYTES {
                    keep(std::mem::take(&mut kept)).await?;
                    bytes = 0;
                }
            }
            keep(kept).await?;
        }
        Ok(())
    }
}

/// Holds the place of a lost request in its ordering key, so that later items wait for an operator. No service has its
/// target's name, so it is never sent.
fn placeholder(id: ItemId, state: State) -> Option<StoredItem> {
    state.order.filter(|_| !state.phase.is_finished())?;
    let header = Header { id, created_at: state.at, dedupe: None, order_key: None };
    let state = State { lane: Lane { target: lost_target(), ..state.lane }, ..state };
    Some(
        Item { header, state, request: Default::default(), facts: Default::default(), progress: Progress::default() }
            .encode(),
    )
}

fn lost_target() -> Target {
    Target::new(TargetKind::Service, "(lost)")
}

/// Gives an item whose state is lost its lane and its place again, from its request.
fn revived(mut item: StoredItem) -> Option<StoredItem> {
    let package = Item::decode(item.clone()).ok()?.facts.package;
    let lane = lane_in(&item.head).unwrap_or_else(|| Lane::new("service".into(), lost_target()));
    let scope = package.as_ref().filter(|_| lane.target.kind() != TargetKind::Connector).unwrap_or(&lane.target.0);
    let order = |key: &String| Order { chain: chain_of(scope, key), place: Some(item.state.seq) };
    item.state = State { order: item.header.order_key.as_ref().map(order), lane, ..item.state };
    Some(item)
}

pub async fn verify(store: Inspection) -> anyhow::Result<Findings> {
    let mut findings = Findings { sound: 0, faults: store.structural_faults().await? };
    findings.read(&store, |_| async { Ok(()) }).await?;
    store.close().await;
    Ok(findings)
}

/// An item whose request is sound, but not the rest of it, is copied as a broken item.
pub async fn salvage(store: Inspection, output: &Path) -> anyhow::Result<Findings> {
    let (draft, mut findings) = (Draft::of_new(output)?, Findings::default());
    let copy = &Store::open_draft(&draft).await?;
    findings.read(&store, |items| async move { copy.copy_in(&items).await }).await?;
    findings.faults.extend(copy.finish_copy(&store).await?.iter().map(|lost| format!("{lost} cannot be read")));
    copy.close().await;
    store.close().await;
    draft.publish(output).await?;
    Ok(findings)
}
