//! Which lanes may start how many items now. It keeps the books and does no I/O.
//!
//! A lane's `due` is a time before which nothing in it is due. It may be too early, which costs one empty claim. It is
//! too late only when another node has added work, until the next look at the store.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use hashbrown::HashMap;

use crate::model::{Lane, Millis, Name, Target};
use crate::store::{Claim, Counts, Effects};

/// How far a rate may catch up after a late wake-up, so that timer slack does not lower it.
const RATE_SLACK: f64 = 5.0;
/// The most items claimed in one commit.
const MAX_CLAIMED: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    /// A queue that is not here is closed.
    pub queues: HashMap<Name, QueueRule>,
    /// The targets that this node knows, each with its package and the size of that package's batch pool.
    pub targets: HashMap<Target, Option<(Name, usize)>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueRule {
    pub gate: Gate,
    pub concurrency: usize,
    /// The last so many slots go only to lanes with nothing running, so a target that hangs cannot take them all.
    pub reserve: usize,
    /// Between two starts on this node.
    pub interval: Option<Duration>,
    pub max_depth: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Gate {
    #[default]
    Closed,
    Open,
    /// Open only during a run.
    Scheduled,
}

#[derive(Default)]
pub struct Dispatcher {
    rules: Rules,
    queues: HashMap<Name, QueueBook>,
    running_by_package: HashMap<Name, usize>,
    runs: Vec<Run>,
}

#[derive(Default)]
struct QueueBook {
    /// Only those with something running or waiting.
    lanes: HashMap<Target, LaneBook>,
    running: usize,
    next_start: f64,
    depth: i64,
}

#[derive(Default)]
struct LaneBook {
    running: usize,
    due: Option<Millis>,
    rests_until: Millis,
}

impl LaneBook {
    fn ready_at(&self) -> Option<Millis> {
        Some(self.due?.max(self.rests_until))
    }
}

struct Run {
    queues: Vec<Name>,
    left: i64,
}

impl Dispatcher {
    pub fn set_rules(&mut self, rules: Rules) {
        self.running_by_package.clear();
        for (name, queue) in &mut self.queues {
            if rules.queues.get(name).map(|rule| rule.interval) != self.rules.queues.get(name).map(|rule| rule.interval)
            {
                queue.next_start = 0.0;
            }
            for (target, lane) in &mut queue.lanes {
                // The rate or breaker that it was resting for may be gone.
                lane.rests_until = 0;
                if let Some(Some((package, _))) = rules.targets.get(target) {
                    *self.running_by_package.entry(package.clone()).or_default() += lane.running;
                }
            }
        }
        self.runs.retain(|run| {
            run.queues.iter().any(|name| rules.queues.get(name).is_some_and(|rule| rule.gate == Gate::Scheduled))
        });
        self.rules = rules;
    }

    /// Rates and rests were timed by a clock that has since stepped.
    pub fn forget_times(&mut self) {
        for queue in self.queues.values_mut() {
            queue.next_start = 0.0;
            queue.lanes.values_mut().for_each(|lane| lane.rests_until = 0);
        }
    }

    pub fn open_run(&mut self, queues: Vec<Name>, max_items: Option<u64>) {
        self.runs.retain(|run| run.queues != queues);
        self.runs.push(Run { queues, left: max_items.and_then(|most| most.try_into().ok()).unwrap_or(i64::MAX) });
    }

    /// Takes the store's word for what is due and how deep each queue is.
    pub fn reset(&mut self, counts: &Counts) {
        self.queues.values_mut().for_each(|queue| queue.depth = 0);
        for (lane, count) in counts {
            self.queue(&lane.queue).depth += count.depth() as i64;
            if let Some(due) = count.earliest_due {
                self.lane(lane).due = Some(due);
            }
        }
    }

    pub fn note(&mut self, effects: &Effects) {
        for (lane, effects) in &effects.lanes {
            self.add_depth(&lane.queue, effects.depth_change());
            if let Some(at) = effects.due {
                let due = &mut self.lane(lane).due;
                *due = Some(due.map_or(at, |known| known.min(at)));
            }
        }
    }

    pub fn add_depth(&mut self, queue: &Name, change: i64) {
        self.queue(queue).depth += change;
    }

    pub fn is_full(&self, queue: &Name) -> bool {
        let depth = || self.queues.get(queue).map_or(0, |queue| queue.depth);
        self.rules.queues.get(queue).and_then(|rule| rule.max_depth).is_some_and(|most| depth() >= most as i64)
    }

    pub fn set_due(&mut self, lane: &Lane, due: Option<Millis>) {
        self.lane(lane).due = due;
    }

    pub fn rest(&mut self, lane: &Lane, until: Millis) {
        self.lane(lane).rests_until = until;
    }

    /// Takes slots for what is due: for the lane with the fewest running first, then for the one due longest.
    pub fn plan(&mut self, now: Millis) -> Vec<Claim> {
        let mut ready = BinaryHeap::new();
        for (name, queue) in &mut self.queues {
            queue.lanes.retain(|_, lane| lane.running > 0 || lane.due.is_some() || lane.rests_until > now);
            if self
                .rules
                .queues
                .get(name)
                .is_some_and(|rule| rule.gate != Gate::Closed && queue.running < rule.concurrency)
            {
                let lanes = queue.lanes.iter().filter(|(_, lane)| lane.ready_at().is_some_and(|at| at <= now));
                let entry = |(target, lane): (&Target, &LaneBook)| {
                    Reverse((lane.running, lane.due, Lane { queue: name.clone(), target: target.clone() }, 0))
                };
                ready.extend(lanes.map(entry));
            }
        }
        let (mut claims, mut total) = (Vec::new(), 0);
        while let Some(Reverse((running, due, lane, count))) = ready.pop() {
            // Up to the next lane's share, or all it can get if it is alone.
            let share = ready.peek().map_or(usize::MAX, |Reverse(next)| next.0.saturating_sub(running) + 1);
            let more = self.room(&lane, now).min(share).min(MAX_CLAIMED - total);
            if more > 0 {
                self.take(&lane, more, now);
                total += more;
                ready.push(Reverse((running + more, due, lane, count + more)));
            } else if count > 0 {
                claims.push(Claim { lane, count, from: due.unwrap_or(0) });
            }
        }
        claims
    }

    /// Takes a slot for a new item, if one is free and nothing in its lane has been waiting for it.
    pub fn try_start(&mut self, lane: &Lane, now: Millis) -> bool {
        let book = self.lane(lane);
        let can = book.rests_until <= now && book.due.is_none_or(|due| due > now) && self.room(lane, now) > 0;
        if can {
            self.take(lane, 1, now);
        }
        can
    }

    /// Gives back slots that were taken and not used, with their turns under the rate and the run.
    pub fn give_back(&mut self, lane: &Lane, count: usize) {
        self.release(lane, count);
        let interval = self.interval(&lane.queue);
        self.queue(&lane.queue).next_start -= interval * count as f64;
        self.runs.iter_mut().filter(|run| run.queues.contains(&lane.queue)).for_each(|run| run.left += count as i64);
    }

    pub fn release(&mut self, lane: &Lane, count: usize) {
        self.queue(&lane.queue).running -= count;
        self.lane(lane).running -= count;
        if let Some(Some((package, _))) = self.rules.targets.get(&lane.target) {
            self.running_by_package.entry_ref(package).and_modify(|running| *running -= count);
        }
    }

    /// Ends each run that has taken all it may, or has nothing more due or running.
    pub fn end_runs(&mut self, now: Millis) {
        let (queues, known) = (&self.queues, &self.rules.targets);
        self.runs.retain(|run| {
            let mut lanes = run.queues.iter().filter_map(|name| queues.get(name)).flat_map(|queue| &queue.lanes);
            let busy = |lane: &LaneBook| lane.running > 0 || lane.due.is_some_and(|due| due <= now);
            run.left > 0 && lanes.any(|(target, lane)| known.contains_key(target) && busy(lane))
        });
    }

    /// When time alone will next let something start.
    pub fn next_wake(&self, now: Millis) -> Option<Millis> {
        let open = self
            .queues
            .iter()
            .filter(|(name, _)| self.rules.queues.get(*name).is_some_and(|rule| rule.gate != Gate::Closed));
        let starts = open.flat_map(|(_, queue)| {
            queue.lanes.values().filter_map(|lane| Some(lane.ready_at()?.max(queue.next_start.ceil() as Millis)))
        });
        starts.filter(|at| *at > now).min()
    }

    fn room(&self, lane: &Lane, now: Millis) -> usize {
        let (Some(rule), Some(queue), Some(package)) =
            (self.rules.queues.get(&lane.queue), self.queues.get(&lane.queue), self.rules.targets.get(&lane.target))
        else {
            return 0;
        };
        let by_gate = match rule.gate {
            Gate::Closed => 0,
            Gate::Open => usize::MAX,
            Gate::Scheduled => {
                self.runs.iter().find(|run| run.queues.contains(&lane.queue)).map_or(0, |run| run.left as usize)
            }
        };
        let free = rule.concurrency.saturating_sub(queue.running);
        let is_idle = queue.lanes.get(&lane.target).is_none_or(|lane| lane.running == 0);
        let by_slots = free.saturating_sub(rule.reserve).max(free.min(is_idle.into()));
        let by_pool = package.as_ref().map_or(usize::MAX, |(name, size)| {
            size.saturating_sub(self.running_by_package.get(name).copied().unwrap_or(0))
        });
        let behind = (now as f64 - queue.next_start).min(RATE_SLACK);
        let by_rate = match self.interval(&lane.queue) {
            0.0 => usize::MAX,
            interval => (1.0 + behind / interval).floor().max(0.0) as usize,
        };
        by_gate.min(by_slots).min(by_pool).min(by_rate)
    }

    fn take(&mut self, lane: &Lane, count: usize, now: Millis) {
        let interval = self.interval(&lane.queue);
        let queue = self.queue(&lane.queue);
        queue.running += count;
        queue.next_start = queue.next_start.max(now as f64 - RATE_SLACK) + interval * count as f64;
        self.lane(lane).running += count;
        if let Some(Some((package, _))) = self.rules.targets.get(&lane.target) {
            *self.running_by_package.entry_ref(package).or_default() += count;
        }
        self.runs.iter_mut().filter(|run| run.queues.contains(&lane.queue)).for_each(|run| run.left -= count as i64);
    }

    /// In milliseconds; 0 with no rate.
    fn interval(&self, queue: &Name) -> f64 {
        self.rules.queues.get(queue).and_then(|rule| rule.interval).map_or(0.0, |span| span.as_secs_f64() * 1000.0)
    }

    fn queue(&mut self, name: &Name) -> &mut QueueBook {
        self.queues.entry_ref(name).or_default()
    }

    fn lane(&mut self, lane: &Lane) -> &mut LaneBook {
        self.queue(&lane.queue).lanes.entry_ref(&lane.target).or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TargetKind;

    fn lane(name: &str) -> Lane {
        Lane { queue: "q".into(), target: Target::new(TargetKind::Connector, name) }
    }

    fn dispatcher(rule: QueueRule, due: &[&str]) -> Dispatcher {
        let targets = ["a", "b"].map(|name| (lane(name).target, None)).into();
        let mut dispatcher = Dispatcher::default();
        dispatcher.set_rules(Rules { queues: [("q".into(), rule)].into(), targets });
        due.iter().for_each(|name| dispatcher.set_due(&lane(name), Some(0)));
        dispatcher
    }

    fn planned(dispatcher: &mut Dispatcher, now: Millis) -> Vec<(String, usize)> {
        let mut claims: Vec<_> =
            dispatcher.plan(now).iter().map(|c| (c.lane.target.name().to_owned(), c.count)).collect();
        claims.sort();
        claims
    }

    fn open(concurrency: usize) -> QueueRule {
        QueueRule { gate: Gate::Open, concurrency, ..QueueRule::default() }
    }

    #[test]
    fn lanes_share_the_slots_and_an_unknown_one_gets_none() {
        assert_eq!(planned(&mut dispatcher(open(8), &["a", "b", "gone"]), 1), [("a".into(), 4), ("b".into(), 4)]);
    }

    #[test]
    fn a_lane_that_hangs_leaves_a_slot_for_another() {
        let mut dispatcher = dispatcher(QueueRule { reserve: 1, ..open(8) }, &["a"]);
        assert_eq!(planned(&mut dispatcher, 1), [("a".into(), 7)]);
        assert!(dispatcher.try_start(&lane("b"), 2) && !dispatcher.try_start(&lane("b"), 2));
    }

    #[test]
    fn a_run_takes_no_more_than_it_may() {
        let mut dispatcher = dispatcher(QueueRule { gate: Gate::Scheduled, ..open(8) }, &["a"]);
        assert_eq!(planned(&mut dispatcher, 1), []);
        dispatcher.open_run(vec!["q".into()], Some(3));
        assert_eq!(planned(&mut dispatcher, 1), [("a".into(), 3)]);
        dispatcher.release(&lane("a"), 3);
        assert_eq!(planned(&mut dispatcher, 2), []);
    }

    proptest::proptest! {
        #[test]
        fn a_rate_is_kept_and_reached(per_second in 1u32..20_000, lateness in 0i64..4) {
            let interval = Some(Duration::from_secs(1) / per_second);
            let mut dispatcher = dispatcher(QueueRule { interval, ..open(100_000) }, &["a"]);
            let (mut now, mut started) = (1000, 0);
            while now < 3000 {
                started += dispatcher.plan(now).iter().map(|claim| claim.count).sum::<usize>();
                now = dispatcher.next_wake(now).unwrap() + lateness;
            }
            let expected = f64::from(per_second) * 2.0;
            assert!((started as f64 - expected).abs() <= 1.0 + expected / 100.0, "{started}");
        }
    }
}
