//! Actions on many items. A job's targets are fixed when it is prepared, and it runs whatever becomes of its client.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raincheck_common::api::{Answer, RefusalCode};
use raincheck_common::change::{ItemAction, Job, JobState};
use raincheck_common::item::Status;
use raincheck_common::rate::Rate;
use raincheck_common::select::Selection;
use tokio::sync::watch;

use super::{Controller, audit};
use crate::queue::{Action, Reviser};
use crate::store::Revised;

/// How long a job that is not running is remembered, and how many are.
const REMEMBERED: Duration = Duration::from_secs(900);
const MAX_REMEMBERED: usize = 64;
/// How long the overview lists a job that has ended.
const SHOWN: Duration = Duration::from_secs(60);
/// How long a watch is held while its job runs.
const WATCH: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<u64, Entry>>);

struct Entry {
    job: watch::Sender<Job>,
    /// Until it is started.
    targets: Option<Targets>,
    /// Who has asked it to stop.
    stopped_by: Option<String>,
    changed_at: Instant,
}

struct Targets {
    seqs: Vec<i64>,
    status: Option<Status>,
    description: String,
}

impl Jobs {
    fn with<T>(&self, id: u64, work: impl FnOnce(&mut Entry) -> T) -> Answer<T> {
        let gone =
            || RefusalCode::NotFound.because("this node has no such job: it has expired, or the daemon has restarted");
        self.0.lock().get_mut(&id).map(work).ok_or_else(gone)
    }

    fn add(&self, job: Job, targets: Targets) {
        let mut jobs = self.0.lock();
        let mut idle: Vec<_> = jobs
            .iter()
            .filter(|(_, entry)| entry.job.borrow().state != JobState::Running)
            .map(|(id, entry)| (entry.changed_at, *id))
            .collect();
        idle.sort_unstable();
        for (newer, (changed_at, id)) in idle.into_iter().rev().enumerate() {
            if newer >= MAX_REMEMBERED || changed_at.elapsed() > REMEMBERED {
                jobs.remove(&id);
            }
        }
        jobs.insert(
            job.id,
            Entry {
                job: watch::Sender::new(job),
                targets: Some(targets),
                stopped_by: None,
                changed_at: Instant::now(),
            },
        );
    }

    /// Oldest first.
    pub fn recent(&self) -> Vec<Job> {
        let jobs = self.0.lock();
        let is_recent =
            |entry: &&Entry| entry.job.borrow().state == JobState::Running || entry.changed_at.elapsed() < SHOWN;
        let mut started: Vec<_> = jobs.values().filter(|entry| entry.targets.is_none()).filter(is_recent).collect();
        started.sort_by_key(|entry| entry.changed_at);
        started.into_iter().map(|entry| entry.job.borrow().clone()).collect()
    }

    pub async fn watch(&self, id: u64) -> Answer<Job> {
        let mut job = self.with(id, |entry| entry.job.subscribe())?;
        _ = tokio::time::timeout(WATCH, job.wait_for(|job| job.state != JobState::Running)).await;
        Ok(job.borrow().clone())
    }

    pub async fn stop(&self, id: u64, who: String) -> Answer<Job> {
        let unstarted = self.with(id, |entry| {
            entry.stopped_by = Some(who);
            entry.targets.is_some().then(|| Job { state: JobState::Stopped, ..entry.job.borrow().clone() })
        })?;
        let Some(job) = unstarted else { return self.watch(id).await };
        self.0.lock().remove(&id);
        Ok(job)
    }
}

impl Controller {
    pub(super) async fn prepare(&self, who: String, action: ItemAction, mut selection: Selection) -> Answer<Job> {
        let (seqs, total, status, hint) = match &mut selection {
            Selection::Ids(ids) => {
                ids.sort();
                ids.dedup();
                (self.resolve(ids).await?, ids.len(), None, None)
            }
            Selection::Filter(filter) => {
                let taken = filter.as_taken();
                let seqs = self.matching(&taken, usize::MAX).await?;
                let total = seqs.len();
                (seqs, total, taken.status, self.action_hint(filter, total).await?)
            }
        };
        // Random, so that after a restart a client's old number starts nothing; small enough for any JSON reader.
        let (id, total, skipped) = (rand::random_range(1..1 << 48), total as u64, (total - seqs.len()) as u64);
        let job = Job { id, action, who, state: JobState::Prepared, total, done: 0, skipped, error: None, hint };
        self.jobs.add(job.clone(), Targets { seqs, status, description: audit::of_selection(&selection.as_taken()) });
        Ok(job)
    }

    pub(super) fn start_job(self: &Arc<Self>, id: u64, who: String, pace: Option<Rate>) -> Answer<Job> {
        self.jobs.with(id, |entry| {
            if let Some(targets) = entry.targets.take() {
                entry.job.send_modify(|job| {
                    (job.state, job.who) = (JobState::Running, who);
                    if let ItemAction::Requeue { rate, .. } = &mut job.action {
                        *rate = pace.or(*rate);
                    }
                });
                tokio::spawn(self.clone().run_job(entry.job.clone(), targets));
            }
            entry.job.borrow().clone()
        })
    }

    async fn run_job(self: Arc<Self>, progress: watch::Sender<Job>, targets: Targets) {
        let Job { id, action, who, total, .. } = progress.borrow().clone();
        let verb = format!("items {}", action.verb());
        // Deleting may be what makes room in a full store, so it must not wait on the audit entry.
        _ = self.audit(&who, &verb, &format!("{} ({total} chosen)", targets.description)).await;
        let action = match action {
            ItemAction::Requeue { rate, force } => {
                Action::Requeue { interval: rate.map(Rate::interval).unwrap_or_default(), force }
            }
            ItemAction::Cancel => Action::Cancel,
            ItemAction::Delete => Action::Delete,
        };
        let mut reviser = Reviser::new(action, targets.status);
        let mut left = &targets.seqs[..];
        let (state, error) = loop {
            if left.is_empty() {
                break (JobState::Finished, None);
            }
            if let Ok(Some(who)) = self.jobs.with(id, |entry| entry.stopped_by.clone()) {
                let target = format!("{} left of {}", left.len(), targets.description);
                _ = self.audit(&who, &format!("stop {verb}"), &target).await;
                break (JobState::Stopped, None);
            }
            match reviser.turn(&self.engine.queue, &self.engine.runtime.load_full().config, left).await {
                Ok(Revised { examined: taken, changed: done, .. }) => {
                    left = &left[taken..];
                    progress.send_modify(|job| {
                        job.done += done as u64;
                        job.skipped += (taken - done) as u64;
                    });
                }
                Err(error) => break (JobState::Failed, Some(error.to_string())),
            }
        };
        self.monitor.forget().await;
        _ = self.jobs.with(id, |entry| entry.changed_at = Instant::now());
        progress.send_modify(|job| (job.state, job.error) = (state, error));
    }
}
