//! What goes wrong: in the store's answers, to nodes, to the clock and to the backend. And what an operator does meanwhile.

use std::time::Duration;

use futures::FutureExt;
use raincheckd::queue::writer::{Job, JobResult};
use raincheckd::store::{self, Batch, Committed, Error, Phase, Revision, State, Transaction};
use rand::RngExt;

use super::world::{Event, LEASE, World};

/// The store refuses any request with this body.
pub const POISON: &[u8] = b"poison";

/// The model store never waits.
pub fn done<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().unwrap()
}

impl World {
    pub fn inject_fault(&mut self) {
        let node = self.random.random_range(0..self.nodes.len());
        if !self.is_stormy() {
            return self.calm_down();
        }
        self.faults += 1;
        match self.random.random_range(0..14) {
            0 => {
                if let Some(dead) = self.nodes[node].take() {
                    self.ledger.node_has_gone(dead.run);
                    // A SQLite commit cannot outlive its process, so the restart is later than any trip to the store.
                    self.after(self.store_ms..2000, Event::Restart(node));
                }
            }
            1 => {
                let until = self.time + self.span(0..2 * LEASE.as_millis() as u64);
                self.nodes[node].iter_mut().for_each(|node| node.frozen_until = node.frozen_until.max(until));
            }
            2 => self.store_is_down_until = self.time + self.span(0..3000),
            3 => self.backend_is_down_until = self.time + self.span(0..2000),
            4 => {
                self.clock_offset += self.random.random_range(-5000..5000);
                self.each_node(|node, world| node.follow_clock(world));
            }
            5 => {
                self.is_paused = !self.is_paused && self.chance(0.5);
                self.each_node(|node, world| node.set_rules(world));
            }
            6 | 7 => self.each_node(|node, world| node.set_rules(world)),
            _ => self.operate(node),
        }
        self.after(0..1000, Event::Fault);
    }

    /// Now and then a node loses its lease while a commit or its reply is on the way. Returns when that arrives, which is
    /// after the node has woken. A fault at a random time would seldom hit so short a moment.
    pub fn stall(&mut self, node: usize, job: &Job) -> Option<Duration> {
        if !(self.is_shared && self.is_stormy() && matches!(job, Job::Commit(_)) && self.chance(0.004)) {
            return None;
        }
        self.faults += 1;
        let until = self.time + LEASE + self.span(0..1500);
        self.nodes[node].iter_mut().for_each(|node| node.frozen_until = node.frozen_until.max(until));
        Some(until + self.span(0..500))
    }

    /// Now and then an operator acts after the store has done a job, and before the node has heard so.
    pub fn race_with_job(&mut self, node: usize) {
        if self.is_stormy() && self.chance(0.03) {
            self.faults += 1;
            self.operate(node);
        }
    }

    /// Only an operator can free a key that a broken item holds, so one keeps coming back while there is such an item.
    fn calm_down(&mut self) {
        if std::mem::take(&mut self.is_paused) {
            self.each_node(|node, world| node.set_rules(world));
        }
        let blocking = self.store.states().filter(|state| state.phase == Phase::Broken && state.order.is_some());
        let seqs: Vec<_> = blocking.map(|state| state.seq).collect();
        self.revise(0, &seqs, Phase::Cancelled);
        self.after(500..1000, Event::Fault);
    }

    fn each_node(&mut self, input: fn(&mut super::node::Node, &mut Self)) {
        (0..self.nodes.len()).for_each(|node| self.with_node(node, input));
    }

    /// Requeues the broken items, or cancels a few that have not finished.
    fn operate(&mut self, node: usize) {
        let (phase, share) = if self.chance(0.5) { (Phase::Waiting, 1.0) } else { (Phase::Cancelled, 0.1) };
        let fits = |state: &&State| {
            if phase == Phase::Waiting { state.phase == Phase::Broken } else { !state.phase.is_finished() }
        };
        let mut seqs: Vec<_> = self.store.states().filter(fits).map(|state| state.seq).collect();
        seqs.retain(|_| self.chance(share));
        self.revise(node, &seqs, phase);
    }

    fn revise(&mut self, node: usize, seqs: &[i64], phase: Phase) {
        let now = self.now().millis;
        let decide = |_: &_, before: &State| {
            self.ledger.operator_has_changed(before.seq);
            Some(Revision {
                after: Some(State { phase, at: now, reason: None, ..before.clone() }),
                ..Revision::default()
            })
        };
        let effects = done(store::revise(self.store.begin(), seqs, decide)).unwrap().effects;
        self.check_store();
        self.with_node(node, |node, world| node.writer.note(effects, world.now()));
    }

    pub fn require_store(&self) -> store::Result<()> {
        if self.time < self.store_is_down_until { Err(Error::Unavailable("it is down".into())) } else { Ok(()) }
    }

    pub fn run_job(&mut self, job: Job, run: i64) -> JobResult {
        let is_up = self.require_store();
        match job {
            Job::Commit(batch) => {
                let result = is_up.and_then(|()| self.commit(&batch));
                JobResult::Commit(batch, result)
            }
            Job::ReadCounts => JobResult::Counts(is_up.map(|()| self.store.counts())),
            Job::ReadRunning => JobResult::Running(is_up.and_then(|()| done(self.store.begin().claimed_by(run)))),
            Job::Probe => JobResult::Probe(is_up),
            Job::GetPastDamage(claims) => JobResult::Damage(claims, is_up.map(|()| None)),
        }
    }

    fn commit(&mut self, batch: &Batch) -> store::Result<Committed> {
        if batch.writes.iter().flat_map(|write| &write.item).any(|item| item.body.as_deref() == Some(POISON)) {
            return Err(Error::Refused("it is poison".into()));
        }
        let fault = (self.is_stormy() && self.chance(0.06)).then(|| self.random.random_range(0..6));
        self.faults += u64::from(fault.is_some());
        let refusal = match fault {
            Some(0) => return Err(Error::Unconfirmed("the commit was lost".into())),
            Some(1) if batch.writes.iter().any(|write| write.needs_locks()) => return Err(Error::Contended),
            Some(2) if !batch.claims.is_empty() && batch.writes.is_empty() => {
                return Err(Error::Damaged("a page".into()));
            }
            Some(3) => Some(Error::Unavailable("the disk is full".into())),
            _ => None,
        };
        let before = self.claims_of(batch);
        let committed = done(store::commit(self.store.begin(), batch, refusal))?;
        self.check_commit(batch, &before, &committed);
        if fault >= Some(4) { Err(Error::Unconfirmed("the reply was lost".into())) } else { Ok(committed) }
    }
}
