//! The one task that commits what has gathered.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashSet;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::contention::Contention;
use super::dispatch::Dispatcher;
use super::{Queue, Rules};
use crate::model::{Lane, Millis, Name, duration};
use crate::store::{
    Batch, Claim, Claimed, Committed, Effects, Error, Item, Phase, Placed, Result, Running, State, Write,
};

/// Past these, one more item in a batch saves next to nothing and delays the rest.
const MAX_WRITES: usize = 1024;
const MAX_BYTES: usize = 4 << 20;
/// A longer item waits to be claimed, which reads it only when there is memory for it.
const MAX_STARTED_BYTES: usize = 64 << 10;
/// How long the end of an attempt may wait to share a commit, if nothing is waiting for it.
const OUTCOME_PATIENCE: Duration = Duration::from_millis(2);
/// How long a lane is left alone after damage that cannot be put down to any item.
const DAMAGE_PAUSE: Millis = 1000;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Whether a new item's first attempt begins in the commit that stores it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Never,
    /// By an agent, if its queue has a slot.
    IfFree,
    /// By whoever is storing it, who must then end it.
    Here,
}

pub struct Pending {
    pub write: Write,
    pub start: Start,
    pub reply: Option<oneshot::Sender<Result<Placed>>>,
}

/// The writes of one commit. They stay in their boxes, being long and often moved.
type Gathered = Vec<Box<Pending>>;

impl Pending {
    /// A write that nobody waits for.
    pub fn unawaited(write: Write) -> Box<Self> {
        Box::new(Self { write, start: Start::Never, reply: None })
    }

    /// Gives whether anyone heard.
    fn answer(&mut self, result: Result<Placed>) -> bool {
        self.reply.take().is_some_and(|reply| reply.send(result).is_ok())
    }

    /// The lane whose slot it has taken.
    fn slot(&self) -> Option<&Lane> {
        self.write
            .item
            .as_ref()
            .filter(|_| self.write.start && self.start == Start::IfFree)
            .map(|item| &item.state.lane)
    }
}

pub enum Command {
    Write(Box<Pending>),
    Finish {
        lane: Lane,
        rest: Option<Millis>,
        pending: Box<Pending>,
    },
    Rules(Rules, oneshot::Sender<()>),
    Run {
        queues: Vec<Name>,
        max_items: Option<u64>,
    },
    Changed(Effects),
    Look,
    ClockStepped,
    /// Asks which of these attempts this node knows nothing of.
    FindStrays(Vec<Running>, oneshot::Sender<Vec<Running>>),
}

pub struct Writer {
    queue: Arc<Queue>,
    claimed: mpsc::UnboundedSender<Claimed>,
    dispatcher: Dispatcher,
    pending: VecDeque<Box<Pending>>,
    /// Set if all that is pending can wait until then.
    write_by: Option<Instant>,
    /// The attempts that are running here, or whose end is yet to be written: each item's sequence number and fence.
    in_hand: HashSet<(i64, i64)>,
    /// Set while hunting for a write that fails: the most that the next batch may hold.
    halved: Option<usize>,
    must_look: bool,
    /// The next claims have a commit to themselves, to learn whether they are what meets damage.
    must_claim_alone: bool,
    /// The times of commits whose outcome is unknown. The store may have attempts that began then, and never ran.
    unconfirmed: Vec<Millis>,
    contention: Contention<Box<Pending>>,
    failing: bool,
}

