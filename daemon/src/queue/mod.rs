//! The life of an item: what is stored of it, what each attempt does to it, and when it runs.
//!
//! `scheduler`, `writer` and `transition` hold the logic, and do no I/O. [`Queue`] connects them to the store, the clock
//! and the daemon's tasks.

mod actions;
mod cause;
mod codec;
mod contention;
mod detail;
mod document;
mod item;
mod lease;
mod lookups;
mod mask;
mod portable;
mod salvage;
pub mod scheduler;
mod settle;
pub mod transition;
mod watchers;
pub mod writer;

use std::sync::Arc;
use std::time::Instant;

pub use actions::{Action, Reviser};
pub use cause::{SAYING, cause_of};
pub use codec::require_intact;
pub use detail::{detail, reply_view};
pub use document::Audience;
use futures::TryFutureExt;
pub use item::{CallerKey, Entry, Facts, Item, Keys, MAX_KEY_BYTES, Progress};
pub use lease::{Extension, Lease};
use lookups::Lookups;
pub use mask::{Mask, Sent};
use parking_lot::Mutex;
pub use portable::{export, import};
pub use salvage::{Findings, salvage, verify};
use scheduler::{Leave, Now, Rules};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
pub use watchers::Watcher;
use watchers::Watchers;
pub use writer::Start;
use writer::{Event, Job, JobResult, Writer};

use crate::model::{Millis, Name};
use crate::store::{self, Effects, Placed, State, Store, StoredItem, Write};

type Waiter = oneshot::Sender<store::Result<Placed>>;

/// A claimed item with leave to run. Its attempt must end in [`Queue::finish`].
pub struct Started {
    pub item: Box<StoredItem>,
    pub leave: Leave,
}

pub struct Queue {
    pub store: Arc<Store>,
    pub node: String,
    pub lease: Mutex<Lease>,
    pub lookups: Lookups,
    /// It is raised for other nodes to hear of work that this node could not start at once, or of a changed setting.
    pub news: Notify,
    core: Mutex<Core>,
    /// It is unbounded, because each item in it holds a slot, and those are bounded.
    started: mpsc::UnboundedSender<Started>,
    has_job: Notify,
    has_earlier_timer: Notify,
    has_done_job: Notify,
    watchers: Watchers,
}

struct Core {
    writer: Writer<Waiter>,
    /// What `run_jobs` and `run_timers` are waiting for, so that they are woken only if something comes sooner.
    jobs: Sleep,
    timers: Sleep,
}

#[derive(Clone, Copy)]
enum Sleep {
    Awake,
    Until(Option<Instant>),
}

impl Sleep {
    fn wake_by(&mut self, needed: impl FnOnce() -> Option<Instant>) -> bool {
        let Self::Until(planned) = *self else { return false };
        let is_sooner = needed().is_some_and(|needed| planned.is_none_or(|planned| needed < planned));
        *self = if is_sooner { Self::Awake } else { *self };
        is_sooner
    }
}

async fn sleep(until: Option<Instant>, woken: &Notify) {
    match until {
        Some(until) => _ = tokio::time::timeout_at(until.into(), woken.notified()).await,
        None => woken.notified().await,
    }
}

impl Queue {
    /// [`Self::run_jobs`] and [`Self::run_timers`] must then be run. Each item that starts goes to the receiver.
    pub fn new(store: Arc<Store>, node: String) -> (Arc<Self>, mpsc::UnboundedReceiver<Started>) {
        let (started, receiver) = mpsc::unbounded_channel();
        let queue = Self {
            lease: Mutex::new(Lease::new(store.is_shared().then(Instant::now))),
            lookups: Lookups::start(store.clone()),
            core: Mutex::new(Core { writer: Writer::new(store.run), jobs: Sleep::Awake, timers: Sleep::Awake }),
            store,
            node,
            news: Notify::new(),
            started,
            has_job: Notify::new(),
            has_earlier_timer: Notify::new(),
            has_done_job: Notify::new(),
            watchers: Watchers::default(),
        };
        (Arc::new(queue), receiver)
    }

