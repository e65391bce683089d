//! Whether nearly all of a service's or a connector's work is failing, and for how long it has been.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Shares are of about this many of the latest requests.
const SAMPLE: f64 = 40.0;
/// The share of failures that counts as nearly all.
const NEARLY_ALL: f64 = 0.8;
/// A run of failures is over once their share is below this. It is lower, so that chance does not end a run.
const RUN_ENDS_BELOW: f64 = 0.6;
/// So many failures are no accident, so their run lasts until something goes well, even with no more traffic.
const MANY: u64 = 20;
/// Fewer mistakes than this are not worth an operator's time.
const FEW: u64 = 3;
/// A success with no failure for this long is a recovery.
const RECOVERY: Duration = Duration::from_secs(2);
/// With no traffic for this long, a run of failures says nothing of the present.
const FORGOTTEN: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Served,
    /// It failed, but that may be its caller's own mistake.
    Refused,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Failing {
    pub span: Duration,
    pub may_be_callers: bool,
}

/// A success costs no lock.
#[derive(Default)]
pub struct Health {
    served: AtomicU64,
    run: Mutex<Option<Run>>,
}

struct Run {
    first: Instant,
    latest: Instant,
    /// The count of successes at `latest`.
    served: u64,
    failures: u64,
    /// Counts in which each request weighs less with every later one.
    recent: f64,
    recent_failures: f64,
    recent_refusals: f64,
}

impl Run {
    fn add(&mut self, successes: u64, failure: Option<Fate>) {
        let added = successes as f64 + f64::from(failure.is_some());
        let kept = (1.0 - 1.0 / SAMPLE).powf(added);
        self.recent = self.recent * kept + added;
        self.recent_failures = self.recent_failures * kept + f64::from(failure.is_some());
        self.recent_refusals = self.recent_refusals * kept + f64::from(failure == Some(Fate::Refused));
    }

    /// With the successes that have come since its latest failure.
    fn share(&self, served: u64) -> f64 {
        self.recent_failures / (self.recent + served.saturating_sub(self.served) as f64)
    }
}

impl Health {
    pub fn record(&self, fate: Fate) {
        if fate == Fate::Served {
            self.served.fetch_add(1, Relaxed);
        } else {
            self.record_failure(fate, Instant::now());
        }
    }

    fn record_failure(&self, fate: Fate, now: Instant) {
        let (mut run, served) = (self.run.lock(), self.served.load(Relaxed));
        run.take_if(|run| now - run.latest >= FORGOTTEN || run.share(served) < RUN_ENDS_BELOW);
        let fresh = Run {
            first: now,
            latest: now,
            served,
            failures: 0,
            recent: 0.0,
            recent_failures: 0.0,
            recent_refusals: 0.0,
        };
        let run = run.get_or_insert(fresh);
        run.add(served.saturating_sub(run.served), Some(fate));
        (run.latest, run.served, run.failures) = (now, served, run.failures + 1);
    }

    pub fn failing(&self, now: Instant) -> Option<Failing> {
        let (run, served) = (self.run.lock(), self.served.load(Relaxed));
        let run = run.as_ref().filter(|run| now - run.latest < FORGOTTEN && run.share(served) >= NEARLY_ALL)?;
        let has_recovered = served > run.served && now - run.latest >= RECOVERY;
        let may_be_callers = run.recent_refusals * 2.0 > run.recent_failures;
        let span = if run.failures >= MANY { now } else { run.latest } - run.first;
        (!has_recovered && (!may_be_callers || run.failures >= FEW)).then_some(Failing { span, may_be_callers })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten requests a second for 20 seconds, and then how it stands after `quiet` more.
    fn after(fate: impl Fn(u64) -> Fate, quiet: u64) -> Option<(u64, bool)> {
        let (health, start) = (Health::default(), Instant::now());
        for nth in 0..=200 {
            match fate(nth) {
                Fate::Served => health.record(Fate::Served),
                failure => health.record_failure(failure, start + Duration::from_millis(nth * 100)),
            }
        }
        let failing = health.failing(start + Duration::from_secs(20 + quiet))?;
        Some((failing.span.as_secs(), failing.may_be_callers))
    }

    #[test]
    fn nearly_all_must_fail_and_the_blame_follows_most_of_them() {
        assert_eq!(after(|_| Fate::Failed, 0), Some((20, false)));
        assert_eq!(after(|nth| if nth % 10 == 9 { Fate::Served } else { Fate::Refused }, 0), Some((20, true)));
        assert_eq!(after(|nth| if nth < 150 { Fate::Served } else { Fate::Failed }, 0), Some((5, false)));
        assert_eq!(after(|nth| if nth % 2 == 1 { Fate::Served } else { Fate::Failed }, 0), Some((0, false)));
    }

    #[test]
    fn a_run_outlasts_its_traffic_until_a_success_or_a_long_silence() {
        assert_eq!(after(|_| Fate::Failed, 30), Some((50, false)));
        assert_eq!(after(|_| Fate::Failed, 500), None);
        assert_eq!(after(|nth| if nth == 200 { Fate::Served } else { Fate::Failed }, 3), None);
        assert_eq!(after(|nth| if nth == 200 { Fate::Failed } else { Fate::Served }, 30), Some((0, false)));
    }
}
