//! The store's time, read without asking the store, and what is done when it steps.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::connection::NOW;
use super::incidents::REMEMBERED;
use super::transaction::Transaction;
use super::{Result, Store};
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
        millis(self.origin.elapsed()) + self.offset.load(Ordering::Relaxed)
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

impl Store {
    pub async fn sync_clock(&self) -> Result<()> {
        let (truth, asked) = {
            let mut db = self.housekeepers.connection().await?;
            let asked = Instant::now();
            (db.now().await?, asked)
        };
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
        const WINDOW: usize = 20_000;
        let now = self.readers.either(NOW[0], NOW[1]);
        if self.is_shared() {
            let sql = format!(
                "UPDATE nodes SET expires_at = {now} + expires_at - seen_at, seen_at = {now} WHERE seen_at > {now} + {STEP}"
            );
            self.keep_house(&sql, &[]).await?;
        }
        let is_stranded = |now: &str| format!("phase + 0 < 3 AND at - wait > {now} + {STEP}");
        let look = format!(
            "SELECT max(seq), count(CASE WHEN {} THEN 1 END)
             FROM (SELECT seq, phase, at, wait FROM unfinished WHERE seq > $1 ORDER BY seq LIMIT {WINDOW}) AS part",
            is_stranded(&format!("(SELECT {now})"))
        );
        let stranded = format!("seq > $1 AND seq <= $2 AND {}", is_stranded("$3"));
        let remember = format!(
            "INSERT INTO corrections SELECT seq, at - wait, at, $3 + wait FROM unfinished WHERE {stranded} AND wait > {STEP}
             ON CONFLICT (seq) DO UPDATE SET corrected_at = excluded.corrected_at"
        );
        let correct = format!("UPDATE unfinished SET at = $3 + wait WHERE {stranded}");
        let (mut after, mut moved) = (i64::MIN, 0);
        while let Some(row) = self.readers.fetch(&look, &[after.into()]).await?.pop()
            && let Some(last) = row.get::<Option<i64>>(0)?
        {
            if row.get::<i64>(1)? > 0 {
                let work = async |tx: &mut Transaction| {
                    let args = [after.into(), last.into(), tx.db.now().await?.into()];
                    tx.db.execute(&remember, &args).await?;
                    tx.db.execute(&correct, &args).await
                };
                moved += self.transact_in_bulk(work).await?.0;
            }
            after = last;
        }
        Ok(moved)
    }

    /// The step back may itself have been the mistake, as when a machine starts before it knows the time. So an item gets
    /// its due time back once the clock has returned to when that was set.
    pub async fn undo_corrections(&self, now: Millis) -> Result<()> {
        let (reached, args) = ("FROM corrections WHERE set_at <= $1", [(now + STEP).into()]);
        if self.housekeepers.fetch(&format!("SELECT 1 {reached} LIMIT 1"), &args).await?.is_empty() {
            return Ok(());
        }
        let work = async |tx: &mut Transaction| {
            let sql = format!(
                "UPDATE unfinished SET at = c.original_at FROM (SELECT * {reached}) AS c
                 WHERE unfinished.seq = c.seq AND at = c.corrected_at AND phase + 0 < 3"
            );
            tx.db.execute(&sql, &args).await?;
            tx.db.execute(&format!("DELETE {reached}"), &args).await
        };
        self.transact(work).await.map(drop)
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
