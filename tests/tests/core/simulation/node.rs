//! One start of a node. It stands in for the tasks around the core: callers, agents, the heartbeat and recovery.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raincheckd::config::{Backoff, OnUnknown, Processor, Span};
use raincheckd::flow::{Admission, Gate};
use raincheckd::model::{Ending, Failure, Lane, Minter, Outcome, Request, Target};
use raincheckd::queue::scheduler::{Leave, Opening, QueueRule, Rules, Slots, TargetRule};
use raincheckd::queue::transition::{Loss, Moment, Retries, after_attempt, after_loss};
use raincheckd::queue::writer::{Event as Told, Writer};
use raincheckd::queue::{Extension, Facts, Item, Lease, Start};
use raincheckd::store::{Header, Order, Phase, Placed, State, StoredItem, Write};
use rand::RngExt;
use tokio_util::sync::CancellationToken;

use super::faults::POISON;
use super::world::{Event, LEASE, NodeEvent, World};

/// `careful` has `on_unknown = "break"`. Half of `gated`'s items call a connector that has a rate and a breaker. `paced`
/// is alone in a queue with a rate.
const TARGETS: [&str; 4] = ["plain", "careful", "gated", "paced"];
const INTERVAL: Duration = Duration::from_millis(40);
static LONG: [u8; StoredItem::SHORT + 1] = [0; _];

/// A caller who is waiting for the store.
pub struct Caller {
    item: Item,
    start: Start,
    turn: u64,
}

struct Attempt {
    item: Item,
    /// `None` for a caller's own first try.
    leave: Option<Leave>,
    cover: CancellationToken,
    admission: Option<Admission>,
}

pub struct Node {
    number: usize,
    pub run: i64,
    pub frozen_until: Duration,
    pub writer: Writer<Box<Caller>>,
    lease: Lease,
    minter: Minter,
    gate: Arc<Gate>,
    concurrency: usize,
    attempts: BTreeMap<u64, Attempt>,
    next_attempt: u64,
    has_job: bool,
    wake_at: Option<Duration>,
    /// It recovers no other node's attempts before this.
    quiet_until: Duration,
    /// A leaky bucket of the starts in the queue with a rate.
    paced_until: Duration,
}

fn policy(item: &Item) -> Processor {
    let on_unknown = if item.facts.break_on_unknown { OnUnknown::Break } else { OnUnknown::Retry };
    let backoff = Backoff { first: Span(Duration::from_millis(50)), factor: 2.0, max: Span::seconds(2) };
    Processor { on_unknown, backoff, ..Processor::default() }
}

fn queue_of(target: &str) -> &'static str {
    if target == "paced" { "paced" } else { "shared" }
}

impl Node {
    pub fn start(number: usize, world: &mut World) -> Self {
        let (run, gate) = (world.random.random_range(1..i64::MAX), Gate::new(&"core".into()));
        gate.configure(Some(INTERVAL), toml::from_str("failures = 3\ncooldown = '500ms'").ok());
        let highest = world.store.items.keys().next_back().copied().unwrap_or(0);
        let mut node = Self {
            number,
            run,
            frozen_until: Duration::ZERO,
            writer: Writer::new(run),
            lease: Lease::new(world.is_shared.then(|| world.now().instant)),
            minter: Minter::new(number as i64, highest),
            gate,
            concurrency: 0,
            attempts: BTreeMap::new(),
            next_attempt: 0,
            has_job: false,
            wake_at: None,
            quiet_until: Duration::ZERO,
            paced_until: Duration::ZERO,
        };
        node.set_rules(world);
        world.at(world.time, node.event(NodeEvent::Heartbeat));
        node
    }

    fn event(&self, event: NodeEvent) -> Event {
        Event::AtNode { node: self.number, run: self.run, event }
    }

    pub fn is_idle(&self) -> bool {
        self.writer.is_idle() && !self.has_job
    }

