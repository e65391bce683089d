//! Bodies in memory, counted against a budget until the last reference to each is dropped.
//!
//! A body is charged as it arrives, not for the length that it announces, so a promise to send holds no room.
//! Half-read bodies could then fill the budget and all wait for each other. So one holder at a time may overdraw, for as
//! many bodies as it needs, and that one always finishes. It is also how a body longer than the whole budget gets in.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::error::Elapsed;
use tokio::time::timeout;

/// A body up to this long is not counted: it is no more than its connection's own buffers.
pub const SMALL: usize = 8 << 10;
/// A body announced as no longer than this gets its room in one piece.
const FIRST_PIECE: usize = 64 << 10;

pub static REQUESTS: Budget = Budget::new();
/// Apart from requests, which hold their room while they wait for a reply.
pub static REPLIES: Budget = Budget::new();

tokio::task_local!(static HOLDER: Cell<Option<u64>>);

/// All the bodies that `work` reads have one holder. Any other body is a holder by itself. A task will not do as the
/// holder, because a listener's one task has hundreds of attempts.
pub fn as_one_holder<F: Future>(work: F) -> impl Future<Output = F::Output> {
    HOLDER.scope(Cell::new(None), work)
}

fn holder() -> Option<u64> {
    HOLDER.try_with(|holder| holder.update(|known| known.or_else(|| Some(rand::random())))).ok()?;
    HOLDER.with(Cell::get)
}

type Permit = SemaphorePermit<'static>;

pub struct Budget {
    /// In KiB.
    room: Semaphore,
    size: AtomicUsize,
    held: AtomicUsize,
    overdraft: Semaphore,
    overdrawn_by: Mutex<(Option<u64>, Weak<Permit>)>,
}

impl Budget {
    const fn new() -> Self {
        Self {
            room: Semaphore::const_new(0),
            size: AtomicUsize::new(0),
            held: AtomicUsize::new(0),
            overdraft: Semaphore::const_new(1),
            overdrawn_by: Mutex::new((None, Weak::new())),
        }
    }

    pub(super) fn resize(&self, bytes: usize) {
        self.room.add_permits((bytes >> 10).saturating_sub(self.size.swap(bytes, Relaxed) >> 10));
    }

    pub fn size(&self) -> usize {
        self.size.load(Relaxed)
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// For a body of `announced` bytes, or 0 if that is not known.
    pub fn buffer(&'static self, announced: usize) -> Buffer {
        let bytes = Vec::with_capacity(if announced <= SMALL { announced } else { 0 });
        Buffer { budget: self, announced, bytes, charged: 0, room: None, overdraft: None }
    }

    fn own_overdraft(&self) -> Option<Arc<Permit>> {
        let (owner, permit) = &*self.overdrawn_by.lock();
        (owner.is_some() && *owner == holder()).then(|| permit.upgrade()).flatten()
    }
}

pub struct Buffer {
    budget: &'static Budget,
    announced: usize,
    bytes: Vec<u8>,
    charged: usize,
    room: Option<Permit>,
    overdraft: Option<Arc<Permit>>,
}

impl Buffer {
    pub fn filled(&self) -> usize {
        self.bytes.len()
    }

    /// Fails, having added nothing, if no room comes free within `patience`.
    pub async fn push(&mut self, data: &[u8], patience: Duration) -> Result<(), Elapsed> {
        let needed = self.bytes.len() + data.len();
        if needed > self.bytes.capacity() && needed.max(self.announced) > SMALL {
            // Few steps, because each leaves a copy behind for the allocator to give back.
            let towards_announced = needed.saturating_mul(8).max(FIRST_PIECE).min(self.announced);
            let capacity = if needed <= self.announced { towards_announced } else { needed.next_power_of_two() };
            // Boxed, or every request would carry the room that waiting needs.
            Box::pin(timeout(patience, self.charge(capacity - self.charged))).await?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    async fn charge(&mut self, bytes: usize) {
        let budget = self.budget;
        self.overdraft = self.overdraft.take().or_else(|| budget.own_overdraft());
        if self.overdraft.is_none() {
            tokio::select! {
                biased;
                Ok(more) = budget.room.acquire_many(bytes.div_ceil(1 << 10).try_into().unwrap_or(u32::MAX)) => {
                    match &mut self.room {
                        Some(room) => room.merge(more),
                        None => self.room = Some(more),
                    }
                }
                Ok(permit) = budget.overdraft.acquire() => {
                    let permit = self.overdraft.insert(Arc::new(permit));
                    *budget.overdrawn_by.lock() = (holder(), Arc::downgrade(permit));
                }
            }
        }
        self.charged += bytes;
        budget.held.fetch_add(bytes, Relaxed);
    }

    pub fn finish(mut self) -> Bytes {
        if self.charged == 0 { std::mem::take(&mut self.bytes).into() } else { Bytes::from_owner(self) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.charged > 0 {
            self.budget.held.fetch_sub(self.charged, Relaxed);
        }
    }
}

#[tokio::test]
async fn holders_in_one_task_that_each_need_more_than_the_budget_all_finish_within_it() {
    static BUDGET: Budget = Budget::new();
    const BODY: usize = 300_000;
    BUDGET.resize(400 << 10);
    let read = async |announced| {
        let mut buffer = BUDGET.buffer(announced);
        for _ in 0..BODY / 10_000 {
            buffer.push(&[7; 10_000], Duration::from_secs(60)).await.unwrap();
            assert!(BUDGET.held() <= BUDGET.size() + 2 * BODY.next_power_of_two());
            tokio::task::yield_now().await;
        }
        buffer.finish()
    };
    futures::future::join_all((0..50).map(|_| as_one_holder(async { assert_eq!(read(BODY).await, read(0).await) })))
        .await;
    assert_eq!((BUDGET.held(), BUDGET.room.available_permits()), (0, 400));
}
