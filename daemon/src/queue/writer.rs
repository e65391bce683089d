//! Gathering writes and claims into commits. It takes the time and the store's answers as inputs, and does no I/O.
//!
//! One job is in flight at a time. Meanwhile the writer goes on gathering the next batch, and the scheduler goes on
//! starting the items that were claimed ahead. When the daemon is idle no write waits, and under load one fsync serves
//! hundreds of items.
//!
//! Invariants:
//! - A write is answered only after the commit that holds it.
//! - Writes with the same ordering key are committed in the order in which they came.
//! - `in_hand` has every attempt that this node has claimed, until its end is stored.
//!
//! What each failure leads to:
//! - The store cannot write: callers are told so, and the ends of attempts are kept and written later.
//! - One write is refused: the batch is halved until that write fails alone.
//! - A commit's reply is lost: its ends are written again, which their fences make safe. Whatever it may have claimed is
//!   put back.
//! - Another node holds a lock: the writes that need locks stand aside, and the others go on.
//! - An item cannot be read: it is set aside, and the others go on.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};

use super::cause::cause_of;
use super::contention::Contention;
use super::scheduler::{Handout, Leave, Now, Scheduler};
use crate::model::{Millis, Name};
use crate::store::{
    Admission, Batch, Claim, ClaimResult, Claimant, Committed, Counts, Effects, Error, Phase, Placed, Result, State,
    StoredItem, Write,
};

/// Past these, one more item in a batch saves next to nothing and delays the rest.
const MAX_WRITES: usize = 1024;
const MAX_BYTES: usize = 4 << 20;
/// How long the end of an attempt may wait to share a commit, if nothing is waiting for it.
const END_PATIENCE: Duration = Duration::from_millis(2);
/// How long a lane is left alone after damage that cannot be put down to any item.
const DAMAGE_PAUSE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Whether a new item's first attempt begins in the commit that stores it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Never,
    /// An agent makes the attempt, if the scheduler has room for it.
    IfFree,
    /// Whoever is storing the item makes the attempt, and must then end it.
    Here,
}

/// Something to ask of the store. The writer must be given its [`JobResult`].
pub enum Job {
    Commit(Batch),
    ReadCounts,
    /// Reads what the store has as running here, after any commit that is still under way.
    ReadRunning,
    /// Learns whether a store that has failed can be written again.
    Probe,
    GetPastDamage(Vec<Claim>),
}

pub enum JobResult {
    Commit(Batch, Result<Committed>),
    Counts(Result<Counts>),
    Running(Result<Vec<State>>),
    Probe(Result<()>),
    Damage(Vec<Claim>, Result<Option<Effects>>),
}

/// What the writer tells others. `T` is whatever is needed to answer a write.
pub enum Event<T> {
    Answer(T, Result<Placed>),
    /// The attempt must end in [`Writer::finish`].
    Start(Box<StoredItem>, Leave),
    /// An attempt on this node has ended an item that someone is waiting for, in this state.
    EndedHere(Box<State>),
    /// These items are no longer pending.
    Ended(Vec<i64>),
    /// There is work that another node might take.
    WorkIsDue,
}

struct Pending<T> {
    write: Box<Write>,
    start: Start,
    waiter: Option<T>,
}

struct InFlight<T> {
    began: Now,
    /// One for each write.
    waiters: Vec<(Start, Option<T>)>,
}

pub struct Writer<T> {
    run: i64,
    pub scheduler: Scheduler,
    pub events: Vec<Event<T>>,
    pending: VecDeque<Pending<T>>,
    /// It is set if all that is pending can wait until then.
    write_by: Option<Instant>,
    in_flight: Option<InFlight<T>>,
    /// The sequence number and fence of each attempt, and when the commit that claimed it began.
    in_hand: HashMap<(i64, i64), Instant>,
    /// The items whose ends are pending, and that someone is waiting for.
    watched: HashSet<i64>,
    depths: HashMap<Name, i64>,
    must_read_counts: bool,
    /// The times of commits whose outcome is unknown. The store may have attempts that began then, and never ran.
    unconfirmed: Vec<Millis>,
    /// It is set while hunting for a write that fails, and is the most that the next batch may hold.
    halved: Option<usize>,
    /// The next claims have a commit to themselves, to learn whether they are what meets damage.
    must_claim_alone: bool,
    damaged_claims: Vec<Claim>,
    contention: Contention<Pending<T>>,
    /// Why the store cannot be written, and when to try it again.
    failure: Option<(Error, Instant)>,
}