    /// As a reload does, with a new concurrency each time.
    pub fn set_rules(&mut self, world: &mut World) {
        self.concurrency = world.random.random_range(1..10);
        let opening = if world.is_paused { Opening::Closed } else { Opening::Open };
        let shared = QueueRule {
            opening,
            slots: Slots { limit: self.concurrency, keeps_reserve: true },
            ..QueueRule::default()
        };
        let target = |name: &str| TargetRule {
            queues: vec![queue_of(name).into()],
            package: Some("all".into()),
            sometimes_gated_by: (name == "gated").then(|| "core".into()).into_iter().collect(),
            may_claim_ahead: name != "careful",
            ..TargetRule::default()
        };
        let rules = Rules {
            queues: [("paced".into(), QueueRule { interval: Some(INTERVAL), ..shared.clone() })].into(),
            other_queues: shared,
            targets: TARGETS.map(|name| (Target(name.into()), target(name))).into(),
            gates: [("core".into(), self.gate.clone())].into(),
            pools: [("all".into(), Slots { limit: self.concurrency + 1, keeps_reserve: false })].into(),
        };
        self.writer.scheduler.set_rules(rules, world.now());
    }

    pub fn follow_clock(&mut self, world: &mut World) {
        self.writer.look_again();
        self.quiet_until = self.frozen_until.max(world.time) + LEASE;
    }

    pub fn check_lease(&mut self, world: &mut World) {
        let is_held = self.lease.is_held(world.now().instant);
        self.writer.scheduler.set_lease(is_held, world.now());
        if !is_held {
            self.lease.give_up();
        }
    }

    pub fn handle(&mut self, event: NodeEvent, world: &mut World) {
        match event {
            NodeEvent::Request => self.request(world),
            NodeEvent::JobDone(result) => {
                self.has_job = false;
                self.writer.job_done(result, world.now());
            }
            NodeEvent::Call(attempt) => self.call(attempt, world),
            NodeEvent::Reply(attempt) => self.reply(attempt, world),
            NodeEvent::Heartbeat => self.heartbeat(world),
            NodeEvent::Wake => _ = self.wake_at.take_if(|at| *at <= world.time),
        }
    }

    /// Does what the daemon's `Queue` does after each input.
    pub fn act(&mut self, world: &mut World) {
        loop {
            self.writer.dispatch(world.now());
            if !self.has_job
                && let Some(job) = self.writer.next_job(world.now())
            {
                self.has_job = true;
                world.after(0..world.store_ms, Event::AtStore { node: self.number, run: self.run, job });
                self.writer.dispatch(world.now());
            }
            if self.writer.events.is_empty() {
                break;
            }
            for told in std::mem::take(&mut self.writer.events) {
                match told {
                    Told::Answer(caller, placed) => self.answer(*caller, placed.ok(), world),
                    Told::Start(stored, leave) => self.start_claimed(*stored, leave, world),
                    Told::EndedHere(_) | Told::Ended(_) | Told::WorkIsDue => {}
                }
            }
        }
        let next_job = self.writer.next_job_at(world.now()).filter(|_| !self.has_job);
        let wake_at = next_job.into_iter().chain(self.writer.scheduler.next_wake()).min().map(|at| world.time_of(at));
        if let Some(at) = wake_at.filter(|at| self.wake_at.is_none_or(|planned| *at < planned)) {
            self.wake_at = Some(at);
            world.at(at, self.event(NodeEvent::Wake));
        }
    }

    fn new_item(&mut self, target: &str, world: &mut World) -> Item {
        let (now, id) = (world.now().millis, self.minter.mint(world.now().millis));
        let order = world.chance(0.25).then(|| Order { chain: world.random.random_range(0..3), place: None });
        let state =
            State { order, ..State::new(id.seq, Lane::new(queue_of(target).into(), Target(target.into())), now) };
        let facts = Facts { break_on_unknown: target == "careful", ..Facts::default() };
        let header = Header { id, created_at: now, dedupe: None, order_key: None };
        Item { header, state, request: Request::default(), facts, progress: Default::default() }
    }