    /// Does the writer's jobs, for ever. SQLite blocks the thread that this runs on.
    pub async fn run_jobs(self: Arc<Self>) {
        let mut result = None;
        loop {
            if let Some(result) = result.take() {
                self.update(|core, now| core.writer.job_done(result, now));
                self.has_done_job.notify_waiters();
            }
            let next = self.update(|core, now| {
                let next = core.writer.next_job(now).ok_or_else(|| core.writer.next_job_at(now));
                core.jobs = next.as_ref().err().copied().map_or(Sleep::Awake, Sleep::Until);
                next
            });
            let store = &self.store;
            match next {
                Ok(Job::Commit(batch)) => {
                    let committed = store.commit(&batch).await;
                    result = Some(JobResult::Commit(batch, committed));
                }
                Ok(Job::ReadCounts) => result = Some(JobResult::Counts(store.counts().await)),
                Ok(Job::ReadRunning) => result = Some(JobResult::Running(store.running_here().await)),
                Ok(Job::Probe) => result = Some(JobResult::Probe(store.probe().await)),
                Ok(Job::GetPastDamage(claims)) => {
                    let found = store.get_past_damage(&claims, self.now()).await;
                    result = Some(JobResult::Damage(claims, found));
                }
                Err(until) => sleep(until, &self.has_job).await,
            }
        }
    }

    /// Wakes the scheduler when an item falls due or a rate has a turn, for ever.
    pub async fn run_timers(self: Arc<Self>) {
        loop {
            let until = self.update(|core, now| {
                core.writer.dispatch(now);
                core.timers = Sleep::Until(core.writer.scheduler.next_wake());
                core.writer.scheduler.next_wake()
            });
            sleep(until, &self.has_earlier_timer).await;
        }
    }

    /// Gives the writer an input, and passes on all that follows from it.
    fn update<R>(&self, input: impl FnOnce(&mut Core, Now) -> R) -> R {
        let (result, events) = self.apply(input);
        self.publish(events);
        result
    }

    fn apply<R>(&self, input: impl FnOnce(&mut Core, Now) -> R) -> (R, Vec<Event<Waiter>>) {
        let mut core = self.core.lock();
        let instant = Instant::now();
        let now = Now { instant, millis: self.store.clock.at(instant) };
        core.writer.scheduler.set_lease(self.lease.lock().is_held(instant), now);
        let result = input(&mut core, now);
        let Core { writer, jobs, timers } = &mut *core;
        writer.dispatch(now);
        let (has_job, has_timer) =
            (jobs.wake_by(|| writer.next_job_at(now)), timers.wake_by(|| writer.scheduler.next_wake()));
        let events = std::mem::take(&mut writer.events);
        // Waking another thread is slow, so it is not done under the lock.
        drop(core);
        has_job.then(|| self.has_job.notify_one());
        has_timer.then(|| self.has_earlier_timer.notify_one());
        (result, events)
    }

    fn publish(&self, events: Vec<Event<Waiter>>) {
        for event in events {
            match event {
                Event::Answer(waiter, placed) => drop(waiter.send(placed)),
                Event::Start(item, leave) => drop(self.started.send(Started { item, leave })),
                Event::EndedHere(state) => self.watchers.tell(*state),
                Event::Ended(seqs) => self.watchers.wake(&seqs),
                Event::WorkIsDue => self.news.notify_one(),
            }
        }
    }

    pub fn now(&self) -> Millis {
        self.store.clock.now()
    }

    pub fn has_lease(&self) -> bool {
        self.lease.lock().is_held(Instant::now())
    }

    /// See [`Lease::cover`].
    pub fn cover(&self, attempt: &State) -> Option<CancellationToken> {
        let claimed_at = self.store.is_shared().then(|| self.core.lock().writer.claimed_at(attempt)).flatten();
        self.lease.lock().cover(claimed_at, Instant::now())
    }

    /// Resolves once the write is on disk, or has failed. If it ends an attempt, it is kept and written later even then.
    pub fn write(&self, write: Write, start: Start) -> impl Future<Output = store::Result<Placed>> + use<> {
        let (write, (waiter, placed)) = (Box::new(write), oneshot::channel());
        self.update(|core, _| core.writer.write(write, start, Some(waiter)));
        placed.unwrap_or_else(|_| Err(store::Error::Unavailable("the daemon is stopping".into())))
    }