impl<T> Writer<T> {
    pub fn new(run: i64) -> Self {
        Self {
            run,
            scheduler: Scheduler::default(),
            events: Vec::new(),
            pending: VecDeque::new(),
            write_by: None,
            in_flight: None,
            in_hand: HashMap::new(),
            watched: HashSet::new(),
            depths: HashMap::new(),
            must_read_counts: true,
            unconfirmed: Vec::new(),
            halved: None,
            must_claim_alone: false,
            damaged_claims: Vec::new(),
            contention: Contention::default(),
            failure: None,
        }
    }

    pub fn write(&mut self, write: Box<Write>, start: Start, waiter: Option<T>) {
        self.write_by = None;
        self.pending.push_back(Pending { write, start, waiter });
    }

    /// Ends an attempt that the scheduler started. `is_watched` if someone is waiting for its item to end.
    pub fn finish(&mut self, leave: Leave, write: Box<Write>, waiter: Option<T>, is_watched: bool, now: Now) {
        let after = write.end.as_ref().and_then(|end| end.after.as_ref());
        self.scheduler.finish(leave, after.is_none_or(|after| after.phase == Phase::Succeeded), now);
        let frees_something =
            write.end.iter().any(|end| end.before.order.is_some() || self.is_full(&end.before.lane.queue));
        self.watched.extend(write.end.iter().filter(|_| is_watched).map(|end| end.before.seq));
        if is_watched || frees_something || waiter.is_some() || !write.calls.is_empty() {
            self.write_by = None;
        } else if self.pending.is_empty() {
            self.write_by = Some(now.instant + END_PATIENCE);
        }
        self.pending.push_back(Pending { write, start: Start::Never, waiter });
    }

    /// Takes note of a transaction's effects, which may be those of a change that was made beside the writer.
    pub fn note(&mut self, effects: Effects, now: Now) {
        for (lane, effects) in &effects.lanes {
            *self.depths.entry_ref(&lane.queue).or_default() += effects.depth_change();
            effects.due.into_iter().for_each(|at| self.scheduler.note_due(lane, at, now));
        }
        self.events.extend(effects.lanes.values().any(|lane| lane.due.is_some()).then_some(Event::WorkIsDue));
        self.events.extend((!effects.ended.is_empty()).then_some(Event::Ended(effects.ended)));
    }

    /// Has the counts and due times read again, because other nodes or the clock may have changed them.
    pub fn look_again(&mut self) {
        self.must_read_counts = true;
    }

    /// Whether this node knows of an attempt that the store has as running here.
    pub fn knows(&self, attempt: &State) -> bool {
        let in_flight = self.in_flight.as_ref().map(|commit| commit.began.millis);
        let is_recent = |it: Claimant| self.unconfirmed.contains(&it.claimed_at) || in_flight == Some(it.claimed_at);
        self.claimed_at(attempt).is_some() || attempt.claimant.is_some_and(is_recent)
    }

    /// Returns when the commit began that claimed an attempt which has not ended.
    pub fn claimed_at(&self, attempt: &State) -> Option<Instant> {
        self.in_hand.get(&(attempt.seq, attempt.fence)).copied()
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref().map(|(error, _)| error)
    }

    /// Whether no attempt of a stored item is running here, is being claimed, or is waiting to be written.
    pub fn is_idle(&self) -> bool {
        self.in_hand.is_empty() && !self.scheduler.is_claiming()
    }

    /// Lets the scheduler act. Call it after each input, and at the scheduler's `next_wake`.
    pub fn dispatch(&mut self, now: Now) {
        self.scheduler.dispatch(now);
        for handout in self.scheduler.handouts.drain(..) {
            match handout {
                Handout::Start(item, leave) => self.events.push(Event::Start(item, leave)),
                Handout::PutBack(item) => {
                    self.write_by = None;
                    self.pending.push_back(Pending::unawaited(Write::unclaim(item.state)));
                }
            }
        }
    }

