//! What a requestor does while it is in use.

use super::badge::Badge;
use super::pool::Requestor;
use super::protocol;
use super::worker::Worker;
use crate::expr::Scope;
use crate::model::{Clipboard, Failure, ItemId, Name, Reply, Target};

/// What an answer may hold beside its body: headers and the clipboard.
const ANSWER_ALLOWANCE: usize = 1 << 20;

impl Requestor {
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
