//! One unit of a package's capacity.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use raincheck_common::overview;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::pool::Pool;
use super::protocol;
use super::worker::{Launch, Worker};
use crate::expr::Scope;
use crate::model::{Clipboard, Failure, ItemId, Name, Reply, Target};

/// What an answer may hold beside its body: headers and the clipboard.
const ANSWER_ALLOWANCE: usize = 1 << 20;

/// The part of a requestor that operators can see and stop while someone else holds it.
pub struct Badge {
    /// Unique on this node, and higher for a newer requestor.
    pub number: u64,
    pub stop: CancellationToken,
    doing: Mutex<Doing>,
}

struct Doing {
    is_active: bool,
    since: Instant,
    request: Option<(Target, ItemId)>,
    step: Option<Name>,
    worker_pid: Option<u32>,
    served: u64,
}

impl Badge {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let doing =
            Doing { is_active: false, since: Instant::now(), request: None, step: None, worker_pid: None, served: 0 };
        Self { number: NEXT.fetch_add(1, Ordering::Relaxed), stop: CancellationToken::new(), doing: Mutex::new(doing) }
    }

    pub fn rest(&self) {
        let mut doing = self.doing.lock();
        *doing = Doing { is_active: false, since: Instant::now(), request: None, step: None, ..*doing };
    }

    pub fn overview(&self) -> overview::Requestor {
        let doing = self.doing.lock();
        overview::Requestor {
            state: if doing.is_active { "active" } else { "idle" }.into(),
            seconds: doing.since.elapsed().as_secs_f64(),
            service: doing.request.as_ref().map(|(service, _)| service.name().to_owned()),
            item: doing.request.as_ref().map(|(_, item)| item.to_string()),
            step: doing.step.as_deref().map(str::to_owned),
            worker_pid: doing.worker_pid,
            served: doing.served,
            ..overview::Requestor::default()
        }
    }
}

/// A requestor in use. It goes back to its pool when dropped.
pub struct Requestor {
    pool: Arc<Pool>,
    badge: Arc<Badge>,
    /// Started by the first step that needs it.
    worker: Option<Box<Worker>>,
    launch: Option<Arc<Launch>>,
}

impl Requestor {
    pub(super) fn new(
        pool: Arc<Pool>,
        badge: Arc<Badge>,
        worker: Option<Box<Worker>>,
        launch: Option<Arc<Launch>>,
    ) -> Self {
        let mut doing = badge.doing.lock();
        (doing.is_active, doing.since, doing.served) = (true, Instant::now(), doing.served + 1);
        drop(doing);
        Self { pool, badge, worker, launch }
    }

    pub fn begin(&self, service: &Target, item: ItemId) {
        self.badge.doing.lock().request = Some((service.clone(), item));
    }

    pub fn step(&self, label: &Name) {
        self.badge.doing.lock().step = Some(label.clone());
    }

    /// Resolves when an operator stops this requestor.
    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        self.badge.stop.clone().cancelled_owned()
    }

    /// Runs an activity in the worker, and gives its result and what it wrote to the clipboard. A worker is kept only
    /// if it gave a whole, sound answer; dropping this future kills it.
    pub async fn work(
        &mut self,
        activity: &str,
        scope: &Scope<'_>,
        max_body: usize,
    ) -> Result<(Reply, Option<Clipboard>), Failure> {
        let launch = self.launch.as_deref().ok_or_else(|| Failure::NotSent("the package has no worker".into()))?;
        let mut worker = match self.worker.take().and_then(Worker::if_sound) {
            Some(worker) => worker,
            None => Worker::start(launch)?,
        };
        let shown = ShownPid::new(&self.badge, worker.pid());
        let (question, limit) = (protocol::question(activity, scope), max_body + ANSWER_ALLOWANCE);
        let answer = worker.ask(&question, limit, launch.timeout, |line| protocol::answer(line, max_body)).await?;
        shown.keep();
        self.worker = Some(worker);
        Ok(answer)
    }
}

impl Drop for Requestor {
    fn drop(&mut self) {
        self.pool.give_back(&self.badge, self.worker.take());
    }
}

/// Shows a worker's process ID on the badge, and takes it off again unless the worker is kept.
struct ShownPid<'a>(&'a Badge);

impl<'a> ShownPid<'a> {
    fn new(badge: &'a Badge, pid: Option<u32>) -> Self {
        badge.doing.lock().worker_pid = pid;
        Self(badge)
    }

    fn keep(self) {
        std::mem::forget(self);
    }
}

impl Drop for ShownPid<'_> {
    fn drop(&mut self) {
        self.0.doing.lock().worker_pid = None;
    }
}