    /// Returns when there will next be a job, if nothing else happens first.
    pub fn next_job_at(&self, now: Now) -> Option<Instant> {
        let has_reading = self.must_read_counts || !self.unconfirmed.is_empty() || !self.damaged_claims.is_empty();
        match &self.failure {
            Some((_, retry_at)) => Some(*retry_at),
            None if has_reading || self.scheduler.may_have_claims() => Some(now.instant),
            None if self.pending.is_empty() => self.contention.retry_at,
            None => self.contention.retry_at.into_iter().chain([self.write_by.unwrap_or(now.instant)]).min(),
        }
    }

    pub fn next_job(&mut self, now: Now) -> Option<Job> {
        if self.failure.as_ref().is_some_and(|(_, retry_at)| now.instant < *retry_at) {
            return None;
        } else if !self.unconfirmed.is_empty() {
            return Some(Job::ReadRunning);
        } else if std::mem::take(&mut self.must_read_counts) {
            return Some(Job::ReadCounts);
        } else if !self.damaged_claims.is_empty() {
            return Some(Job::GetPastDamage(std::mem::take(&mut self.damaged_claims)));
        }
        if self.contention.retry_at.is_some_and(|at| at <= now.instant) {
            self.contention.rejoin(&mut self.pending);
            self.write_by = None;
        }
        // The end of an attempt may make the next item of its key due, which belongs to the same run.
        if self.pending.iter().all(|pending| pending.write.end.is_none()) {
            self.scheduler.end_runs(now);
        }
        self.halved = self.halved.filter(|_| !self.pending.is_empty());
        let claims = if self.halved.is_none() { self.scheduler.take_claims(now) } else { Vec::new() };
        if claims.is_empty() && self.halved.is_none() && self.failure.is_none() && self.write_by > Some(now.instant) {
            return None;
        }
        self.write_by = None;
        let is_claiming_alone = !claims.is_empty() && std::mem::take(&mut self.must_claim_alone);
        let gathered = if is_claiming_alone { Vec::new() } else { self.gather(now) };
        if gathered.is_empty() && claims.is_empty() {
            return self.failure.is_some().then_some(Job::Probe);
        }
        let (writes, waiters) = gathered.into_iter().map(|it| (it.write, (it.start, it.waiter))).unzip();
        self.in_flight = Some(InFlight { began: now, waiters });
        Some(Job::Commit(Batch { writes, claims, claimant: Claimant { run: self.run, claimed_at: now.millis } }))
    }

    pub fn job_done(&mut self, result: JobResult, now: Now) {
        let handled = match result {
            JobResult::Commit(batch, result) => self.commit_ended(batch, result, now),
            JobResult::Counts(counts) => counts.map(|counts| self.reset(&counts, now)),
            JobResult::Running(running) => running.map(|running| self.put_back_unconfirmed(running, now)),
            JobResult::Probe(probed) => probed.map(|()| self.recovered()),
            JobResult::Damage(claims, found) => found.map(|found| match found {
                Some(effects) => self.note(effects, now),
                None => {
                    claims.iter().for_each(|claim| self.scheduler.pause(&claim.lane, now.instant + DAMAGE_PAUSE, now))
                }
            }),
        };
        if let Err(error) = handled {
            self.fail(error, now);
        }
    }

    fn is_full(&self, queue: &Name) -> bool {
        let depth = || self.depths.get(queue).copied().unwrap_or(0);
        self.scheduler.rules().queue(queue).max_depth.is_some_and(|most| depth() >= most as i64)
    }