    fn request(&mut self, world: &mut World) {
        let target = if world.chance(0.5) { "plain" } else { TARGETS[world.random.random_range(0..TARGETS.len())] };
        let mut item = self.new_item(target, world);
        item.header.dedupe = world.chance(0.15).then(|| [world.random.random_range(0..8); _]);
        match world.random.random_range(0..50) {
            0 => item.request.message.body = POISON.into(),
            1 => item.request.message.body = Bytes::from_static(&LONG).into(),
            2..6 => item.state.set_due(world.now().millis, world.random.random_range(0..3000)),
            _ => {}
        }
        world.ledger.requests += 1;
        let (start, write) =
            (if world.chance(0.1) { Start::Here } else { Start::IfFree }, Write::new_item(item.encode()));
        self.writer.write(Box::new(write), start, Some(Box::new(Caller { item, start, turn: world.ledger.requests })));
    }

    fn answer(&mut self, Caller { item, start, turn }: Caller, placed: Option<Placed>, world: &mut World) {
        match placed {
            Some(Placed::Stored(state)) => {
                world.check_receipt(state.seq, state.order.map(|order| order.chain), turn);
                if start == Start::Here && state.phase == Phase::Running {
                    self.begin(Item { state: *state, ..item }, None, world);
                }
            }
            // The item has the first request's place in its order, so this one's turn says nothing about it.
            Some(Placed::Duplicate(seq)) => world.check_receipt(seq, None, 0),
            _ => {}
        }
    }

    fn start_claimed(&mut self, stored: StoredItem, leave: Leave, world: &mut World) {
        let lane = &stored.state.lane;
        let running = || self.attempts.values().filter(|attempt| attempt.leave.is_some());
        world.require(!world.is_paused, "an item started in a paused queue");
        world.require(running().count() <= self.concurrency, "a pool was overfilled");
        world.require(
            running().filter(|it| it.item.state.lane.queue == lane.queue).count() < self.concurrency,
            "a queue ran too many",
        );
        if lane.queue == "paced" {
            // Leave that was given before a slow commit is used late, and then just before the next leave.
            self.paced_until = self.paced_until.max(world.time) + INTERVAL;
            world.require(self.paced_until <= world.time + 3 * INTERVAL + INTERVAL / 4, "a queue went over its rate");
        }
        let whole = &world.store.items[&stored.state.seq];
        let state = State { progress: stored.state.progress.clone().or(whole.state.progress.clone()), ..stored.state };
        self.begin(Item::decode(StoredItem { state, ..whole.clone() }).unwrap(), Some(leave), world);
    }

    fn begin(&mut self, item: Item, leave: Option<Leave>, world: &mut World) {
        let (now, number) = (world.now().instant, self.next_attempt);
        self.next_attempt += 1;
        let (cover, is_gated) = (
            self.lease.cover(self.writer.claimed_at(&item.state), now),
            item.state.lane.target.0 == "gated" && item.state.seq & 256 == 0,
        );
        let admitted = match is_gated {
            _ if cover.is_none() => Err(Failure::NotSent(String::new())),
            true if leave.as_ref().is_some_and(|leave| !leave.yields.is_empty()) => {
                Err(Failure::NotSent(String::new()))
            }
            true => self.gate.admit(Duration::from_secs(1), now).map(Some),
            false => Ok(None),
        };
        let mut attempt = Attempt { item, leave, cover: cover.unwrap_or_default(), admission: None };
        let Ok(admission) = admitted else {
            return self.end(attempt, Ending::Held { wait: Duration::ZERO }, is_gated, world);
        };
        world.at(world.time_of(admission.as_ref().map_or(now, |it| it.turn)), self.event(NodeEvent::Call(number)));
        attempt.admission = admission;
        self.attempts.insert(number, attempt);
    }