    /// Ends an attempt that the scheduler started. Returns an item that can start in its place, if there is one.
    pub fn finish(&self, leave: Leave, write: Write, waiter: Option<Waiter>) -> Option<Started> {
        let is_watched = write.end.as_ref().is_some_and(|end| self.watchers.is_watched(end.before.seq));
        let write = Box::new(write);
        let ((), mut events) = self.apply(|core, now| core.writer.finish(leave, write, waiter, is_watched, now));
        let next = events.iter().position(|event| matches!(event, Event::Start(..))).map(|at| events.remove(at));
        self.publish(events);
        if let Some(Event::Start(item, leave)) = next { Some(Started { item, leave }) } else { None }
    }

    /// No attempt that starts after this call goes against the new rules.
    pub fn set_rules(&self, rules: Rules) {
        self.update(|core, now| core.writer.scheduler.set_rules(rules, now));
    }

    /// Lets these scheduled queues be drained once, of up to `max_items` between them.
    pub fn open_run(&self, queues: Vec<Name>, max_items: Option<u64>) {
        self.update(|core, now| {
            core.writer.look_again();
            core.writer.scheduler.open_run(queues, max_items, now);
        });
    }

    /// Has the writer read what is due again, because other nodes or the clock may have changed it.
    pub fn look_again(&self) {
        self.update(|core, _| core.writer.look_again());
    }

    /// Tells the writer, and anyone who is waiting, of a change that was made beside the writer.
    pub fn announce(&self, effects: Effects) {
        self.update(|core, now| core.writer.note(effects, now));
    }

    /// Returns the attempts that the store has as running here, though this node knows nothing of them. One may have
    /// ended since it was read.
    pub async fn strays(&self) -> store::Result<Vec<State>> {
        let mut running = self.store.running_here_so_far().await?;
        let writer = &self.core.lock().writer;
        running.retain(|attempt| !writer.knows(attempt));
        Ok(running)
    }

    /// Why new items cannot be stored, if they cannot.
    pub fn trouble(&self) -> Option<String> {
        self.core.lock().writer.failure().map(ToString::to_string).or_else(|| self.store.refusal())
    }

    pub fn is_idle(&self) -> bool {
        self.core.lock().writer.is_idle()
    }

    /// Waits until no attempt of a stored item is running here, or is waiting to be written.
    pub async fn idle(&self) {
        loop {
            let changed = self.has_done_job.notified();
            if self.is_idle() {
                return;
            }
            changed.await;
        }
    }

    /// For an item that is about to be stored, so that its end can be heard of with no look at the store.
    pub fn watch(&self, seq: i64) -> Watcher<'_> {
        self.watchers.watch(seq)
    }

    /// Returns the item without its body, once it has ended or at the deadline.
    pub async fn wait(&self, seq: i64, deadline: tokio::time::Instant) -> store::Result<Option<StoredItem>> {
        let mut watcher = self.watchers.watch(seq);
        loop {
            let stored = self.lookups.peek(seq).await?;
            let is_pending = stored.as_ref().is_some_and(|stored| stored.state.phase.is_pending());
            if !is_pending || tokio::time::Instant::now() >= deadline || self.watchers.are_released() {
                return Ok(stored);
            }
            drop(tokio::time::timeout_at(deadline, watcher.woken()).await);
        }
    }

    /// Wakes those who wait for an item that another node has ended.
    pub async fn check_watched(&self) -> store::Result<()> {
        let mut watched = self.watchers.seqs();
        if !watched.is_empty() {
            let pending: std::collections::HashSet<_> = self.store.still_pending(&watched).await?.into_iter().collect();
            watched.retain(|seq| !pending.contains(seq));
            self.watchers.wake(&watched);
        }
        Ok(())
    }

    /// Ends every wait, now and from now on, so that long polls do not hold up a shutdown.
    pub fn release_watchers(&self) {
        self.watchers.release();
    }
}