    /// Takes the next batch, and decides for each new item whether it has room and whether it starts at once.
    fn gather(&mut self, now: Now) -> Vec<Pending<T>> {
        let (mut batch, mut bytes) = (Vec::with_capacity(self.pending.len().min(MAX_WRITES)), 0);
        while batch.len() < self.halved.unwrap_or(MAX_WRITES) && bytes < MAX_BYTES {
            let Some(mut pending) = self.pending.pop_front() else { break };
            if self.contention.retry_at.is_some() && pending.write.needs_locks() {
                self.contention.stand_aside(pending);
                continue;
            }
            bytes += pending.write.size();
            if let Some(item) = &pending.write.item {
                pending.write.admission = self.admit(item, pending.start, now);
            }
            batch.push(pending);
        }
        // The depths were raised only so that one batch cannot overfill a queue. The commit's effects say what is so.
        for write in batch.iter().map(|pending| &pending.write).filter(|write| write.admission != Admission::Refuse) {
            write.item.iter().for_each(|item| *self.depths.entry_ref(&item.state.lane.queue).or_default() -= 1);
        }
        batch
    }

    fn admit(&mut self, item: &StoredItem, start: Start, now: Now) -> Admission {
        let state = &item.state;
        if state.phase.is_pending() && self.is_full(&state.lane.queue) {
            return Admission::Refuse;
        }
        *self.depths.entry_ref(&state.lane.queue).or_default() += 1;
        // A long item waits to be claimed, and is then read only when there is memory for it.
        let could_start = self.halved.is_none() && state.at <= now.millis && !item.is_long();
        match start {
            Start::Here => Admission::Start,
            Start::IfFree if could_start && self.scheduler.claim_new_item(&state.lane, now) => Admission::Start,
            Start::IfFree | Start::Never => Admission::Wait,
        }
    }

    fn commit_ended(&mut self, batch: Batch, result: Result<Committed>, now: Now) -> Result<()> {
        let InFlight { began, waiters } = self.in_flight.take().expect("a commit ends only after it has begun");
        let writes =
            batch.writes.into_iter().zip(waiters).map(|(write, (start, waiter))| Pending { write, start, waiter });
        let committed = match result {
            Ok(committed) => committed,
            Err(error) => return self.not_committed(writes.collect(), batch.claims, batch.claimant, error, now),
        };
        self.recovered();
        self.halved = None;
        self.contention.note_commit();
        self.scheduler.note_commit_time(now.instant - began.instant);
        for (claim, ClaimResult { items, next_due }) in batch.claims.iter().zip(committed.claimed) {
            self.in_hand.extend(items.iter().map(|item| ((item.state.seq, item.state.fence), began.instant)));
            self.scheduler.claim_ended(claim, items, next_due, now);
        }
        writes.zip(committed.placed).for_each(|(pending, placed)| self.written(pending, placed, began.instant, now));
        self.note(committed.effects, now);
        Ok(())
    }

    fn written(&mut self, pending: Pending<T>, placed: Result<Placed>, began: Instant, now: Now) {
        let was_claimed_for_an_agent = pending.is_claimed_for_an_agent();
        let Write { end, item, .. } = *pending.write;
        if let Some(end) = end {
            self.in_hand.remove(&(end.before.seq, end.before.fence));
            let is_watched = self.watched.remove(&end.before.seq);
            let ended =
                end.after.filter(|after| is_watched && !after.phase.is_pending() && placed != Ok(Placed::Stale));
            self.events.extend(ended.map(Box::new).map(Event::EndedHere));
        }
        let running = match &placed {
            Ok(Placed::Stored(state)) if state.phase == Phase::Running => Some(&**state),
            _ => None,
        };
        self.in_hand.extend(running.map(|state| ((state.seq, state.fence), began)));
        if let Some(item) = item.filter(|_| was_claimed_for_an_agent) {
            let lane = item.state.lane.clone();
            // It has not left memory, so there is no checksum to test.
            let claimed = running.map(|state| StoredItem { state: state.clone(), checksum: None, ..item });
            self.scheduler.new_item_ended(&lane, claimed, now);
        }
        self.events.extend(pending.waiter.map(|waiter| Event::Answer(waiter, placed)));
    }

