//! Deciding which items may start, and when. It takes the time as an input, and does no I/O.
//!
//! A lane gets leave from each of its resources before it claims an item. So an item that is waiting for a slot, a rate
//! or a breaker costs no write. The lane waits at the resource that refused it, and that resource wakes it.
//!
//! Invariants:
//! - A lane that could use leave is in the ready set, waits at one resource, or has a claim to make or in flight.
//! - Each resource's `used` is the sum of what its lanes hold.
//! - Every claimed item is handed out exactly once: to be started, or to be put back.

mod lanes;
mod resources;
mod rules;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use lanes::{LaneBook, MOST_CLAIMED, Place};
use resources::{Key, Priority, Resource, Room};
pub use rules::{Opening, QueueRule, Rules, Slots, TargetRule};

use crate::model::{Lane, Millis, Name, duration};
use crate::store::{Claim, StoredItem};

/// The bytes of long items that are in memory at once.
const MEMORY: usize = 32 << 20;
/// Whatever the others hold, a lane may have one long item, or this many bytes of them.
const MEMORY_FOR_EACH_LANE: usize = 2 << 20;
const MEMORY_RESOURCE: usize = 0;
/// A claimed item that has had no leave for this long is put back, so that operators and other nodes can have it.
const LONGEST_WAIT_FOR_LEAVE: Duration = Duration::from_millis(250);
/// The store's clock may drift or step, so even a distant due time is looked at again this often.
const LONGEST_SLEEP: Millis = 1000;

/// One moment, on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Rates and pauses use the node's steady clock.
    pub instant: Instant,
    /// Due times use the store's clock.
    pub millis: Millis,
}

/// The resources that one attempt holds. It must be given back when the attempt ends.
#[derive(Debug)]
#[must_use]
pub struct Leave {
    lane: usize,
    long_bytes: usize,
    /// Older items of the same target are parked for these connectors, so this item must not call them first.
    pub yields: Vec<Name>,
}

/// What becomes of a claimed item.
pub enum Handout {
    Start(Box<StoredItem>, Leave),
    PutBack(Box<StoredItem>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Lane(usize),
    Resource(usize),
}

struct Run {
    queues: Vec<Name>,
    left: usize,
}

pub struct Scheduler {
    rules: Rules,
    /// Nothing is claimed or started while this is false.
    has_lease: bool,
    lanes: Vec<LaneBook>,
    lane_numbers: HashMap<Lane, usize>,
    resources: Vec<Resource>,
    resource_numbers: HashMap<Key, usize>,
    ready: BTreeSet<Priority>,
    /// Resources that may have room for a lane that waits at them.
    freed: Vec<usize>,
    /// Lanes that may have a claim to make.
    to_claim: BTreeSet<usize>,
    timers: BTreeSet<(Instant, Timer)>,
    runs: Vec<Run>,
    long_bytes: usize,
    /// A moving average of how long a commit takes.
    commit_time: Duration,
    pub handouts: Vec<Handout>,
}

impl Default for Scheduler {
    fn default() -> Self {
        let rules = Rules::default();
        Self {
            resources: vec![Resource::new(Key::Memory, &rules)],
            rules,
            has_lease: true,
            lanes: Vec::new(),
            lane_numbers: HashMap::new(),
            resource_numbers: HashMap::new(),
            ready: BTreeSet::new(),
            freed: Vec::new(),
            to_claim: BTreeSet::new(),
            timers: BTreeSet::new(),
            runs: Vec::new(),
            long_bytes: 0,
            commit_time: Duration::ZERO,
            handouts: Vec::new(),
        }
    }
}

/// What the scheduler is told. [`Scheduler::dispatch`] must follow, to act on it.
impl Scheduler {
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn set_rules(&mut self, rules: Rules, now: Now) {
        (0..self.lanes.len()).for_each(|lane| self.refund(lane, self.lanes[lane].granted));
        self.runs.retain(|run| run.queues.iter().any(|name| rules.queue(name).opening == Opening::DuringRuns));
        self.rules = rules;
        for resource in &mut self.resources {
            resource.configure(&self.rules);
            resource.used = 0;
        }
        (0..self.lanes.len()).for_each(|lane| self.configure(lane));
        self.reconsider_all(now);
    }

