//! Message listeners: a task for each service that reads an AMQP 1.0 address.
//!
//! A message is settled only once its work is done or stored, and its reply is with the broker or stored. What each
//! failure leads to:
//! - The message is bad, or its work fails for good: it becomes a broken item, and is settled.
//! - The store is down, or the queue is full: the message waits unsettled, and the credit runs out.
//! - The connection is lost, or the daemon dies: the broker gives out again what was unsettled, and a message with an
//!   ID finds its item. Nothing is taken on a new connection until all that began on the old one has ended.

mod consumer;
mod credit;
mod delivery;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use consumer::Consumer;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use raincheck_common::text::visible;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::activity::{Engine, Listening};
use crate::agent::{DispatchRules, Settings, Switch};
use crate::config::Broker;
use crate::limits::threads::Balancer;
use crate::model::Name;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Starts a listener for each message service that a configuration brings. It returns only if one has panicked.
pub async fn listen(rules: Arc<DispatchRules>, balancer: Balancer) {
    let (engine, mut changes) = (&rules.engine, rules.settings.subscribe());
    let (mut started, mut listeners) = (HashSet::new(), FuturesUnordered::new());
    loop {
        for (name, service) in &engine.runtime.load().config.services {
            if service.amqp.is_some() && started.insert(name.clone()) {
                let listener = Listener { engine: engine.clone(), name: name.clone(), changes: changes.clone() };
                let run = engine.tasks.track_future(listener.run());
                listeners.push(AbortOnDropHandle::new(balancer.spawn(|| run)));
            }
        }
        tokio::select! {
            _ = changes.changed() => {}
            Some(Err(_)) = listeners.next() => return,
        }
    }
}

/// What a listener reads. A reload that leaves it the same leaves the connection alone.
#[derive(PartialEq)]
struct Source {
    broker: Arc<Broker>,
    address: String,
}

struct Listener {
    engine: Arc<Engine>,
    name: Name,
    /// Also marked as changed by a reload and a drain.
    changes: watch::Receiver<Arc<Settings>>,
}

impl Listener {
    async fn run(mut self) {
        let engine = self.engine.clone();
        while !engine.leaving.is_cancelled() {
            match self.source() {
                Some(source) => self.read(&source).await,
                None => _ = engine.leaving.run_until_cancelled(self.changes.changed()).await,
            }
            engine.listeners.lock().remove(&self.name);
        }
    }

    /// Connects, and connects again, for as long as `source` is the one to read.
    async fn read(&mut self, source: &Source) {
        let mut pause = FIRST_PAUSE;
        loop {
            let began = Instant::now();
            match self.while_wanted(source, Consumer::attach(source)).await {
                Some(Ok(consumer)) => consumer.run(self, source).await,
                Some(Err(cause)) => self.report(Listening::Down(cause)),
                None => return,
            }
            pause = if began.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
            let spread = pause.mul_f64(rand::random_range(0.5..1.0));
            if self.while_wanted(source, tokio::time::sleep(spread)).await.is_none() {
                return;
            }
        }
    }

    /// `None` while it is stopped, the node is draining, or its service has gone.
    fn source(&self) -> Option<Source> {
        let (engine, runtime) = (&self.engine, self.engine.runtime.load());
        let is_stopped = self.changes.borrow().is_stopped(Switch::Listener, &self.name, &engine.queue.node);
        let listener = runtime.config.services.get(&self.name)?.amqp.as_ref()?;
        let broker = runtime.config.brokers.get(&listener.broker)?.clone();
        (!is_stopped && !engine.is_draining()).then(|| Source { broker, address: listener.address.clone() })
    }

    async fn while_wanted<T>(&mut self, source: &Source, work: impl Future<Output = T>) -> Option<T> {
        let unwanted =
            async { while self.source().as_ref() == Some(source) && self.changes.changed().await.is_ok() {} };
        tokio::select! {
            biased;
            () = unwanted => None,
            done = work => Some(done),
        }
    }

    fn report(&self, state: Listening) {
        if self.engine.listeners.lock().insert(self.name.clone(), state.clone()).as_ref() != Some(&state) {
            match state {
                Listening::Connected => tracing::info!("listener {} is connected", self.name),
                Listening::Down(cause) => tracing::warn!("listener {}: {}", self.name, visible(&cause)),
            }
        }
    }
}
