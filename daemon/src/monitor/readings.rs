//! What the store last said. While it cannot be read, these stay as they were.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use crate::model::{Millis, Name};
use crate::store::{self, CauseCount, Counts, Incident, Phase, Store, Vitals};

/// Past this, the overview goes out with the counts that it had, and says that the store is in trouble.
const PATIENCE: Duration = Duration::from_millis(2500);
const MOST_CAUSES: i64 = 200;

#[derive(Default)]
pub struct Readings {
    pub counts: Counts,
    pub counted_at: Millis,
    pub causes: Vec<CauseCount>,
    pub blocking_keys: BTreeMap<Name, u64>,
    pub vitals: Option<Vitals>,
    pub incidents: Vec<(Incident, String)>,
    /// Why the last reading failed, if it did.
    pub failure: Option<String>,
    /// The costlier readings are taken again only once this is cleared.
    pub has_costly: bool,
    /// For each cause of retries: its count, and since when that has not gone down.
    retrying: HashMap<(Name, String), (u64, Instant)>,
}

impl Readings {
    pub async fn renew(&mut self, store: &Store) {
        self.failure = match tokio::time::timeout(PATIENCE, self.read(store)).await {
            Ok(read) => read.err().map(|error| error.to_string()),
            Err(_) => Some("it is not answering".into()),
        };
    }

    /// By queue and cause: how long its retrying items have not got fewer.
    pub fn retrying_for(&self) -> HashMap<(Name, String), Duration> {
        self.retrying.iter().map(|(key, (_, since))| (key.clone(), since.elapsed())).collect()
    }

    async fn read(&mut self, store: &Store) -> store::Result<()> {
        let could_block = self.could_block();
        (self.counts, self.counted_at) = (store.counts().await?, store.clock.now());
        let has_causes = self.any(Phase::Broken) || self.any(Phase::Waiting) || self.any(Phase::Parked);
        self.causes = if has_causes { store.causes(MOST_CAUSES).await? } else { Vec::new() };
        self.follow_retries();
        // It is costly, but is not left to wait when what it explains has just begun.
        if !self.could_block() {
            self.blocking_keys.clear();
        } else if !self.has_costly || !could_block {
            self.blocking_keys = store.blocking_keys().await?;
        }
        if !self.has_costly {
            self.vitals = Some(store.vitals().await?);
            self.incidents = store.incidents().await?;
            self.has_costly = true;
        }
        Ok(())
    }

    fn any(&self, phase: Phase) -> bool {
        self.counts.values().any(|lane| lane.of(phase) > 0)
    }

    /// Whether a broken item may be holding up others.
    fn could_block(&self) -> bool {
        self.any(Phase::Broken) && self.any(Phase::Blocked)
    }

    fn follow_retries(&mut self) {
        let before = std::mem::take(&mut self.retrying);
        for cause in self.causes.iter().filter(|cause| !cause.broken) {
            let key = (cause.queue.clone(), cause.cause.clone());
            // Those that are running just now have not gone anywhere.
            let lanes = self.counts.iter().filter(|(lane, _)| lane.queue == cause.queue);
            let running: u64 = lanes.map(|(_, count)| count.of(Phase::Running)).sum();
            let mark = match before.get(&key) {
                Some(&(most, since)) if cause.count + running >= most => (cause.count.max(most), since),
                _ => (cause.count, Instant::now()),
            };
            self.retrying.insert(key, mark);
        }
    }
}
