//! One pool of requestors.
//!
//! Nobody takes a requestor while someone else is waiting, so service is in the order of arrival. A [`Requestor`] takes
//! the lock as it drops, and so is never dropped under it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raincheck_common::overview::{self, PoolKind};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::badge::Badge;
use super::worker::{Launch, Worker};
use crate::model::Name;

pub struct Pool {
    package: Name,
    node: String,
    kind: PoolKind,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    max_active: usize,
    max_idle: usize,
    launch: Option<Arc<Launch>>,
    /// Every requestor that exists, by number.
    all: BTreeMap<u64, Arc<Badge>>,
    /// The last was used last, so it is the warmest.
    idle: Vec<(Arc<Badge>, Option<Box<Worker>>)>,
    /// Requestors numbered up to this are not used again.
    retired_through: u64,
    /// By ticket.
    waiting: BTreeMap<u64, (Instant, oneshot::Sender<Requestor>)>,
    tickets: u64,
    exhausted_since: Option<Instant>,
    longest_wait: Duration,
    created: u64,
    served: u64,
    timeouts: u64,
}

impl State {
    fn active(&self) -> usize {
        self.all.len() - self.idle.len()
    }

    /// Ends the coldest.
    fn keep_idle(&mut self, most: usize) {
        for (badge, _) in self.idle.drain(..self.idle.len().saturating_sub(most)) {
            self.all.remove(&badge.number);
        }
    }

    fn retire_all(&mut self) {
        self.retired_through = self.all.last_key_value().map_or(0, |(number, _)| *number);
        self.keep_idle(0);
    }

    fn stop_waiting(&mut self, ticket: u64) -> Option<oneshot::Sender<Requestor>> {
        let (since, waiter) = self.waiting.remove(&ticket)?;
        self.longest_wait = self.longest_wait.max(since.elapsed());
        self.exhausted_since = self.exhausted_since.filter(|_| !self.waiting.is_empty());
        Some(waiter)
    }
}

/// A requestor in use. It goes back to its pool when dropped.
pub struct Requestor {
    pool: Arc<Pool>,
    pub(super) badge: Arc<Badge>,
    /// Started by the first step that needs it.
    pub(super) worker: Option<Box<Worker>>,
    pub(super) launch: Option<Arc<Launch>>,
}

impl Requestor {
    fn new(pool: Arc<Pool>, badge: Arc<Badge>, worker: Option<Box<Worker>>, launch: Option<Arc<Launch>>) -> Self {
        let mut doing = badge.doing.lock();
        (doing.is_active, doing.since, doing.served) = (true, Instant::now(), doing.served + 1);
        drop(doing);
        Self { pool, badge, worker, launch }
    }
}

impl Drop for Requestor {
    fn drop(&mut self) {
        self.pool.give_back(&self.badge, self.worker.take());
    }
}

/// A place in the line, given up when its holder stops waiting for any reason.
struct Ticket<'a>(&'a Pool, u64);

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.state.lock().stop_waiting(self.1);
    }
}

impl Pool {
    pub fn new(package: &Name, node: &str, kind: PoolKind) -> Self {
        Self { package: package.clone(), node: node.to_owned(), kind, state: Mutex::default() }
    }

    pub fn configure(self: &Arc<Self>, max_active: usize, max_idle: usize, launch: Option<Arc<Launch>>) {
        let mut state = self.state.lock();
        if state.launch.as_ref().map(|old| &old.program) != launch.as_ref().map(|new| &new.program) {
            state.retire_all();
        }
        (state.max_active, state.max_idle, state.launch) = (max_active, max_idle, launch);
        self.share_out(state);
    }

    pub async fn take(self: &Arc<Self>, patience: Option<Duration>) -> Option<Requestor> {
        let (_ticket, turn) = {
            let mut state = self.state.lock();
            if state.waiting.is_empty() && state.active() < state.max_active {
                return Some(self.hand_out(&mut state));
            }
            let ((waiter, turn), now, ticket) = (oneshot::channel(), Instant::now(), state.tickets);
            state.tickets += 1;
            state.exhausted_since.get_or_insert(now);
            state.waiting.insert(ticket, (now, waiter));
            (Ticket(self, ticket), turn)
        };
        let Some(patience) = patience else { return turn.await.ok() };
        let served = tokio::time::timeout(patience, turn).await;
        served.inspect_err(|_| self.state.lock().timeouts += 1).ok()?.ok()
    }

    pub fn give_back(self: &Arc<Self>, badge: &Arc<Badge>, worker: Option<Box<Worker>>) {
        let mut state = self.state.lock();
        if badge.number <= state.retired_through || badge.stop.is_cancelled() {
            state.all.remove(&badge.number);
        } else {
            badge.rest();
            state.idle.push((badge.clone(), worker));
        }
        self.share_out(state);
    }

    /// Serves those who wait, as far as there is room, and only then cuts the idle down to their limit.
    fn share_out(self: &Arc<Self>, mut state: parking_lot::MutexGuard<'_, State>) {
        while state.active() < state.max_active
            && let Some(ticket) = state.waiting.keys().next().copied()
            && let Some(waiter) = state.stop_waiting(ticket)
        {
            let requestor = self.hand_out(&mut state);
            parking_lot::MutexGuard::unlocked(&mut state, || drop(waiter.send(requestor)));
        }
        let room = state.max_idle.min(state.max_active.saturating_sub(state.active()));
        state.keep_idle(room);
    }

    fn hand_out(self: &Arc<Self>, state: &mut State) -> Requestor {
        let (badge, worker) = state.idle.pop().unwrap_or_else(|| {
            let badge = Arc::new(Badge::new());
            state.created += 1;
            state.all.insert(badge.number, badge.clone());
            (badge, None)
        });
        state.served += 1;
        Requestor::new(self.clone(), badge, worker, state.launch.clone())
    }

    pub fn clear(&self) {
        self.state.lock().retire_all();
    }

    pub fn stop(&self, id: &str) -> bool {
        let mut state = self.state.lock();
        let Some(badge) = state.all.values().find(|badge| self.id(badge) == id).cloned() else { return false };
        badge.stop.cancel();
        if let Some(at) = state.idle.iter().position(|(idle, _)| idle.number == badge.number) {
            state.idle.remove(at);
            state.all.remove(&badge.number);
        }
        true
    }

    fn id(&self, badge: &Badge) -> String {
        format!("{}-{}", self.node, badge.number)
    }

    pub fn overview(&self) -> overview::Pool {
        let state = self.state.lock();
        let still_waiting = state.waiting.values().next().map(|(since, _)| since.elapsed()).unwrap_or_default();
        overview::Pool {
            package: self.package.to_string(),
            node: self.node.clone(),
            kind: self.kind,
            active: state.active() as u64,
            idle: state.idle.len() as u64,
            waiting: state.waiting.len() as u64,
            created: state.created,
            timeouts: state.timeouts,
            longest_wait_ms: state.longest_wait.max(still_waiting).as_millis() as u64,
            max_active: (state.max_active != usize::MAX).then_some(state.max_active as u64),
            served: state.served,
            exhausted_seconds: state.exhausted_since.map_or(0.0, |since| since.elapsed().as_secs_f64()),
            ..overview::Pool::default()
        }
    }

    pub fn requestors(&self) -> Vec<overview::Requestor> {
        let badges: Vec<_> = self.state.lock().all.values().cloned().collect();
        let row = |badge: &Arc<Badge>| overview::Requestor {
            id: self.id(badge),
            package: self.package.to_string(),
            node: self.node.clone(),
            kind: self.kind,
            ..badge.overview()
        };
        badges.iter().map(row).collect()
    }
}