    pub fn set_lease(&mut self, has_lease: bool, now: Now) {
        if std::mem::replace(&mut self.has_lease, has_lease) != has_lease {
            self.reconsider_all(now);
        }
    }

    /// Lets these scheduled queues be drained once, of up to `max_items` between them.
    pub fn open_run(&mut self, queues: Vec<Name>, max_items: Option<u64>, now: Now) {
        self.runs.retain(|run| run.queues != queues);
        self.runs.push(Run { queues, left: max_items.map_or(usize::MAX / 2, |most| most as usize) });
        self.reconsider_all(now);
    }

    /// Ends each run that has taken all that it may, or that has nothing more due or running.
    pub fn end_runs(&mut self, now: Now) {
        self.runs.retain(|run| {
            let mut lanes =
                self.lanes.iter().filter(|it| it.opening != Opening::Closed && run.queues.contains(&it.lane.queue));
            lanes.any(|lane| lane.granted > 0 || (run.left > 0 && lane.is_busy(now.millis)))
        });
    }

    pub fn note_due(&mut self, lane: &Lane, at: Millis, now: Now) {
        let number = self.number_of(lane);
        let book = &mut self.lanes[number];
        for due in [&mut book.due, &mut book.due_since_claim] {
            *due = Some(due.map_or(at, |known| known.min(at)));
        }
        self.reconsider(number, now);
    }

    pub fn pause(&mut self, lane: &Lane, until: Instant, now: Now) {
        let number = self.number_of(lane);
        self.lanes[number].paused_until = Some(until);
        self.reconsider(number, now);
    }

    pub fn note_commit_time(&mut self, took: Duration) {
        // One stall of the disk must not make every lane claim far ahead.
        self.commit_time = (self.commit_time * 7 + took.min(LONGEST_WAIT_FOR_LEAVE / 4)) / 8;
    }

    pub fn finish(&mut self, leave: Leave, has_succeeded: bool, now: Now) {
        let book = &mut self.lanes[leave.lane];
        if has_succeeded {
            book.note_success(self.commit_time, now.instant)
        } else {
            book.note_failure()
        }
        book.running -= 1;
        book.long_bytes -= leave.long_bytes;
        self.long_bytes -= leave.long_bytes;
        book.resources.iter().for_each(|resource| self.resources[*resource].used -= 1);
        self.freed.extend(book.resources.iter().chain((leave.long_bytes > 0).then_some(&MEMORY_RESOURCE)));
        self.reconsider(leave.lane, now);
    }

    pub fn is_claiming(&self) -> bool {
        self.lanes.iter().any(|lane| lane.claiming > 0)
    }

    pub fn may_have_claims(&self) -> bool {
        !self.to_claim.is_empty()
    }

    /// Returns the claims for the next commit. [`Self::claim_ended`] must follow for each.
    pub fn take_claims(&mut self, now: Now) -> Vec<Claim> {
        let (mut claims, mut total) = (Vec::new(), 0);
        while total < MOST_CLAIMED
            && let Some(number) = self.to_claim.pop_first()
        {
            let is_open = self.is_open(number, now);
            let book = &mut self.lanes[number];
            let count = book.room_to_claim(self.commit_time, now.instant);
            if let Some(from) = book.due.filter(|due| is_open && count > 0 && *due <= now.millis) {
                (book.claiming, book.due_since_claim, total) = (book.claiming + count, None, total + count);
                claims.push(Claim { lane: book.lane.clone(), count, from });
            }
        }
        claims
    }

    /// Decides whether a new item is claimed by the commit that stores it. If so, [`Self::new_item_ended`] must follow.
    pub fn claim_new_item(&mut self, lane: &Lane, now: Now) -> bool {
        let number = self.number_of(lane);
        if !self.is_open(number, now) || self.lanes[number].is_due(now.millis) {
            return false;
        }
        let book = &self.lanes[number];
        if book.claimed.is_empty() && book.granted <= book.claiming && self.room(number, now).is_ok_and(|room| room > 0)
        {
            self.grant(number, 1, now);
        }
        let book = &mut self.lanes[number];
        let has_room = book.room_to_claim(self.commit_time, now.instant) > 0;
        book.claiming += usize::from(has_room);
        has_room
    }

