use super::*;
use crate::model::{ItemId, Target};
use crate::store::{Header, State};

/// A scheduler over a store that always has more items of `bytes`, and commits at once.
struct Bench {
    scheduler: Scheduler,
    now: Now,
    bytes: usize,
    running: Vec<(String, Leave)>,
}

fn lane(name: &str) -> Lane {
    Lane::new("q".into(), Target(name.into()))
}

fn open(limit: usize) -> QueueRule {
    QueueRule { opening: Opening::Open, slots: Slots { limit, keeps_reserve: true }, ..QueueRule::default() }
}

impl Bench {
    fn new(rule: QueueRule, known: &[&str]) -> Self {
        let target = TargetRule { queues: vec!["q".into()], may_claim_ahead: true, ..TargetRule::default() };
        let targets = known.iter().map(|name| (lane(name).target, target.clone())).collect();
        let (mut scheduler, now) = (Scheduler::default(), Now { instant: Instant::now(), millis: 1 });
        scheduler.set_rules(Rules { other_queues: rule, targets, ..Rules::default() }, now);
        Self { scheduler, now, bytes: 0, running: Vec::new() }
    }

    /// Returns how many are running in each of these lanes, once they have work due.
    fn run<const N: usize>(&mut self, due: [&str; N]) -> [usize; N] {
        due.iter().for_each(|name| self.scheduler.note_due(&lane(name), 0, self.now));
        for _ in 0..3 {
            self.scheduler.dispatch(self.now);
            for claim in self.scheduler.take_claims(self.now) {
                let header =
                    Header { id: ItemId { seq: 0, secret: [0; _] }, created_at: 0, dedupe: None, order_key: None };
                let (state, head, size) = (State::new(0, claim.lane.clone(), 0), "".into(), self.bytes);
                let item = StoredItem { header, state, head, body: None, checksum: None, size, blocked_by: None };
                self.scheduler.claim_ended(&claim, vec![item; claim.count], Some(0), self.now);
            }
        }
        for handout in self.scheduler.handouts.drain(..) {
            if let Handout::Start(item, leave) = handout {
                self.running.push((item.state.lane.target.to_string(), leave));
            }
        }
        due.map(|name| self.running.iter().filter(|(target, _)| target == name).count())
    }

    fn finish_all(&mut self) {
        self.running.drain(..).for_each(|(_, leave)| self.scheduler.finish(leave, true, self.now));
    }
}

#[test]
fn lanes_share_the_slots_and_an_unknown_one_gets_none() {
    assert_eq!(Bench::new(open(9), &["a", "b"]).run(["a", "b", "gone"]), [4, 4, 0]);
}

#[test]
fn a_lane_that_hangs_leaves_a_slot_for_another_and_by_default_takes_none_of_its_slots() {
    for (slots_are_per_connector, expected) in [(false, [7, 1]), (true, [8, 8])] {
        let mut bench = Bench::new(QueueRule { slots_are_per_connector, ..open(8) }, &["a", "b"]);
        bench.run(["a"]);
        assert_eq!(bench.run(["a", "b"]), expected);
    }
}

#[test]
fn a_lane_of_long_items_leaves_memory_for_another() {
    let mut bench = Bench::new(open(100), &["a", "b"]);
    bench.bytes = 8 << 20;
    assert_eq!(bench.run(["a"]), [4]);
    bench.bytes = 512 << 10;
    assert_eq!(bench.run(["a", "b"]), [4, 4]);
}

#[test]
fn a_run_takes_no_more_than_it_may() {
    let mut bench = Bench::new(QueueRule { opening: Opening::DuringRuns, ..open(8) }, &["a"]);
    assert_eq!(bench.run(["a"]), [0]);
    bench.scheduler.open_run(vec!["q".into()], Some(3), bench.now);
    assert_eq!(bench.run(["a"]), [3]);
    bench.finish_all();
    assert_eq!(bench.run(["a"]), [0]);
}

#[test]
fn only_a_lane_that_is_faster_than_the_commits_claims_ahead() {
    for (attempt_ms, starts_with_no_commit) in [(1, 4), (100, 0)] {
        let mut bench = Bench::new(open(4), &["a"]);
        for _ in 0..100 {
            bench.scheduler.note_commit_time(Duration::from_millis(2));
            bench.run(["a"]);
            bench.now.instant += Duration::from_millis(attempt_ms);
            bench.finish_all();
        }
        bench.scheduler.dispatch(bench.now);
        assert_eq!(bench.scheduler.handouts.len(), starts_with_no_commit);
    }
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(20))]
    #[test]
    fn a_rate_is_kept_and_reached(per_second in 1u32..20_000, lateness in 0u64..4) {
        let interval = Some(Duration::from_secs(1) / per_second);
        let mut bench = Bench::new(QueueRule { interval, ..open(100_000) }, &["a"]);
        let (end, mut started) = (bench.now.instant + Duration::from_secs(1), 0);
        while bench.now.instant < end {
            started += bench.run(["a"])[0];
            bench.finish_all();
            bench.now.instant = bench.scheduler.next_wake().unwrap() + Duration::from_millis(lateness);
        }
        let expected = f64::from(per_second);
        assert!((started as f64 - expected).abs() <= 1.0 + expected / 50.0, "{started}");
    }
}
