//! The life of an item: what is stored of it, what each attempt does to it, and when it runs.
//!
//! One writer task takes whatever has gathered since its last commit and commits it as one transaction. Idle, that
//! makes no caller wait; under load, one fsync serves hundreds of items.
//!
//! What each failure leads to:
//! - The store cannot write: callers are told so, ends of attempts are held and written later, nothing is claimed.
//! - One write is refused: the batch is halved until that write fails alone.
//! - A commit's reply is lost: ends of attempts are written again, which their fences make safe, and whatever the
//!   store has as running here that this node does not know of is put back.
//! - Another node holds a lock: the writes that need it stand aside, and the others go on.
//! - An item cannot be read: it is set aside, and the others go on.
//! - The lease is not renewed in time: attempts are abandoned, and nothing is claimed until it is.

mod actions;
mod cause;
mod contention;
mod crashes;
mod detail;
mod dispatch;
mod document;
mod lease;
mod lookups;
mod mask;
mod portable;
mod salvage;
mod stored;
mod transition;
mod watchers;
mod work;
mod writer;

use std::sync::Arc;

pub use actions::{Action, Reviser};
pub use cause::{SAYING, cause_of};
pub use detail::{detail, reply_view};
pub use dispatch::{Gate, QueueRule, Rules};
pub use document::{Audience, status_document};
use futures::TryFutureExt;
pub use lease::Lease;
use lookups::Lookups;
pub use mask::{Mask, Sent};
use parking_lot::Mutex;
pub use portable::{export, import};
pub use salvage::{Findings, salvage, verify};
pub use stored::{CallerKey, Entry, Facts, Progress, Unpacked};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::Instant;
pub use watchers::Watcher;
use watchers::Watchers;
pub use work::{Keys, Loss, MAX_KEY_BYTES, Work};
pub use writer::Start;
use writer::{Command, Pending, Writer};

use crate::model::{Lane, Millis, Name};
use crate::store::{self, Claimed, Effects, Placed, Running, Store, Stored, Write};

pub struct Queue {
    pub store: Arc<Store>,
    pub node: String,
    pub lease: Lease,
    pub lookups: Lookups,
    /// Raised for other nodes to hear of: work that this node could not start at once, or a changed setting.
    pub news: Notify,
    started_at: Instant,
    commands: mpsc::UnboundedSender<Command>,
    watchers: Watchers,
    trouble: Mutex<Option<String>>,
    in_hand: watch::Sender<usize>,
}

impl Queue {
    /// Starts the writer. Each item that it claims goes to the receiver, and must come back through [`Self::finish`].
    pub fn start(store: Arc<Store>, node: String) -> (Arc<Self>, mpsc::UnboundedReceiver<Claimed>) {
        // Unbounded, because all that is in it is held by a connection or a slot, which are bounded.
        let (commands, inbox) = mpsc::unbounded_channel();
        let (claims, claimed) = mpsc::unbounded_channel();
        let queue = Arc::new(Self {
            lease: Lease::new(store.is_shared()),
            lookups: Lookups::start(store.clone()),
            store,
            node,
            news: Notify::new(),
            started_at: Instant::now(),
            commands,
            watchers: Watchers::default(),
            trouble: Mutex::default(),
            in_hand: watch::Sender::new(0),
        });
        tokio::spawn(Writer::new(queue.clone(), claims).run(inbox));
        (queue, claimed)
    }

    pub fn now(&self) -> Millis {
        self.store.clock.now()
    }

    /// Resolves once the write is on disk, or has failed. If it ends an attempt, it is held and written later even then.
    pub fn write(&self, write: Write, start: Start) -> impl Future<Output = store::Result<Placed>> + use<> {
        let (reply, placed) = oneshot::channel();
        self.send(Command::Write(Box::new(Pending { write, start, reply: Some(reply) })));
        placed.unwrap_or_else(|_| Err(store::Error::Unavailable("the daemon is stopping".into())))
    }

    /// Ends an attempt that the writer claimed, and frees its slot. `rest` keeps its lane from being claimed until then.
    pub fn finish(&self, lane: Lane, write: Write, rest: Option<Millis>) {
        self.send(Command::Finish { lane, rest, pending: Pending::unawaited(write) });
    }

    /// Returns once they are in force: no claim begun later goes against them.
    pub async fn set_rules(&self, rules: Rules) {
        let (applied, done) = oneshot::channel();
        self.send(Command::Rules(rules, applied));
        // While the store is stalled the writer is too, and then it claims nothing either.
        drop(tokio::time::timeout(std::time::Duration::from_secs(2), done).await);
    }

    /// Lets these scheduled queues be drained, once, of up to `max_items` between them.
    pub fn open_run(&self, queues: Vec<Name>, max_items: Option<u64>) {
        self.send(Command::Run { queues, max_items });
    }

    /// Has the writer read what is due again, since other nodes may have changed it.
    pub fn look_again(&self) {
        self.send(Command::Look);
    }

    pub fn follow_clock(&self) {
        self.lease.follow_clock(self.now());
        self.send(Command::ClockStepped);
    }

    /// The attempts that the store has as running here, though this node is not making them and holds no end for them. One
    /// may have ended since it was read.
    pub async fn strays(&self) -> store::Result<Vec<Running>> {
        let (mut running, (reply, strays)) = (self.store.running_here_so_far().await?, oneshot::channel());
        // Under load, most are about to end.
        running.retain(|attempt| (self.now() - attempt.started_at).abs() > 500);
        self.send(Command::FindStrays(running, reply));
        Ok(strays.await.unwrap_or_default())
    }

    /// Tells the writer, and anyone waiting, of a change that was made beside it.
    pub fn announce(&self, effects: Effects) {
        self.send(Command::Changed(effects));
    }

    /// Why new items cannot be stored, if they cannot.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.lock().clone().or_else(|| self.store.refusal())
    }

    pub fn is_idle(&self) -> bool {
        *self.in_hand.borrow() == 0
    }

    /// Until no attempt of a stored item is running here, or waiting to be written.
    pub async fn idle(&self) {
        drop(self.in_hand.subscribe().wait_for(|count| *count == 0).await);
    }

    /// For an item that is about to be stored, so that its end can be heard of with no look at the store.
    pub fn watch(&self, seq: i64) -> Watcher<'_> {
        self.watchers.watch(seq)
    }

    /// The item once it has ended, or as it is at the deadline, without its body.
    pub async fn wait(&self, seq: i64, deadline: Instant) -> store::Result<Option<Stored>> {
        let mut watcher = self.watchers.watch(seq);
        loop {
            let stored = self.lookups.peek(seq).await?;
            let pending = stored.as_ref().is_some_and(|stored| stored.item.state.phase.is_pending());
            if !pending || Instant::now() >= deadline || self.watchers.are_released() {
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

    fn send(&self, command: Command) {
        // The writer outlives every sender but at exit.
        drop(self.commands.send(command));
    }
}
