//! The store's time, read without asking the store, and what is done when it steps.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::database::Database;
use super::incidents::REMEMBERED;
use super::sql::Pool;
use super::{Changes, Result, Store, Transaction};
use crate::model::{Millis, millis};

/// A change of more than this is a step. A smaller one is drift, or the noise of reading the clock.
pub const STEP: Millis = 2000;

/// The monotonic clock plus an offset to the store's: the database server's for PostgreSQL, the host's for SQLite. So a
/// node whose own clock is wrong runs nothing early.
pub struct Clock {
    origin: Instant,
    offset: AtomicI64,
    history: Mutex<History>,
    /// The size of the latest step, which is negative for a step back.
    pub steps: watch::Sender<Millis>,
}

#[derive(Default)]
struct History {
    synced_at: Millis,
    stepped_at: Option<Instant>,
    /// How far recent steps have put the clock forward.
    lead: Millis,
}

impl Clock {
    pub(super) fn new(now: Millis) -> Self {
        Self { origin: Instant::now(), offset: now.into(), history: Mutex::default(), steps: watch::Sender::new(0) }
    }

    pub fn now(&self) -> Millis {
        self.at(Instant::now())
    }

    pub fn at(&self, instant: Instant) -> Millis {
        millis(instant - self.origin) + self.offset.load(Ordering::Relaxed)
    }

    /// The time without any recent step forward, which may yet be taken back. It is for what cannot be undone.
    pub fn cautious_now(&self) -> Millis {
        let lead = self.history.lock().lead;
        self.now() - if self.has_stepped_within(REMEMBERED) { lead } else { 0 }
    }

    pub fn has_stepped_within(&self, span: Duration) -> bool {
        self.history.lock().stepped_at.is_some_and(|at| at.elapsed() < span)
    }

    /// Follows a step at once. Drift back is followed by running a tenth slow.
    ///
    /// `truth` was read at some time since `asked`. Taking a late answer for a step would set the clock back, and the
    /// next prompt one would then cut waits short.
    fn sync(&self, truth: Millis, asked: Instant) {
        let (mut history, elapsed) = (self.history.lock(), millis(self.origin.elapsed()));
        let since = elapsed - std::mem::replace(&mut history.synced_at, elapsed);
        let (offset, least) = (self.offset.load(Ordering::Relaxed), truth - elapsed);
        let change = offset.clamp(least, least + millis(asked.elapsed()) + 1) - offset;
        if change.abs() <= STEP {
            return self.offset.store(offset + change.max(-since / 10), Ordering::Relaxed);
        }
        self.offset.store(offset + change, Ordering::Relaxed);
        let is_recent = history.stepped_at.replace(Instant::now()).is_some_and(|at| at.elapsed() < REMEMBERED);
        history.lead = (change + if is_recent { history.lead } else { 0 }).max(0);
        self.steps.send_replace(change);
    }
}

impl Database {
    pub(super) async fn now(&self) -> Result<Millis> {
        Ok(self.read(Pool::Housekeepers, "read_clock", &[]).await?.pop().unwrap_or_default())
    }
}

impl Store {
    pub async fn sync_clock(&self) -> Result<()> {
        let (asked, truth) = (Instant::now(), self.database.now().await?);
        // Before the step is followed, or the items would be due at once. A store that is full must not stop the clock.
        if truth > self.clock.now() + STEP {
            _ = self.undo_corrections(truth).await;
        }
        self.clock.sync(truth, asked);
        Ok(())
    }

    /// Finds the due times and leases that were set at a time which is still to come, as all are that were set before a
    /// step back, and starts their waits from now. It is safe to repeat. Returns how many items it moved.
    pub async fn correct_times(&self) -> Result<u64> {
        /// So many rows are looked through at a time.
        const WINDOW: i64 = 20_000;
        if self.is_shared() {
            self.database.execute::<()>("correct_leases", &[STEP.into()]).await?;
        }
        let (mut after, mut moved) = (i64::MIN, 0);
        loop {
            let args = [after.into(), WINDOW.into(), (self.database.now().await? + STEP).into()];
            let found = self.database.read::<(Option<i64>, i64)>(Pool::Readers, "find_stranded", &args).await?.pop();
            let Some((Some(last), stranded)) = found else { return Ok(moved) };
            if stranded > 0 {
                let (mut tx, _turn) = self.turns.take(self.begin()).await?;
                let now = tx.run::<Millis>("read_clock", &[]).await?.pop();
                let args = [after.into(), last.into(), now.into(), STEP.into()];
                tx.run::<()>("remember_corrections", &args).await?;
                moved += tx.run::<()>("correct_due_times", &args).await?.len() as u64;
                tx.commit(&Changes::default()).await?;
            }
            after = last;
        }
    }

    /// The step back may itself have been the mistake, as when a machine starts before it knows the time. So an item gets
    /// its due time back once the clock has returned to when that was set.
    pub async fn undo_corrections(&self, now: Millis) -> Result<()> {
        let args = [(now + STEP).into()];
        if self.database.read::<()>(Pool::Housekeepers, "find_correction_to_undo", &args).await?.is_empty() {
            return Ok(());
        }
        let mut tx = self.begin().await?;
        tx.run::<()>("undo_corrections", &args).await?;
        tx.run::<()>("forget_corrections", &args).await?;
        tx.commit(&Changes::default()).await.map(drop)
    }
}

#[test]
fn a_step_is_followed_but_one_forward_is_not_trusted_at_once() {
    const HOUR: Millis = 3_600_000;
    let clock = Clock::new(10 * HOUR);
    for (truth, cautious) in [(9, 9), (12, 9), (13, 9), (9, 9)] {
        clock.sync(truth * HOUR + HOUR / 2, Instant::now());
        assert_eq!([clock.now() / HOUR, clock.cautious_now() / HOUR], [truth, cautious]);
    }
}

#[test]
fn a_late_answer_is_not_a_step() {
    let origin = Instant::now().checked_sub(Duration::from_secs(1)).unwrap();
    let clock = Clock { origin, ..Clock::new(5000) };
    clock.sync(5000, origin);
    assert_eq!(clock.offset.into_inner(), 5000);
}
