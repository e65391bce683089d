//! The traffic of one service or connector.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raincheck_common::overview::Traffic;

use super::Health;

/// Four to each doubling, so a percentile is within a fifth of the truth; from 1 µs to over four minutes.
const BUCKETS: usize = 112;
/// Percentiles and shares are of the last one to two of these.
const WINDOW: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Done,
    Queued,
    Failed,
}

#[derive(Clone, Debug)]
pub struct Totals {
    pub count: u64,
    pub errors: u64,
    pub queued: u64,
    pub spent: Duration,
    buckets: [u64; BUCKETS],
}

impl Totals {
    const ZERO: Self = Self { count: 0, errors: 0, queued: 0, spent: Duration::ZERO, buckets: [0; BUCKETS] };

    /// Each bucket's upper bound, and how many fell in it.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        (1..)
            .zip(self.buckets)
            .map(|(nth, count)| (Duration::from_secs_f64((f64::from(nth) / 4.0).exp2() / 1e6), count))
    }
}

pub struct Meter {
    readings: Mutex<Readings>,
    /// Of a connector's calls, or of the first attempt at each of a service's requests.
    pub work: Health,
    /// Of a service's requests, some of which are turned away with no attempt.
    pub intake: Health,
}

struct Readings {
    totals: Totals,
    /// The totals as they were one and two windows ago.
    marks: [Totals; 2],
    marked_at: Instant,
    /// When, and the count then.
    last_tick: (Instant, u64),
    per_second: f64,
}

impl Default for Meter {
    fn default() -> Self {
        let now = Instant::now();
        let (totals, marks) = (Totals::ZERO, [Totals::ZERO; 2]);
        let readings = Mutex::new(Readings { totals, marks, marked_at: now, last_tick: (now, 0), per_second: 0.0 });
        Self { readings, work: Health::default(), intake: Health::default() }
    }
}

impl Meter {
    pub fn record(&self, took: Duration, mark: Mark) {
        let bucket = ((took.as_secs_f32() * 1e6).log2() * 4.0) as usize;
        let totals = &mut self.readings.lock().totals;
        totals.count += 1;
        totals.errors += u64::from(mark == Mark::Failed);
        totals.queued += u64::from(mark == Mark::Queued);
        totals.spent += took;
        totals.buckets[bucket.min(BUCKETS - 1)] += 1;
    }

    /// Call it every few seconds.
    pub fn tick(&self, now: Instant) {
        let readings = &mut *self.readings.lock();
        let count = readings.totals.count;
        let (then, count_then) = std::mem::replace(&mut readings.last_tick, (now, count));
        readings.per_second = (count - count_then) as f64 / (now - then).as_secs_f64().max(0.001);
        if now - readings.marked_at >= WINDOW {
            readings.marks[1] = std::mem::replace(&mut readings.marks[0], readings.totals.clone());
            readings.marked_at = now;
        }
    }

    pub fn totals(&self) -> Totals {
        self.readings.lock().totals.clone()
    }

    pub fn traffic(&self) -> Traffic {
        let Readings { totals, marks: [_, before], per_second, .. } = &*self.readings.lock();
        let recent = totals.count - before.count;
        let percentile = |share: f64| {
            let mut left = (recent as f64 * share).ceil() as u64;
            let mut buckets = totals.buckets().zip(before.buckets).take_while(|_| recent > 0);
            let ((bound, _), _) = buckets.find(|((_, now), then)| {
                left = left.saturating_sub(now - then);
                left == 0
            })?;
            Some(bound.as_secs_f64() * 1000.0)
        };
        let share = |count: u64| count as f64 / recent.max(1) as f64;
        let failing = [&self.work, &self.intake].into_iter().filter_map(|health| health.failing(Instant::now()));
        let failing = failing.max_by_key(|failing| (failing.span.as_secs(), !failing.may_be_callers));
        Traffic {
            total: totals.count,
            errors: totals.errors,
            queued: totals.queued,
            per_second: *per_second,
            p50_ms: percentile(0.5),
            p99_ms: percentile(0.99),
            error_share: share(totals.errors - before.errors),
            queued_share: share(totals.queued - before.queued),
            failing_seconds: failing.map(|failing| failing.span.as_secs_f64()),
            failures_may_be_callers: failing.is_some_and(|failing| failing.may_be_callers),
        }
    }
}

#[test]
fn percentiles_are_close_and_old_traffic_is_forgotten() {
    let (meter, start) = (Meter::default(), Instant::now());
    (1..=100).for_each(|ms| meter.record(Duration::from_millis(ms), if ms > 75 { Mark::Failed } else { Mark::Done }));
    let traffic = meter.traffic();
    assert!((50.0..60.0).contains(&traffic.p50_ms.unwrap()) && (99.0..119.0).contains(&traffic.p99_ms.unwrap()));
    assert_eq!(traffic.error_share, 0.25);
    (1..=2).for_each(|windows| meter.tick(start + WINDOW * windows));
    assert_eq!((meter.traffic().p50_ms, meter.traffic().total), (None, 100));
}
