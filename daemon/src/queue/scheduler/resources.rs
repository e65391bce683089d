//! The things that an attempt needs leave from: a queue, a connector, a package's pool, or memory.
//!
//! To add a resource, give it a [`Key`], list it in [`keys_for`], and give it its limits in [`Resource::configure`].

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Rules, Slots, TargetRule};
use crate::flow::Gate;
use crate::model::{Lane, Millis, Name, Target};

/// How far a rate may catch up after a late wake-up, so that timer slack does not lower it.
const RATE_SLACK: Duration = Duration::from_millis(5);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Queue(Name),
    /// One connector's slots in one queue. A target that calls no connector has its own.
    QueueShare(Name, Name),
    Pool(Name),
    Connector(Name),
    /// The bytes of long items. A lane waits here, but the scheduler counts them, because they differ for each item.
    Memory,
}

/// Returns the resources that each attempt in a lane needs.
pub fn keys_for(lane: &Lane, rules: &Rules) -> Vec<Key> {
    let Some(target) = rules.targets.get(&lane.target) else { return Vec::new() };
    let mut keys = vec![Key::Queue(lane.queue.clone())];
    if rules.queue(&lane.queue).slots_are_per_connector {
        keys.extend(shares(&lane.target, target).map(|share| Key::QueueShare(lane.queue.clone(), share.clone())));
    }
    keys.extend(target.package.clone().map(Key::Pool));
    // A parked item needs the connector that it is parked for next, whatever it has called already.
    let gates = lane.waits_for.as_ref().map_or(&target.always_gated_by[..], std::slice::from_ref);
    keys.extend(gates.iter().cloned().map(Key::Connector));
    keys
}

fn shares<'a>(target: &'a Target, rule: &'a TargetRule) -> impl Iterator<Item = &'a Name> {
    rule.connectors.iter().chain(rule.connectors.is_empty().then_some(&target.0))
}

/// Which lane goes first: the one that holds the fewest slots, and then the one that has been due longest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority {
    pub held: usize,
    pub due: Millis,
    pub lane: usize,
}

pub struct Resource {
    pub key: Key,
    limit: usize,
    reserve: usize,
    pub used: usize,
    interval: Option<Duration>,
    next_turn: Option<Instant>,
    gate: Option<Arc<Gate>>,
    /// The lanes that this resource is holding back.
    pub waiting: BTreeSet<Priority>,
    pub wake_at: Option<Instant>,
}

/// What a resource can give now.
pub enum Room {
    For(usize),
    /// Nothing, until this time.
    NoneUntil(Instant),
}

impl Resource {
    pub fn new(key: Key, rules: &Rules) -> Self {
        let (interval, next_turn, gate, waiting, wake_at) = Default::default();
        let mut resource = Self { key, limit: 0, reserve: 0, used: 0, interval, next_turn, gate, waiting, wake_at };
        resource.configure(rules);
        resource
    }

    pub fn configure(&mut self, rules: &Rules) {
        let (mut interval, mut slots) = (None, None);
        match &self.key {
            Key::Queue(queue) => {
                let rule = rules.queue(queue);
                (interval, slots) = (rule.interval, (!rule.slots_are_per_connector).then_some(rule.slots));
            }
            Key::QueueShare(queue, _) => slots = Some(rules.queue(queue).slots),
            Key::Pool(package) => slots = rules.pools.get(package).copied(),
            Key::Connector(name) => {
                self.gate = rules.gates.get(name).cloned();
                self.next_turn = None;
            }
            Key::Memory => {}
        }
        let Slots { limit, keeps_reserve } = slots.unwrap_or(Slots { limit: usize::MAX, keeps_reserve: false });
        let sharers = || rules.targets.iter().filter(|(target, rule)| self.is_needed_by(target, rule)).count();
        (self.limit, self.reserve) =
            (limit, if keeps_reserve { sharers().saturating_sub(1).min(limit / 4) } else { 0 });
        if std::mem::replace(&mut self.interval, interval) != interval {
            self.next_turn = None;
        }
    }

    fn is_needed_by(&self, target: &Target, rule: &TargetRule) -> bool {
        match &self.key {
            Key::Queue(queue) => rule.queues.contains(queue),
            Key::QueueShare(queue, share) => rule.queues.contains(queue) && shares(target, rule).any(|it| it == share),
            Key::Pool(package) => rule.package.as_ref() == Some(package) && !rule.queues.is_empty(),
            Key::Connector(_) | Key::Memory => false,
        }
    }

    /// `held` is how many slots the asking lane has already.
    pub fn room(&mut self, held: usize, now: Instant) -> Room {
        if let Some(gate) = &self.gate {
            let outlook = gate.outlook(now);
            if std::mem::replace(&mut self.interval, outlook.interval) != outlook.interval {
                self.next_turn = None;
            }
            if let Some(at) = outlook.closed_until {
                return Room::NoneUntil(at);
            }
        }
        let by_slots = self.slots_for(held);
        match self.next_turn.filter(|_| self.interval.is_some()) {
            Some(turn) if turn > now => Room::NoneUntil(turn),
            turn => Room::For(by_slots.min(self.turns_in(turn.map_or(RATE_SLACK, |turn| now - turn)))),
        }
    }

    pub fn slots_for(&self, held: usize) -> usize {
        let free = self.limit.saturating_sub(self.used);
        free.saturating_sub(self.reserve).max(free.min((held == 0).into()))
    }

    /// The most leave that a lane may hold while it waits for a claim. With more, a slow commit would end in a burst.
    pub fn burst(&self) -> usize {
        self.turns_in(RATE_SLACK)
    }

    fn turns_in(&self, span: Duration) -> usize {
        let Some(interval) = self.interval else { return usize::MAX };
        1 + (span.min(RATE_SLACK).as_nanos() / interval.as_nanos().max(1)) as usize
    }

    pub fn take(&mut self, count: usize, now: Instant) {
        self.used += count;
        if let Some(interval) = self.interval {
            let earliest = now - RATE_SLACK;
            self.next_turn = Some(self.next_turn.map_or(earliest, |turn| turn.max(earliest)) + interval * count as u32);
        }
    }

    /// Takes back leave that was not used, with its turns under the rate.
    pub fn refund(&mut self, count: usize) {
        self.used -= count;
        self.next_turn = self.next_turn.zip(self.interval).and_then(|(turn, it)| turn.checked_sub(it * count as u32));
    }
}
