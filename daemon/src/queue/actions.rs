//! What requeue, cancel, delete and edit do to an item.

use std::time::Duration;

use bytes::Bytes;
use raincheck_common::item::{Status, Verdict};

use super::Queue;
use super::codec::encode_body;
use super::item::{Entry, Progress};
use super::transition::{CRASHES_TO_SUSPECT, end};
use crate::config::{Config, Processor};
use crate::model::{Journal, Millis};
use crate::store::{self, Header, Phase, Revised, Revision, State};

#[derive(Clone, Debug)]
pub enum Action {
    /// `interval` is the time between one item's due time and the next's.
    Requeue {
        interval: Duration,
        force: bool,
    },
    Cancel,
    Delete,
    /// Deletes a broken item whose time is up.
    Expire,
    Edit {
        old_body: Bytes,
        new_body: Bytes,
    },
}

/// One action over many items, a turn at a time.
pub struct Reviser {
    action: Action,
    /// Items that have left this status since they were chosen are skipped.
    status: Option<Status>,
    next_due: f64,
}

impl Reviser {
    /// Few enough that live traffic waits only milliseconds for the writer.
    pub const TURN: usize = 128;

    pub fn new(action: Action, status: Option<Status>) -> Self {
        Self { action, status, next_due: 0.0 }
    }

    /// Acts on some of `seqs`, from the start.
    pub async fn turn(&mut self, queue: &Queue, config: &Config, seqs: &[i64]) -> store::Result<Revised> {
        let seqs = &seqs[..seqs.len().min(Self::TURN)];
        let mut revised = queue.store.revise(seqs, |header, state| self.decide(queue, config, header, state)).await?;
        queue.announce(std::mem::take(&mut revised.effects));
        Ok(revised)
    }

    fn decide(&mut self, queue: &Queue, config: &Config, header: &Header, before: &State) -> Option<Revision> {
        let now = queue.now();
        match self.action {
            _ if self.status.is_some_and(|status| status != before.phase.status()) => return None,
            Action::Delete => return Some(Revision::default()),
            Action::Expire => return before.expires_at.filter(|at| *at <= now).map(|_| Revision::default()),
            _ if before.phase == Phase::Succeeded => return None,
            Action::Cancel if before.phase == Phase::Cancelled => return None,
            _ => {}
        }
        let plan = config.plans.get(&before.lane.target);
        let (mut state, mut progress) = (before.clone(), Progress::of(before).ok()?);
        let mut revision = Revision::default();
        match &self.action {
            Action::Requeue { interval, force } => {
                self.next_due = self.next_due.max(now as f64);
                state.set_due(now, self.next_due as Millis - now);
                self.next_due += interval.as_secs_f64() * 1000.0;
                if before.phase != Phase::Blocked {
                    state.make_claimable();
                }
                (state.reason, state.expires_at, state.cause) = (None, None, None);
                progress.forgiven = state.attempts;
                progress.crashes = progress.crashes.min(CRASHES_TO_SUSPECT);
                let is_outdated = |journal: &mut Journal| *force && plan.is_some_and(|plan| !plan.agrees_with(journal));
                progress.edition += u32::from(progress.journal.take_if(is_outdated).is_some());
                revision.force = *force;
            }
            Action::Edit { old_body, new_body } => {
                let (attempt, node, body) = (state.attempts, queue.node.clone(), Some(old_body.clone()));
                progress.record(Entry {
                    attempt,
                    node,
                    started_at: now,
                    duration_ms: 0,
                    verdict: Verdict::Edited,
                    error: None,
                    body,
                });
                progress.edition += 1;
                revision.body = Some(encode_body(new_body));
            }
            _ => {
                let standard = Processor::default();
                let policy = plan.map_or(&standard, |plan| &plan.processor);
                end(&mut state, Phase::Cancelled, policy, now);
                state.reason = None;
                revision.notification = queue.notification(config, policy, header, &state, &progress);
            }
        }
        Some(Revision { after: Some(State { progress: Some(progress.encode()), ..state }), ..revision })
    }
}
