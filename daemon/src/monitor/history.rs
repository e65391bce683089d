//! The last minutes of each queue, kept so that a console that has just opened can show them.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use raincheck_common::overview::{HISTORY_POINTS, HISTORY_STEP_SECONDS, Point, Pool, PoolKind};

use crate::model::Name;
use crate::store::LaneCount;

const STEP: Duration = Duration::from_secs(HISTORY_STEP_SECONDS);

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub at: Instant,
    pub depth: u64,
    pub arrived: u64,
}

impl Sample {
    pub fn of(lanes: &[&LaneCount], at: Instant) -> Self {
        let (depth, arrived) = (lanes.iter().map(|lane| lane.depth()), lanes.iter().map(|lane| lane.arrived));
        Self { at, depth: depth.sum(), arrived: arrived.sum() }
    }

    fn point_since(self, earlier: Self) -> Point {
        let seconds = (self.at - earlier.at).as_secs_f32().max(1.0);
        let came = self.arrived.saturating_sub(earlier.arrived);
        let went = (earlier.depth + came).saturating_sub(self.depth);
        Point { depth: self.depth, in_per_second: came as f32 / seconds, out_per_second: went as f32 / seconds }
    }
}

#[derive(Default)]
pub struct History {
    stepped_at: Option<Instant>,
    queues: HashMap<Name, Trail>,
    /// Each pool's count at the last step, and its rate over that step.
    pools: HashMap<(String, PoolKind), (u64, f64)>,
}

struct Trail {
    samples: VecDeque<Sample>,
    /// The last sample at which the queue was empty, or no deeper than it had been two samples before.
    growing_from: Sample,
}

/// A queue as it is now, against its past.
pub struct Trend {
    pub now: Point,
    pub points: Vec<Point>,
    /// For how long it has been growing, and by how many a second.
    pub growth: (Duration, f64),
}

impl History {
    /// Takes a point of history if it is time for one, and gives whether it was.
    pub fn step(&mut self, now: Instant, queues: &HashMap<Name, Sample>, pools: &[Pool]) -> bool {
        let elapsed = self.stepped_at.map_or(STEP, |then| now - then);
        if elapsed < STEP {
            return false;
        }
        self.stepped_at = Some(now);
        self.queues.retain(|name, _| queues.contains_key(name));
        for (name, sample) in queues {
            let trail =
                self.queues.entry(name.clone()).or_insert(Trail { samples: VecDeque::new(), growing_from: *sample });
            if trail.samples.iter().rev().take(2).next_back().is_none_or(|earlier| sample.depth <= earlier.depth) {
                trail.growing_from = *sample;
            }
            trail.samples.push_back(*sample);
            if trail.samples.len() > HISTORY_POINTS + 1 {
                trail.samples.pop_front();
            }
        }
        let rate = |pool: &Pool| {
            let key = (pool.package.clone(), pool.kind);
            let before = self.pools.get(&key).map_or(0, |(served, _)| *served);
            (key, (pool.served, pool.served.saturating_sub(before) as f64 / elapsed.as_secs_f64()))
        };
        self.pools = pools.iter().map(rate).collect();
        true
    }

    pub fn pool_rate(&self, pool: &Pool) -> f64 {
        self.pools.get(&(pool.package.clone(), pool.kind)).map_or(0.0, |(_, rate)| *rate)
    }

    pub fn trend(&self, queue: &str, now: Sample) -> Trend {
        let Some(Trail { samples, growing_from }) = self.queues.get(queue) else {
            return Trend { now: now.point_since(now), points: Vec::new(), growth: (Duration::ZERO, 0.0) };
        };
        let recent = samples.iter().rev().take(2).next_back().unwrap_or(&now);
        let growing_for = now.at - growing_from.at;
        Trend {
            now: now.point_since(*recent),
            points: samples
                .iter()
                .zip(samples.iter().skip(1))
                .map(|(earlier, later)| later.point_since(*earlier))
                .collect(),
            growth: (growing_for, (now.depth as f64 - growing_from.depth as f64) / growing_for.as_secs_f64().max(1.0)),
        }
    }
}

#[test]
fn rates_and_growth_follow_the_samples() {
    let (mut history, start) = (History::default(), Instant::now());
    let sample =
        |step: u32| Sample { at: start + STEP * step, depth: 50 * u64::from(step), arrived: 150 * u64::from(step) };
    for step in 0..100 {
        assert!(history.step(sample(step).at, &[("q".into(), sample(step))].into(), &[]));
    }
    let trend = history.trend("q", sample(100));
    assert_eq!((trend.now.in_per_second, trend.now.out_per_second), (30.0, 20.0));
    assert_eq!((trend.points.len(), trend.growth), (HISTORY_POINTS, (STEP * 100, 10.0)));
}