    /// `item` is `None` if it was not stored as running after all.
    pub fn new_item_ended(&mut self, lane: &Lane, item: Option<StoredItem>, now: Now) {
        let number = self.number_of(lane);
        self.receive(number, 1, item, now);
    }

    /// If the commit has failed, there are no items, and `next_due` is the claim's own `from`.
    pub fn claim_ended(&mut self, claim: &Claim, items: Vec<StoredItem>, next_due: Option<Millis>, now: Now) {
        let number = self.number_of(&claim.lane);
        let book = &mut self.lanes[number];
        book.due = next_due.into_iter().chain(book.due_since_claim).min();
        self.receive(number, claim.count, items, now);
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Gives out all the leave that can be given now.
    pub fn dispatch(&mut self, now: Now) {
        while let Some(&(_, timer)) = self.timers.first().filter(|(at, _)| *at <= now.instant) {
            self.timers.pop_first();
            *self.wake_at(timer) = None;
            match timer {
                Timer::Lane(lane) => self.reconsider(lane, now),
                Timer::Resource(resource) => self.freed.push(resource),
            }
        }
        loop {
            // A resource offers its room to one lane at a time, so a freed slot costs the same however many lanes wait.
            while let Some(resource) = self.freed.pop() {
                if let Some(first) = self.resources[resource].waiting.pop_first() {
                    self.lanes[first.lane].place = Place::Ready(first);
                    self.ready.insert(first);
                }
            }
            let Some(first) = self.ready.pop_first() else { return };
            self.lanes[first.lane].place = Place::Nowhere;
            self.serve(first, now);
        }
    }
}

impl Scheduler {
    fn number_of(&mut self, lane: &Lane) -> usize {
        if let Some(number) = self.lane_numbers.get(lane) {
            return *number;
        }
        let number = self.lanes.len();
        self.lanes.push(LaneBook::new(lane.clone()));
        self.lane_numbers.insert(lane.clone(), number);
        self.configure(number);
        number
    }

    fn configure(&mut self, lane: usize) {
        let book = &mut self.lanes[lane];
        let target = self.rules.targets.get(&book.lane.target);
        book.opening = target.map_or(Opening::Closed, |_| self.rules.queue(&book.lane.queue).opening);
        book.may_claim_ahead = target.is_some_and(|target| target.may_claim_ahead);
        book.sometimes_gated_by = target.map(|target| target.sometimes_gated_by.clone()).unwrap_or_default();
        book.resources.clear();
        for key in resources::keys_for(&book.lane, &self.rules) {
            let number = *self.resource_numbers.entry(key).or_insert_with_key(|key| {
                self.resources.push(Resource::new(key.clone(), &self.rules));
                self.resources.len() - 1
            });
            self.resources[number].used += book.running;
            book.resources.push(number);
        }
    }

    fn run_of(&mut self, lane: usize) -> Option<&mut Run> {
        let book = &self.lanes[lane];
        self.runs.iter_mut().find(|run| book.opening == Opening::DuringRuns && run.queues.contains(&book.lane.queue))
    }

    fn is_open(&mut self, lane: usize, now: Now) -> bool {
        let book = &self.lanes[lane];
        let may_work = self.has_lease && book.paused_until.is_none_or(|until| until <= now.instant);
        may_work && (book.opening == Opening::Open || self.run_of(lane).is_some())
    }

    fn reconsider_all(&mut self, now: Now) {
        (0..self.lanes.len()).for_each(|lane| self.reconsider(lane, now));
    }

