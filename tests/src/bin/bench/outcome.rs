//! What a scenario finds.

use std::ops::Add;
use std::time::Duration;

use crate::usage::Usage;

#[derive(Default)]
pub struct Outcome {
    pub flow: Option<Flow>,
    /// The baseline's, if that was measured again in turns with it.
    pub alongside: Option<Flow>,
    pub figures: Vec<Figure>,
}

/// Items passing through, and what they cost.
#[derive(Default)]
pub struct Flow {
    pub items: u64,
    /// From the first request until the last item was done.
    pub elapsed: Duration,
    /// Of each reply, shortest first. Empty if nobody was waiting.
    pub latencies: Vec<Duration>,
    pub daemon: Option<Usage>,
    /// PostgreSQL's processes. SQLite is part of the daemon.
    pub database: Option<Usage>,
    pub peak_memory: Option<u64>,
}

impl Flow {
    pub fn per_second(&self) -> f64 {
        self.items as f64 / self.elapsed.as_secs_f64()
    }

    pub fn percentile(&self, percent: usize) -> Option<Duration> {
        self.latencies.get(self.latencies.len() * percent / 100).copied()
    }

    /// Both as one, on the same stage.
    pub fn then(mut self, later: Self) -> Self {
        let sum = |earlier: Option<Usage>, later: Option<Usage>| earlier.into_iter().chain(later).reduce(Usage::add);
        self.latencies.extend(later.latencies);
        self.latencies.sort_unstable();
        Self {
            items: self.items + later.items,
            elapsed: self.elapsed + later.elapsed,
            latencies: self.latencies,
            daemon: sum(self.daemon, later.daemon),
            database: sum(self.database, later.database),
            peak_memory: later.peak_memory,
        }
    }

    pub fn with(self, figures: impl Into<Vec<Figure>>) -> Outcome {
        Outcome { flow: Some(self), alongside: None, figures: figures.into() }
    }
}

pub struct Figure {
    pub what: String,
    pub value: f64,
    pub unit: &'static str,
    /// Without one, it is set beside the baseline scenario's figure of the same name.
    pub baseline: Option<(&'static str, f64)>,
}

impl Figure {
    pub fn new(what: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { what: what.into(), value, unit, baseline: None }
    }

    pub fn time(what: impl Into<String>, time: Duration) -> Self {
        Self::new(what, in_millis(time), "ms")
    }

    pub fn size(what: impl Into<String>, bytes: u64) -> Self {
        Self::new(what, in_mebibytes(bytes), "MiB")
    }

    pub fn beside(self, name: &'static str, value: f64) -> Self {
        Self { baseline: Some((name, value)), ..self }
    }
}

pub fn median(times: impl IntoIterator<Item = Duration>) -> Duration {
    let mut times: Vec<_> = times.into_iter().collect();
    times.sort_unstable();
    times[times.len() / 2]
}

pub fn in_millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub fn in_mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

impl From<Flow> for Outcome {
    fn from(flow: Flow) -> Self {
        flow.with([])
    }
}

impl From<Vec<Figure>> for Outcome {
    fn from(figures: Vec<Figure>) -> Self {
        Self { figures, ..Self::default() }
    }
}
