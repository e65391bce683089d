//! Waiting on conditions, and doing things at once.

use std::fmt::Debug;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

/// How long anything may take before a test fails. Only a failing test waits it out, so it is sized for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(40);

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The runtime under the rig's servers and clients.
pub fn runtime() -> &'static Runtime {
    // Each call that a backend holds takes a blocking thread.
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_multi_thread().max_blocking_threads(4096).enable_all().build().unwrap());
    &RUNTIME
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    runtime().block_on(future)
}

/// What a check may return: a `bool`, or an `Option` of what was waited for.
pub trait Found {
    type Value;
    fn found(self) -> Option<Self::Value>;
}

impl Found for bool {
    type Value = ();
    fn found(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Found for Option<T> {
    type Value = T;
    fn found(self) -> Self {
        self
    }
}

fn poll<F: Found>(limit: Duration, mut check: impl FnMut() -> F) -> Option<F::Value> {
    let start = Instant::now();
    loop {
        let late = start.elapsed() > limit;
        match check().found() {
            None if !late => thread::sleep((start.elapsed() / 8).clamp(millis(5), millis(250))),
            outcome => return outcome,
        }
    }
}

#[track_caller]
pub fn until<F: Found>(what: &str, check: impl FnMut() -> F) -> F::Value {
    until_within(PATIENCE, what, check)
}

#[track_caller]
pub fn until_within<F: Found>(limit: Duration, what: &str, check: impl FnMut() -> F) -> F::Value {
    let Some(value) = poll(limit, check) else { panic!("gave up after {limit:?} waiting for {what}") };
    value
}

/// Like [`until`], but a failure shows what was there instead.
#[track_caller]
pub fn until_equal<T: PartialEq<U> + Debug, U: Debug>(mut look: impl FnMut() -> T, wanted: U) {
    if poll(PATIENCE, || look() == wanted).is_none() {
        assert_eq!(look(), wanted, "after {PATIENCE:?}");
    }
}

/// Checks that something stays true for a while. A slow machine can make this miss a fault, but never invent one.
#[track_caller]
pub fn stays(span: Duration, what: &str, mut check: impl FnMut() -> bool) {
    assert!(poll(span, || !check()).is_none(), "it did not stay true that {what}");
}

/// The results of `work(0)` to `work(count - 1)`, in that order, run on so many threads.
pub fn in_parallel<T: Send>(count: usize, threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let share = || -> Vec<_> {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        turns.take_while(|&turn| turn < count).map(|turn| (turn, work(turn))).collect()
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(share)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    results.sort_by_key(|(turn, _)| *turn);
    results.into_iter().map(|(_, result)| result).collect()
}
