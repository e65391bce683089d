//! Keeping slow work off the threads that serve callers.
//!
//! Parsing a long body or running a loop over it can take a second, and a serving thread has hundreds of other callers.
//! So the thread hands its other tasks to a new thread first, and then does the slow work itself. Only the task that
//! asked for the work waits for it.

use std::cell::Cell;
use std::sync::LazyLock;

use parking_lot::{Condvar, Mutex};
use tokio::runtime::{Handle, RuntimeFlavor};

/// Reading a body of up to this many bytes takes about a millisecond at worst, so it is done in place.
pub const CHEAP_BYTES: usize = 32 << 10;

/// How many more pieces of costly work may run at once. There is one for each core.
static FREE: LazyLock<Mutex<usize>> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).into());
static FREED: Condvar = Condvar::new();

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
    // A free core is taken before the other tasks can run, so that `room` does not offer it to them as well.
    let core = Core::take_if_free();
    blocking(|| {
        let _core = core.unwrap_or_else(Core::take);
        work()
    })
}

/// Waits in line until a core is free. Call it just before beginning something that may be costly.
///
/// Work that waits in [`compute`] holds a thread, and can no longer be turned away. Here only the first in line holds one.
pub async fn room() {
    static LINE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _first_in_line = LINE.lock().await;
    if *FREE.lock() == 0 {
        compute(true, || ());
    }
}

struct Core;

impl Core {
    fn take_if_free() -> Option<Self> {
        let mut free = FREE.lock();
        (*free > 0).then(|| Self::one_of(&mut free))
    }

    fn take() -> Self {
        let mut free = FREE.lock();
        FREED.wait_while(&mut free, |free| *free == 0);
        Self::one_of(&mut free)
    }

    fn one_of(free: &mut usize) -> Self {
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