    /// Fails if the whole store is at fault, and not one write, item or lock.
    fn not_committed(
        &mut self,
        mut batch: Vec<Pending<T>>,
        claims: Vec<Claim>,
        claimant: Claimant,
        error: Error,
        now: Now,
    ) -> Result<()> {
        claims.iter().for_each(|claim| self.scheduler.claim_ended(claim, Vec::new(), Some(claim.from), now));
        for item in batch.iter().filter(|pending| pending.is_claimed_for_an_agent()).flat_map(|it| &it.write.item) {
            self.scheduler.new_item_ended(&item.state.lane, None, now);
        }
        let (one_is_bad, writes) = (error.is_about_one_row(), batch.len());
        if one_is_bad && writes == 1 && claims.is_empty() {
            self.halved = None;
            batch = batch.pop().and_then(|culprit| self.refuse(culprit, &error, now)).into_iter().collect();
        } else if one_is_bad && writes > 0 {
            self.halved = Some(writes.div_ceil(2));
        }
        batch.into_iter().rev().for_each(|pending| self.pending.push_front(pending));
        self.write_by = None;
        match error {
            Error::Contended if self.contention.note_failure(now.instant).is_ok() => {}
            Error::Damaged(_) if writes == 0 => self.damaged_claims = claims,
            // With writes in the commit too, it is not yet known that the claims are at fault.
            Error::Damaged(_) => self.must_claim_alone = !claims.is_empty(),
            _ if one_is_bad && writes > 0 => {}
            Error::Unconfirmed(_) | Error::Unsynced => {
                self.unconfirmed.push(claimant.claimed_at);
                return Err(error);
            }
            _ => return Err(error),
        }
        Ok(())
    }

    /// An attempt whose end the store will not take would stay running for ever. Returns a plainer end to write instead.
    fn refuse(&mut self, culprit: Pending<T>, error: &Error, now: Now) -> Option<Pending<T>> {
        self.events.extend(culprit.waiter.map(|waiter| Event::Answer(waiter, Err(error.clone()))));
        let (end, problem) = (culprit.write.end?, format!("the store refused the attempt's outcome: {error}"));
        if end.after.is_some_and(|after| after.error.as_ref() == Some(&problem)) {
            self.in_hand.remove(&(end.before.seq, end.before.fence));
            return None;
        }
        let broken = end.before.broken(now.millis, &problem, cause_of(&problem));
        Some(Pending::unawaited(Write::end(end.before, Some(broken))))
    }

    fn put_back_unconfirmed(&mut self, running: Vec<State>, now: Now) {
        for state in running {
            if state.claimant.is_some_and(|claimant| self.unconfirmed.contains(&claimant.claimed_at))
                && self.in_hand.try_insert((state.seq, state.fence), now.instant).is_ok()
            {
                self.write(Box::new(Write::unclaim(state)), Start::Never, None);
            }
        }
        self.unconfirmed.clear();
    }

    /// Takes the store's word for how deep each queue is, and learns of any work that it did not know of.
    fn reset(&mut self, counts: &Counts, now: Now) {
        self.depths.clear();
        for (lane, count) in counts {
            *self.depths.entry_ref(&lane.queue).or_default() += count.depth() as i64;
            count.earliest_due.into_iter().for_each(|at| self.scheduler.note_due(lane, at, now));
        }
    }

    /// Every caller hears at once. Only the ends of attempts are kept, to be written when the store is back.
    fn fail(&mut self, error: Error, now: Now) {
        self.contention.rejoin(&mut self.pending);
        self.pending.retain_mut(|pending| {
            self.events.extend(pending.waiter.take().map(|waiter| Event::Answer(waiter, Err(error.clone()))));
            pending.write.end.is_some()
        });
        if self.failure.is_none() {
            tracing::error!("the store cannot be written, so requests that need it get 503: {error}");
        }
        (self.failure, self.must_read_counts) = (Some((error, now.instant + RETRY_PAUSE)), true);
    }

    fn recovered(&mut self) {
        if self.failure.take().is_some() {
            tracing::info!("the store can be written again");
        }
    }
}

impl<T> Pending<T> {
    fn unawaited(write: Write) -> Self {
        Self { write: Box::new(write), start: Start::Never, waiter: None }
    }

    fn is_claimed_for_an_agent(&self) -> bool {
        self.start == Start::IfFree && self.write.admission == Admission::Start
    }
}
