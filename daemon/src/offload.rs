//! Keeping slow work off the threads that serve callers.
//!
//! Parsing a long body or running a loop over it can take a second, and a serving thread has hundreds of other callers.
//! So the thread hands its other tasks to a new thread first, and then does the slow work itself. Only the task that
//! asked for the work waits for it.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::runtime::{Handle, RuntimeFlavor};

/// Reading a body of up to this many bytes takes about a millisecond at worst, so it is done in place.
pub const CHEAP_BYTES: usize = 32 << 10;
/// Each piece of costly work holds a thread while it waits. Past this many, [`room`] holds new work back.
const MOST_WAITING: usize = 64;

/// How many more pieces of costly work may run at once. There is one for each core.
static FREE: LazyLock<Mutex<usize>> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).into());
static FREED: Condvar = Condvar::new();
static WAITING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
    static IS_COSTLY: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread as one that serves no callers, so that [`blocking`] has nothing to hand over.
pub fn allow_blocking() {
    MAY_BLOCK.set(true);
}

/// Runs work that waits for a disk.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    let can_hand_over = || Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
    if !MAY_BLOCK.get() && can_hand_over() { tokio::task::block_in_place(work) } else { work() }
}

/// Runs work that needs the processor. If it `is_costly`, it runs away from other tasks, when a core is free for it.
pub fn compute<T>(is_costly: bool, work: impl FnOnce() -> T) -> T {
    if !is_costly || IS_COSTLY.get() {
        return work();
    }
    blocking(|| {
        let _core = Core::take();
        work()
    })
}

/// Waits while much costly work is waiting already. Call it before beginning something that may be costly.
pub async fn room() {
    while WAITING.load(Relaxed) >= MOST_WAITING {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

struct Core;

impl Core {
    fn take() -> Self {
        let mut free = FREE.lock();
        WAITING.fetch_add(1, Relaxed);
        FREED.wait_while(&mut free, |free| *free == 0);
        WAITING.fetch_sub(1, Relaxed);
        *free -= 1;
        IS_COSTLY.set(true);
        Self
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        IS_COSTLY.set(false);
        *FREE.lock() += 1;
        FREED.notify_one();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn other_tasks_of_the_thread_run_during_costly_work() {
    let (send, receive) = std::sync::mpsc::channel();
    let costly = tokio::spawn(async move {
        tokio::spawn(async move { send.send(7) });
        compute(true, || compute(true, || receive.recv()))
    });
    assert_eq!(costly.await.unwrap(), Ok(7));
}
