//! The traffic of one service or connector.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raincheck_common::overview::Traffic;

/// Four to each doubling, so a percentile is within a fifth of the truth; from 1 µs to over four minutes.
const BUCKETS: usize = 112;
/// Percentiles and shares are of the last one to two of these.
const WINDOW: Duration = Duration::from_secs(30);
/// With no traffic for this long, a run of failures says nothing of the present.
const FORGOTTEN: Duration = Duration::from_secs(120);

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

pub struct Meter(Mutex<Readings>);

struct Readings {
    totals: Totals,
    /// The totals as they were one and two windows ago.
    marks: [Totals; 2],
    marked_at: Instant,
    /// When, and the count and the errors then.
    last_tick: (Instant, u64, u64),
    /// The first and the latest tick of a run in which nothing has gone well.
    failing: Option<(Instant, Instant)>,
    per_second: f64,
}

impl Default for Meter {
    fn default() -> Self {
        let now = Instant::now();
        let (totals, marks) = (Totals::ZERO, [Totals::ZERO; 2]);
        Self(Mutex::new(Readings {
            totals,
            marks,
            marked_at: now,
            last_tick: (now, 0, 0),
            failing: None,
            per_second: 0.0,
        }))
    }
}

impl Meter {
    pub fn record(&self, took: Duration, mark: Mark) {
        let bucket = ((took.as_secs_f32() * 1e6).log2() * 4.0) as usize;
        let totals = &mut self.0.lock().totals;
        totals.count += 1;
        totals.errors += u64::from(mark == Mark::Failed);
        totals.queued += u64::from(mark == Mark::Queued);
        totals.spent += took;
        totals.buckets[bucket.min(BUCKETS - 1)] += 1;
    }

    /// Call it every few seconds.
    pub fn tick(&self, now: Instant) {
        let readings = &mut *self.0.lock();
        let Totals { count, errors, .. } = readings.totals;
        let (then, count_then, errors_then) = std::mem::replace(&mut readings.last_tick, (now, count, errors));
        readings.per_second = (count - count_then) as f64 / (now - then).as_secs_f64().max(0.001);
        readings.failing = match count - count_then {
            0 => readings.failing.filter(|(_, latest)| now - *latest < FORGOTTEN),
            new if new == errors - errors_then => Some((readings.failing.map_or(now, |(first, _)| first), now)),
            _ => None,
        };
        if now - readings.marked_at >= WINDOW {
            readings.marks[1] = std::mem::replace(&mut readings.marks[0], readings.totals.clone());
            readings.marked_at = now;
        }
    }

    pub fn totals(&self) -> Totals {
        self.0.lock().totals.clone()
    }

    pub fn traffic(&self) -> Traffic {
        let Readings { totals, marks: [_, before], per_second, failing, .. } = &*self.0.lock();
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
        Traffic {
            total: totals.count,
            errors: totals.errors,
            queued: totals.queued,
            per_second: *per_second,
            p50_ms: percentile(0.5),
            p99_ms: percentile(0.99),
            error_share: share(totals.errors - before.errors),
            queued_share: share(totals.queued - before.queued),
            failing_seconds: failing.map(|(first, latest)| (latest - first).as_secs_f64()),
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

#[test]
fn a_run_of_failures_ends_with_one_success_or_a_long_silence() {
    let (meter, start) = (Meter::default(), Instant::now());
    let after = |seconds, marks: &[Mark]| {
        marks.iter().for_each(|mark| meter.record(Duration::ZERO, *mark));
        meter.tick(start + Duration::from_secs(seconds));
        meter.traffic().failing_seconds
    };
    assert_eq!([after(5, &[Mark::Failed]), after(10, &[]), after(15, &[Mark::Failed])], [0.0, 0.0, 10.0].map(Some));
    assert_eq!(after(20, &[Mark::Failed, Mark::Done]), None);
    assert_eq!([after(25, &[Mark::Failed]), after(500, &[])], [Some(0.0), None]);
}