    /// Puts a lane where it belongs after a change to it: in the ready set if it wants leave, and on a timer if it will.
    fn reconsider(&mut self, lane: usize, now: Now) {
        match std::mem::replace(&mut self.lanes[lane].place, Place::Nowhere) {
            Place::Nowhere => {}
            // It may have been offered a resource's room, which now goes to the next lane that waits there.
            Place::Ready(priority) => {
                self.ready.remove(&priority);
                self.offer_resources_of(lane, None);
            }
            Place::Waiting { resource, priority } => _ = self.resources[resource].waiting.remove(&priority),
        }
        let is_open = self.is_open(lane, now);
        let book = &mut self.lanes[lane];
        while let Some((_, item)) =
            book.claimed.pop_front_if(|(since, _)| !is_open || *since + LONGEST_WAIT_FOR_LEAVE <= now.instant)
        {
            self.handouts.push(Handout::PutBack(item));
        }
        let usable = if !is_open {
            0
        } else if book.is_due(now.millis) {
            book.granted
        } else {
            book.claiming
        };
        let surplus = book.granted.saturating_sub(usable);
        self.refund(lane, surplus);

        let book = &mut self.lanes[lane];
        if is_open && book.demand(now.millis) > 0 {
            let due = book.claimed.front().map(|(_, item)| item.state.at).or(book.due).unwrap_or(now.millis);
            let priority = Priority { held: book.held(), due, lane };
            book.place = Place::Ready(priority);
            self.ready.insert(priority);
        }
        if is_open && book.is_due(now.millis) && book.room_to_claim(self.commit_time, now.instant) > 0 {
            self.to_claim.insert(lane);
        }
        let falls_due = book.due.filter(|due| is_open && *due > now.millis);
        let times = [
            falls_due.map(|due| now.instant + duration((due - now.millis).min(LONGEST_SLEEP))),
            book.claimed.front().map(|(since, _)| *since + LONGEST_WAIT_FOR_LEAVE),
            book.paused_until.filter(|until| *until > now.instant),
        ];
        times.into_iter().flatten().for_each(|at| self.wake(Timer::Lane(lane), at));
    }

    /// Gives a ready lane its share of leave, or makes it wait at the resource that has none.
    fn serve(&mut self, priority: Priority, now: Now) {
        let lane = priority.lane;
        // It may take leave until it holds more than the next lane does, or all that there is if no other lane wants any.
        let waiting =
            self.lanes[lane].resources.iter().filter_map(|resource| self.resources[*resource].waiting.first());
        let next = waiting.chain(self.ready.first()).min();
        let share = next.map_or(usize::MAX, |next| next.held.saturating_sub(priority.held) + 1);
        match self.room(lane, now).map(|room| room.min(share).min(self.lanes[lane].demand(now.millis))) {
            Err(resource) => {
                self.lanes[lane].place = Place::Waiting { resource, priority };
                self.resources[resource].waiting.insert(priority);
                self.offer_resources_of(lane, Some(resource));
            }
            Ok(count) => {
                self.offer_resources_of(lane, None);
                if count > 0 {
                    self.grant(lane, count, now);
                    self.start_granted(lane, now);
                    self.reconsider(lane, now);
                }
            }
        }
    }

    /// Offers whatever room a lane has left unused to the other lanes that wait for the same resources.
    fn offer_resources_of(&mut self, lane: usize, but_not: Option<usize>) {
        for resource in self.lanes[lane].resources.iter().chain([&MEMORY_RESOURCE]).filter(|it| Some(**it) != but_not) {
            let Some(first) = self.resources[*resource].waiting.first().copied() else { continue };
            let has_room = match *resource {
                MEMORY_RESOURCE => self.room_in_memory(first.lane) > 0,
                // A resource with a timer has no room before that fires.
                _ => self.resources[*resource].wake_at.is_none() && self.resources[*resource].slots_for(first.held) > 0,
            };
            self.freed.extend(has_room.then_some(*resource));
        }
    }

    /// Returns how much more leave a lane may have now, or else the resource that refuses it any.
    fn room(&mut self, lane: usize, now: Now) -> Result<usize, usize> {
        let mut most = self.run_of(lane).map_or(usize::MAX, |run| run.left);
        for at in 0..self.lanes[lane].resources.len() {
            let (book, number) = (&self.lanes[lane], self.lanes[lane].resources[at]);
            let resource = &mut self.resources[number];
            match resource.room(book.held(), now.instant) {
                Room::For(0) => return Err(number),
                Room::For(count) => most = most.min(count).min(resource.burst().saturating_sub(book.granted)),
                Room::NoneUntil(at) => {
                    self.wake(Timer::Resource(number), at);
                    return Err(number);
                }
            }
        }
        match self.room_in_memory(lane) {
            0 => Err(MEMORY_RESOURCE),
            count => Ok(most.min(count)),
        }
    }

