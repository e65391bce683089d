//! Simulated time, the events that are to come, and all that the nodes share.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use raincheckd::model::Millis;
use raincheckd::queue::scheduler::Now;
use raincheckd::queue::writer::{Job, JobResult};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::checks::Ledger;
use super::node::Node;
use crate::model_store::ModelStore;

pub const LEASE: Duration = Duration::from_secs(3);
/// Requests come and faults happen for this long.
const STORM: Duration = Duration::from_secs(15);
/// All work must have ended by then.
const DEADLINE: Duration = Duration::from_secs(300);

pub enum Event {
    Requests,
    Fault,
    Restart(usize),
    /// A job reaches the store, even if its node has frozen or died since sending it.
    AtStore {
        node: usize,
        run: i64,
        job: Job,
    },
    AtNode {
        node: usize,
        run: i64,
        event: NodeEvent,
    },
}

pub enum NodeEvent {
    Request,
    JobDone(JobResult),
    /// The gate has given an attempt its turn.
    Call(u64),
    Reply(u64),
    Heartbeat,
    Wake,
}

#[derive(Debug, PartialEq)]
pub struct Totals {
    pub faults: u64,
    pub events: u64,
    pub ended_at: Duration,
}

pub struct World {
    pub seed: u64,
    pub random: StdRng,
    pub time: Duration,
    origin: Instant,
    /// How far the store's clock is from the truth.
    pub clock_offset: Millis,
    events: BTreeMap<(Duration, u64), Event>,
    next_event: u64,
    pub store: ModelStore,
    /// With one node it is like SQLite: there are no leases, and nothing makes up for a lost wake-up.
    pub is_shared: bool,
    /// When each run's lease ends, by the store's clock.
    pub leases: BTreeMap<i64, Millis>,
    pub store_is_down_until: Duration,
    pub backend_is_down_until: Duration,
    /// The longest that a trip to the store, or a call, usually takes. Each seed has its own.
    pub store_ms: u64,
    pub backend_ms: u64,
    pub is_paused: bool,
    pub nodes: Vec<Option<Node>>,
    pub ledger: Ledger,
    pub faults: u64,
}

impl World {
    pub fn run(seed: u64) -> Totals {
        let mut random = StdRng::seed_from_u64(seed);
        let nodes = random.random_range(1..=3);
        let mut world = Self {
            seed,
            store_ms: [1, 5, 30][random.random_range(0..3)],
            backend_ms: [1, 10, 300][random.random_range(0..3)],
            random,
            time: Duration::ZERO,
            origin: Instant::now(),
            clock_offset: 1_800_000_000_000,
            events: BTreeMap::new(),
            next_event: 0,
            store: ModelStore::default(),
            is_shared: nodes > 1,
            leases: BTreeMap::new(),
            store_is_down_until: Duration::ZERO,
            backend_is_down_until: Duration::ZERO,
            is_paused: false,
            nodes: (0..nodes).map(|_| None).collect(),
            ledger: Ledger::default(),
            faults: 0,
        };
        (0..nodes).for_each(|node| world.after(0..1, Event::Restart(node)));
        [Event::Requests, Event::Fault].into_iter().for_each(|event| world.after(1..100, event));
        let mut events = 0;
        while (world.is_stormy() || world.has_work()) && world.time < DEADLINE {
            let Some(((time, _), event)) = world.events.pop_first() else { break };
            world.time = time;
            world.handle(event);
            events += 1;
            world.require(events < 500_000, "something is spinning");
        }
        world.check_end();
        Totals { faults: world.faults, events, ended_at: world.time }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Requests if self.is_stormy() => {
                // Most come alone. A burst makes a backlog, and a lane that is fast enough to claim ahead.
                let (node, count) =
                    (self.random.random_range(0..self.nodes.len()), if self.chance(0.04) { 40 } else { 1 });
                if let Some(run) = self.nodes[node].as_ref().map(|node| node.run) {
                    (0..count).for_each(|_| self.after(0..20, Event::AtNode { node, run, event: NodeEvent::Request }));
                }
                self.after(0..700, Event::Requests);
            }
            Event::Requests => {}
            Event::Fault => self.inject_fault(),
            Event::Restart(node) => self.nodes[node] = Some(Node::start(node, self)),
            Event::AtStore { node, run, job } => {
                if let Some(until) = self.stall(node, &job) {
                    return self.at(until, Event::AtStore { node, run, job });
                }
                let stalled_until = self.stall(node, &job);
                let event = NodeEvent::JobDone(self.run_job(job, run));
                self.check_store();
                self.race_with_job(node);
                let arrives_at = stalled_until.unwrap_or_else(|| self.time + self.span(0..self.store_ms));
                self.at(arrives_at, Event::AtNode { node, run, event });
            }
            Event::AtNode { node, run, event } => match self.nodes[node].as_ref().filter(|node| node.run == run) {
                Some(frozen) if frozen.frozen_until > self.time => {
                    self.at(frozen.frozen_until, Event::AtNode { node, run, event })
                }
                Some(_) => self.with_node(node, |node, world| node.handle(event, world)),
                None => {}
            },
        }
    }

    /// Gives a node an input if it is up, and lets it act on that.
    pub fn with_node(&mut self, number: usize, input: impl FnOnce(&mut Node, &mut Self)) {
        let Some(mut node) = self.nodes[number].take() else { return };
        node.check_lease(self);
        input(&mut node, self);
        if node.frozen_until <= self.time {
            node.act(self);
        }
        self.nodes[number] = Some(node);
    }

    pub fn is_stormy(&self) -> bool {
        self.time < STORM
    }

    fn has_work(&self) -> bool {
        self.store.states().any(|state| state.phase != raincheckd::store::Phase::Broken && !state.phase.is_finished())
            || self.nodes.iter().any(|node| node.as_ref().is_none_or(|node| !node.is_idle()))
    }

    pub fn now(&self) -> Now {
        Now { instant: self.origin + self.time, millis: self.time.as_millis() as Millis + self.clock_offset }
    }

    pub fn time_of(&self, instant: Instant) -> Duration {
        instant - self.origin
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    pub fn span(&mut self, milliseconds: Range<u64>) -> Duration {
        Duration::from_micros(self.random.random_range(milliseconds.start * 1000..milliseconds.end * 1000))
    }

    pub fn after(&mut self, milliseconds: Range<u64>, event: Event) {
        let time = self.time + self.span(milliseconds);
        self.at(time, event);
    }

    pub fn at(&mut self, time: Duration, event: Event) {
        self.next_event += 1;
        self.events.insert((time.max(self.time), self.next_event), event);
    }

    #[track_caller]
    pub fn require(&self, holds: bool, otherwise: impl std::fmt::Display) {
        assert!(holds, "RAINCHECK_SEED={}, at {:?}: {otherwise}", self.seed, self.time);
    }
}