    fn call(&mut self, number: u64, world: &mut World) {
        if self.attempts[&number].cover.is_cancelled() {
            let attempt = self.attempts.remove(&number).unwrap();
            return self.end(attempt, Ending::Held { wait: Duration::ZERO }, false, world);
        }
        world.check_call(&self.attempts[&number].item, self.run);
        let hangs = world.is_stormy() && world.chance(0.02);
        world.after(0..if hangs { 5000 } else { world.backend_ms }, self.event(NodeEvent::Reply(number)));
    }

    fn reply(&mut self, number: u64, world: &mut World) {
        let mut attempt = self.attempts.remove(&number).unwrap();
        let (retry, unknown) = (Ending::Retry { asked: false, after: None }, Ending::Unknown { timed_out: true });
        let ending = match world.random.random_range(0..60) {
            _ if attempt.cover.is_cancelled() => unknown,
            _ if world.time < world.backend_is_down_until => retry,
            0 => retry,
            1 => unknown,
            2 => Ending::Rejected,
            _ => Ending::Success,
        };
        world.ledger.call_ended(attempt.item.state.seq, self.run, ending, ending == Ending::Success);
        let admission = attempt.admission.take();
        let is_gated = admission.map(|it| it.report(ending == Ending::Success, world.now().instant)).is_some();
        self.end(attempt, ending, is_gated, world);
    }

    fn end(&mut self, Attempt { mut item, leave, .. }: Attempt, ending: Ending, is_gated: bool, world: &mut World) {
        let (before, policy) = (item.state.clone(), policy(&item));
        let outcome = Outcome {
            error: (ending != Ending::Success).then(|| "it failed".into()),
            ..Outcome::failed(ending, "", Default::default())
        };
        let moment = Moment { node: "", now: world.now().millis, jitter: world.random.random_range(-1.0..1.0) };
        after_attempt(&mut item, outcome, &policy, Retries::AsConfigured, &moment);
        if is_gated && item.state.phase.is_claimable() {
            item.state.lane.waits_for = Some("core".into());
            item.state.make_claimable();
        }
        let queues_a_call = ending == Ending::Success && world.chance(0.1);
        let calls = queues_a_call.then(|| self.new_item("plain", world).encode()).into_iter().collect();
        let write = Box::new(Write { calls, ..Write::end(before, Some(item.encode_state())) });
        match leave {
            Some(leave) => self.writer.finish(leave, write, None, false, world.now()),
            None => self.writer.write(write, Start::Never, None),
        }
    }

    /// A node that is alone has only one, at its start, to recover what the last start left.
    fn heartbeat(&mut self, world: &mut World) {
        let (now, is_up) = (world.now(), world.require_store().is_ok());
        if world.is_shared || !is_up {
            world.after(600..750, self.event(NodeEvent::Heartbeat));
        }
        if world.is_shared {
            if is_up {
                world.leases.insert(self.run, now.millis + LEASE.as_millis() as i64);
                self.writer.look_again();
            }
            if !is_up || self.lease.extend(now.instant, LEASE, now.instant) == Extension::AfterLapse {
                self.quiet_until = world.time + LEASE;
            }
            self.check_lease(world);
        }
        if is_up && (!world.is_shared || world.time >= self.quiet_until) {
            self.recover(world);
        }
    }

    fn recover(&mut self, world: &mut World) {
        let now = world.now().millis;
        for stored in world.store.items.values() {
            let Some(claimant) = stored.state.claimant else { continue };
            if claimant.run == self.run {
                world.require(self.writer.knows(&stored.state), "a node has forgotten one of its own attempts");
            } else if world.leases.get(&claimant.run).is_none_or(|until| *until <= now) {
                world.ledger.node_has_gone(claimant.run);
                let mut item = Item::decode(stored.clone()).unwrap();
                // A suspect's turn is the agent's business. Here each suspect is taken to have begun.
                item.progress.begun_alone = Some(item.state.fence);
                let (before, policy) = (item.state.clone(), policy(&item));
                after_loss(&mut item, &Loss::Crash { node: None }, &policy, &Moment { node: "", now, jitter: 0.0 });
                self.writer.write(Box::new(Write::end(before, Some(item.encode_state()))), Start::Never, None);
            }
        }
    }
}