    /// How many more items fit, besides those that the lane has leave for already.
    fn room_in_memory(&self, lane: usize) -> usize {
        self.items_that_fit(lane).saturating_sub(self.lanes[lane].granted)
    }

    fn items_that_fit(&self, lane: usize) -> usize {
        let book = &self.lanes[lane];
        let free = MEMORY.saturating_sub(self.long_bytes).max(MEMORY_FOR_EACH_LANE.saturating_sub(book.long_bytes));
        free.checked_div(book.next_long_bytes()).unwrap_or(usize::MAX).max((book.long_bytes == 0).into())
    }

    fn grant(&mut self, lane: usize, count: usize, now: Now) {
        self.run_of(lane).into_iter().for_each(|run| run.left -= count);
        let book = &mut self.lanes[lane];
        book.granted += count;
        book.resources.iter().for_each(|resource| self.resources[*resource].take(count, now.instant));
    }

    fn refund(&mut self, lane: usize, count: usize) {
        if count > 0 {
            self.run_of(lane).into_iter().for_each(|run| run.left += count);
            let book = &mut self.lanes[lane];
            book.granted -= count;
            book.resources.iter().for_each(|resource| self.resources[*resource].refund(count));
            self.freed.extend(&book.resources);
        }
    }

    fn receive(&mut self, lane: usize, asked_for: usize, items: impl IntoIterator<Item = StoredItem>, now: Now) {
        let book = &mut self.lanes[lane];
        book.claiming -= asked_for;
        for item in items {
            book.item_bytes = item.size;
            book.claimed.push_back((now.instant, Box::new(item)));
        }
        self.start_granted(lane, now);
        if self.lanes[lane].opening == Opening::DuringRuns {
            // Leave that it has not used goes back to the run, which other lanes may be waiting for.
            self.reconsider(lane, now);
            self.reconsider_all(now);
        }
        self.reconsider(lane, now);
    }

    /// Starts a claimed item for each leave that the lane holds.
    fn start_granted(&mut self, lane: usize, now: Now) {
        while self.lanes[lane].granted > 0 && !self.lanes[lane].claimed.is_empty() {
            if self.items_that_fit(lane) == 0 {
                return self.refund(lane, self.lanes[lane].granted);
            }
            let (yields, book) = (self.connectors_to_yield(lane, now), &mut self.lanes[lane]);
            let long_bytes = book.next_long_bytes();
            (book.granted, book.running) = (book.granted - 1, book.running + 1);
            book.long_bytes += long_bytes;
            self.long_bytes += long_bytes;
            let leave = Leave { lane, long_bytes, yields };
            self.handouts.extend(book.claimed.pop_front().map(|(_, item)| Handout::Start(item, leave)));
        }
    }

    fn connectors_to_yield(&self, lane: usize, now: Now) -> Vec<Name> {
        let book = &self.lanes[lane];
        let has_backlog = |connector: &&Name| {
            let parked = self.lane_numbers.get(&Lane { waits_for: Some((*connector).clone()), ..book.lane.clone() });
            parked.is_some_and(|parked| *parked != lane && self.lanes[*parked].is_due(now.millis))
        };
        book.sometimes_gated_by.iter().filter(has_backlog).cloned().collect()
    }

    fn wake_at(&mut self, timer: Timer) -> &mut Option<Instant> {
        match timer {
            Timer::Lane(lane) => &mut self.lanes[lane].wake_at,
            Timer::Resource(resource) => &mut self.resources[resource].wake_at,
        }
    }

    /// A timer that fires too early does no harm, so a timer is only ever moved earlier.
    fn wake(&mut self, timer: Timer, at: Instant) {
        let old = *self.wake_at(timer);
        if old.is_none_or(|old| at < old) {
            old.into_iter().for_each(|old| _ = self.timers.remove(&(old, timer)));
            self.timers.insert((at, timer));
            *self.wake_at(timer) = Some(at);
        }
    }
}

#[cfg(test)]
mod tests;
