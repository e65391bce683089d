//! The threads that serve callers and run attempts.
//!
//! Each has a scheduler of its own, and keeps the tasks and sockets that it is given. Schedulers that steal each
//! other's tasks move a request's memory between cores, which costs about as much as a second core brings.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle, Runtime};

/// One writer does all the storing, and more threads than this only contend to feed it.
pub const MOST: usize = 8;

thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });

/// Which of them this is, below [`MOST`].
pub fn current() -> usize {
    NUMBER.get()
}

/// Call this just before writing to a socket. It lets the thread's other ready tasks get as far as their own writes.
///
/// A write runs much kernel code, and may hand the core to another process. Each time, that pushes our code out of the
/// processor's caches. Writes that come together do so once, which saves about a fifth of a request's time under load.
/// A task that is alone goes on at once.
pub async fn group_writes() {
    tokio::task::yield_now().await;
}

/// The writer is woken for nearly every request. As a batch thread it takes an idle core at once, but it does not interrupt
/// a busy one. So when the cores are full, its commits are fewer and larger.
fn start_writer_thread() {
    crate::offload::allow_blocking();
    #[expect(unsafe_code, reason = "neither nix nor rustix has this call")]
    // SAFETY: the parameter is valid for the whole call. If the call is refused, the thread stays as it is.
    unsafe {
        nix::libc::sched_setscheduler(0, nix::libc::SCHED_BATCH, &std::mem::zeroed());
    }
}

pub struct Threads {
    serving: Vec<Runtime>,
    /// It waits for the disk, so it serves no callers.
    writer: Runtime,
}

impl Threads {
    /// Starts one serving thread for each core, and the writer's thread.
    pub fn start() -> std::io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST));
        // Unlike the current-thread scheduler, this one is woken from another thread with no system call if it is busy.
        let start = |number| {
            Builder::new_multi_thread()
                .worker_threads(1)
                .on_thread_start(move || NUMBER.set(number))
                .enable_all()
                .build()
        };
        let mut writer = Builder::new_multi_thread();
        writer.worker_threads(1).thread_name("writer").on_thread_start(start_writer_thread).enable_all();
        Ok(Self { serving: (0..cores).map(start).collect::<Result<_, _>>()?, writer: writer.build()? })
    }

    /// What it spawns runs on the first thread, which has the daemon's own duties.
    pub fn run<T>(&self, daemon: impl Future<Output = T>) -> T {
        self.serving[0].block_on(daemon)
    }

    pub fn balancer(&self) -> Balancer {
        Balancer(self.serving.iter().map(|thread| (thread.handle().clone(), Arc::default())).collect())
    }

    pub fn handles(&self) -> Vec<Handle> {
        self.serving.iter().map(|thread| thread.handle().clone()).collect()
    }

    pub fn writer(&self) -> &Handle {
        self.writer.handle()
    }

    /// For work that may be long, and must not hold up the daemon's own duties.
    pub fn last(&self) -> &Handle {
        self.serving[self.serving.len() - 1].handle()
    }

    pub fn stop(self, patience: Duration) {
        let deadline = Instant::now() + patience;
        for thread in self.serving.into_iter().chain([self.writer]) {
            thread.shutdown_timeout(deadline.saturating_duration_since(Instant::now()));
        }
    }
}

/// Shares out one kind of task. Each holds a reference to its thread's count.
pub struct Balancer(Vec<(Handle, Arc<()>)>);

impl Balancer {
    /// The first task goes to the last thread, for tasks that keep one busy and had better not share the first.
    pub fn reversed(mut self) -> Self {
        self.0.reverse();
        self
    }

    /// Runs a task on the thread that has fewest. It is made there too, so its sockets and memory are that thread's.
    pub fn spawn<F>(&self, task: impl FnOnce() -> F + Send + 'static) -> tokio::task::JoinHandle<()>
    where
        F: Future<Output = ()> + Send,
    {
        let (thread, tasks) =
            self.0.iter().min_by_key(|(_, tasks)| Arc::strong_count(tasks)).expect("there is at least one thread");
        let counted = tasks.clone();
        thread.spawn(async move {
            let _counted = counted;
            Box::pin(task()).await;
        })
    }
}

#[test]
fn tasks_are_shared_out_evenly_and_the_first_free_thread_is_used_again() {
    let threads = Threads::start().unwrap();
    let balancer = threads.balancer();
    let (told, heard) = std::sync::mpsc::channel();
    let spawn = || {
        let told = told.clone();
        let task = balancer.spawn(async move || {
            told.send(current()).unwrap();
            std::future::pending().await
        });
        (heard.recv().unwrap(), task)
    };
    let (numbers, tasks): (Vec<_>, Vec<_>) = (0..2 * balancer.0.len()).map(|_| spawn()).unzip();
    let (first, second) = numbers.split_at(balancer.0.len());
    assert!(first == second && first.is_sorted_by(|a, b| a < b), "{numbers:?}");
    let last = tasks.into_iter().next_back().unwrap();
    last.abort();
    threads.run(last).unwrap_err();
    assert_eq!(Some(&spawn().0), numbers.last());
}