impl Writer {
    pub fn new(queue: Arc<Queue>, claimed: mpsc::UnboundedSender<Claimed>) -> Self {
        let (dispatcher, pending, in_hand) = Default::default();
        Self {
            queue,
            claimed,
            dispatcher,
            pending,
            in_hand,
            write_by: None,
            halved: None,
            must_look: true,
            must_claim_alone: false,
            unconfirmed: Vec::new(),
            contention: Contention::new(),
            failing: false,
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Command>) {
        loop {
            while let Ok(command) = inbox.try_recv() {
                self.obey(command);
            }
            let now = self.queue.now();
            match self.turn(now).await {
                Ok(true) => {}
                Ok(false) => {
                    let to_start = self.dispatcher.next_wake(now).map_or(Duration::MAX, |at| duration(at - now));
                    let deadlines = self.write_by.into_iter().chain(self.contention.retry_at);
                    let wait = deadlines.map(|at| at - Instant::now()).fold(to_start, Duration::min);
                    match tokio::time::timeout(wait, inbox.recv()).await {
                        Ok(Some(command)) => self.obey(command),
                        Ok(None) => return,
                        Err(_) => {}
                    }
                }
                Err(error) => {
                    self.fail_callers(&error);
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Write(pending) => {
                self.write_by = None;
                self.pending.push_back(pending);
            }
            Command::Finish { lane, rest, pending } => {
                self.dispatcher.release(&lane, 1);
                rest.into_iter().for_each(|until| self.dispatcher.rest(&lane, until));
                if self.is_wanted_now(&pending.write) {
                    self.write_by = None;
                } else if self.pending.is_empty() {
                    self.write_by = Some(Instant::now() + OUTCOME_PATIENCE);
                }
                self.pending.push_back(pending);
            }
            Command::Rules(rules, applied) => {
                self.dispatcher.set_rules(rules);
                applied.send(()).unwrap_or_default();
            }
            Command::Run { queues, max_items } => self.dispatcher.open_run(queues, max_items),
            Command::Changed(effects) => self.take_note(&effects),
            Command::Look => self.must_look = true,
            Command::ClockStepped => {
                self.dispatcher.forget_times();
                self.must_look = true;
            }
            Command::FindStrays(mut running, reply) => {
                let is_known = |it: &Running| {
                    self.in_hand.contains(&(it.seq, it.fence)) || self.unconfirmed.contains(&it.started_at)
                };
                running.retain(|attempt| !is_known(attempt));
                drop(reply.send(running));
            }
        }
    }

    /// Whether this end of an attempt has a caller waiting for it, frees a key or some room, or queues calls.
    fn is_wanted_now(&self, write: &Write) -> bool {
        let is_awaited = |ended: &State| {
            ended.order.is_some()
                || self.dispatcher.is_full(&ended.lane.queue)
                || self.queue.watchers.is_watched(ended.seq)
        };
        !write.calls.is_empty() || write.finish.as_ref().is_none_or(|finish| is_awaited(&finish.before))
    }

    /// Gives whether there was anything to do.
    async fn turn(&mut self, now: Millis) -> Result<bool> {
        self.catch_up().await?;
        if self.contention.retry_at.is_some_and(|at| Instant::now() >= at) {
            self.contention.rejoin(&mut self.pending);
            self.write_by = None;
        }
        // The end of an attempt may make the next of its key due, which belongs to the same run.
        if self.pending.iter().all(|pending| pending.write.finish.is_none()) {
            self.dispatcher.end_runs(now);
        }
        let may_start = self.halved.is_none() && self.queue.lease.is_held();
        let claims = if may_start { self.dispatcher.plan(now) } else { Vec::new() };
        if claims.is_empty() && self.write_by.is_some_and(|at| Instant::now() < at) {
            return Ok(false);
        }
        self.write_by = None;
        let is_claiming_alone = !claims.is_empty() && std::mem::take(&mut self.must_claim_alone);
        let batch = if is_claiming_alone { Vec::new() } else { self.gather(now, may_start) };
        if batch.is_empty() && claims.is_empty() {
            if self.failing {
                self.queue.store.probe().await?;
                self.recovered();
            }
            return Ok(self.halved.take().is_some());
        }
        let writes: Vec<_> = batch.iter().map(|pending| &pending.write).collect();
        match self.queue.store.commit(Batch { writes: &writes, claims: &claims, now }).await {
            Ok(committed) => self.committed(batch, &claims, committed),
            Err(error) => self.not_committed(batch, &claims, now, error).await?,
        }
        self.queue.in_hand.send_replace(self.in_hand.len());
        Ok(true)
    }

    async fn catch_up(&mut self) -> Result<()> {
        let store = &self.queue.store;
        if !self.unconfirmed.is_empty() {
            for Running { seq, fence, started_at } in store.running_here().await? {
                if self.unconfirmed.contains(&started_at)
                    && !self.in_hand.contains(&(seq, fence))
                    && let Some(stray) = store.peek(seq).await?.filter(|stray| stray.item.state.fence == fence)
                {
                    self.in_hand.insert((seq, fence));
                    self.pending.push_back(Pending::unawaited(Queue::unclaimed(stray.item.state)));
                }
            }
            self.unconfirmed.clear();
        }
        if self.must_look {
            self.dispatcher.reset(&store.counts().await?);
            self.must_look = false;
        }
        Ok(())
    }

    /// Takes the next batch, and decides for each new item whether it has room and whether it starts at once.
    fn gather(&mut self, now: Millis, may_start: bool) -> Gathered {
        let (mut batch, mut bytes) = (Vec::with_capacity(self.pending.len().min(MAX_WRITES)), 0);
        while batch.len() < self.halved.unwrap_or(MAX_WRITES) && bytes < MAX_BYTES {
            let Some(mut pending) = self.pending.pop_front() else { break };
            if self.contention.retry_at.is_some() && pending.write.needs_locks() {
                self.contention.stand_aside(pending);
                continue;
            }
            let Pending { write, start, .. } = &mut *pending;
            bytes += write.size();
            if let Some(item @ Item { state, .. }) = &write.item {
                write.full = state.phase.is_pending() && self.dispatcher.is_full(&state.lane.queue);
                self.dispatcher.add_depth(&state.lane.queue, (!write.full).into());
                let ready = may_start && !write.full && state.at <= now && item.size() <= MAX_STARTED_BYTES;
                write.start = match start {
                    Start::Never => false,
                    Start::IfFree => ready && self.dispatcher.try_start(&state.lane, now),
                    Start::Here => true,
                };
            }
            batch.push(pending);
        }
        // The depths were raised only so that one batch cannot overfill a queue; the commit's effects say what is so.
        for write in batch.iter().map(|pending| &pending.write).filter(|write| !write.full) {
            write.item.iter().for_each(|item| self.dispatcher.add_depth(&item.state.lane.queue, -1));
        }
        batch
    }

    fn committed(&mut self, batch: Gathered, claims: &[Claim], committed: Committed) {
        self.recovered();
        self.halved = None;
        self.contention.note_commit();
        self.queue.watchers.tell(batch.iter().filter_map(|pending| pending.write.finish.as_ref()?.after.as_ref()));
        self.take_note(&committed.effects);
        for (claim, (claimed, next_due)) in claims.iter().zip(committed.claimed) {
            self.dispatcher.give_back(&claim.lane, claim.count - claimed.len());
            self.dispatcher.set_due(&claim.lane, next_due);
            claimed.into_iter().for_each(|claimed| self.hand_out(claimed));
        }
        for (mut pending, placed) in batch.into_iter().zip(committed.placed) {
            pending.write.finish.iter().for_each(|finish| self.let_go(&finish.before));
            let started = match &placed {
                Placed::Stored(state) if state.phase == Phase::Running => Some(State::clone(state)),
                _ => None,
            };
            if let (Some(lane), None) = (pending.slot(), &started) {
                self.dispatcher.give_back(lane, 1);
            }
            let is_new_work = placed == Placed::Nothing && pending.write.finish.is_none();
            let heard = pending.answer(committed.refusal.clone().filter(|_| is_new_work).map_or(Ok(placed), Err));
            match (started, pending.write.item) {
                (Some(state), Some(item)) if pending.start == Start::IfFree => {
                    self.hand_out(Claimed { item: Item { state, ..item }, left_behind: None, is_altered: false });
                }
                (Some(state), _) => {
                    self.in_hand.insert((state.seq, state.fence));
                    self.pending.extend((!heard).then(|| Pending::unawaited(Queue::unclaimed(state))));
                }
                (None, _) => {}
            }
        }
    }

    /// Fails if the whole store is at fault, and not one write, item or lock.
    async fn not_committed(&mut self, mut batch: Gathered, claims: &[Claim], now: Millis, error: Error) -> Result<()> {
        claims.iter().for_each(|claim| self.dispatcher.give_back(&claim.lane, claim.count));
        batch.iter().filter_map(|pending| pending.slot()).for_each(|lane| self.dispatcher.give_back(lane, 1));
        let (one_is_bad, writes) = (error.is_about_one_row(), batch.len());
        if one_is_bad && writes == 1 && claims.is_empty() {
            self.halved = None;
            batch = batch.pop().and_then(|culprit| self.refused(culprit, &error)).into_iter().collect();
        } else if one_is_bad && writes > 0 {
            self.halved = Some(writes.div_ceil(2));
        }
        batch.into_iter().rev().for_each(|pending| self.pending.push_front(pending));
        match error {
            Error::Contended if !self.contention.has_lasted_too_long() => {
                self.contention.note_failure();
                Ok(())
            }
            Error::Damaged(_) => {
                // With writes in the commit too, it is not yet known that the claims are at fault.
                self.must_claim_alone = writes > 0 && !claims.is_empty();
                self.get_past_damage(if writes == 0 { claims } else { &[] }, now).await
            }
            _ if one_is_bad && writes > 0 => Ok(()),
            Error::Unconfirmed(_) | Error::Unsynced => {
                self.unconfirmed.push(now);
                Err(error)
            }
            _ => Err(error),
        }
    }

    /// For claims that have failed on a damaged store.
    async fn get_past_damage(&mut self, claims: &[Claim], now: Millis) -> Result<()> {
        let store = self.queue.store.clone();
        let (mut due, mut has_found_cause) = (Vec::new(), false);
        for claim in claims {
            match store.next_due(claim, now).await {
                Ok(seqs) => due.extend(seqs),
                Err(_) => {
                    self.dispatcher.rest(&claim.lane, now + DAMAGE_PAUSE);
                    has_found_cause = true;
                }
            }
        }
        for seq in &due {
            if let Some(effects) = store.set_aside_if_unreadable(*seq).await? {
                self.take_note(&effects);
                has_found_cause = true;
            }
        }
        if !has_found_cause {
            // A row that can be read cannot always be written: to make room, SQLite moves rows to the pages beside it.
            store.pass_over(&due).await?;
            claims.iter().for_each(|claim| self.dispatcher.rest(&claim.lane, now + DAMAGE_PAUSE));
        }
        Ok(())
    }

    /// An attempt whose end the store will not take would stay running for ever. Gives a plainer end to write instead.
    fn refused(&mut self, mut culprit: Box<Pending>, error: &Error) -> Option<Box<Pending>> {
        culprit.answer(Err(error.clone()));
        let finish = culprit.write.finish?;
        let problem = format!("the store refused the attempt's outcome: {error}");
        if *error == Error::Fenced || finish.after.as_ref().is_some_and(|after| after.error.as_ref() == Some(&problem))
        {
            self.let_go(&finish.before);
            return None;
        }
        Some(Pending::unawaited(self.queue.broken(finish.before, &problem)))
    }

    /// Every caller hears at once. Only the ends of attempts are kept, to be written when the store is back.
    fn fail_callers(&mut self, error: &Error) {
        if !std::mem::replace(&mut self.failing, true) {
            tracing::error!("the store cannot be written, so requests that need it get 503: {error}");
        }
        *self.queue.trouble.lock() = Some(error.to_string());
        self.must_look = true;
        self.contention.rejoin(&mut self.pending);
        self.pending.retain_mut(|pending| {
            pending.answer(Err(error.clone()));
            pending.write.finish.is_some()
        });
    }

    fn recovered(&mut self) {
        if std::mem::take(&mut self.failing) {
            tracing::info!("the store can be written again");
            *self.queue.trouble.lock() = None;
        }
    }

    fn take_note(&mut self, effects: &Effects) {
        self.dispatcher.note(effects);
        self.queue.watchers.wake(&effects.ended);
        if effects.lanes.values().any(|lane| lane.due.is_some()) {
            self.queue.news.notify_one();
        }
    }

    fn let_go(&mut self, attempt: &State) {
        self.in_hand.remove(&(attempt.seq, attempt.fence));
    }

    fn hand_out(&mut self, claimed: Claimed) {
        self.in_hand.insert((claimed.item.state.seq, claimed.item.state.fence));
        drop(self.claimed.send(claimed));
    }
}
