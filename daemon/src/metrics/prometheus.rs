//! The figures as Prometheus text. Every label is a name from the configuration or one of a fixed few, so a caller
//! cannot add a series.

use std::collections::BTreeMap;
use std::fmt::Result;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;
use raincheck_common::overview::{Level, NodeState, Overview, Pool, Queue};

use super::Totals;
use crate::limits::{CALLERS, Overload, REPLIES, REQUESTS};
use crate::model::{Name, parsed_bytes};

#[derive(Debug)]
pub struct Snapshot {
    pub overview: Arc<Overview>,
    pub services: BTreeMap<Name, Totals>,
    pub connectors: BTreeMap<Name, Totals>,
}

type Labels<'a> = Vec<(&'a str, &'a str)>;
/// A name, a type, help, and how to read it from a row.
type Column<Row> = (&'static str, MetricType, &'static str, fn(&Row) -> f64);

const QUEUES: [Column<Queue>; 7] = [
    ("queue_scheduled", Gauge, "Items waiting to run", |queue| queue.scheduled as f64),
    ("queue_blocked", Gauge, "Scheduled items behind another with their key", |queue| queue.blocked as f64),
    ("queue_running", Gauge, "Items being attempted", |queue| queue.running as f64),
    ("queue_broken", Gauge, "Items that need an operator", |queue| queue.broken as f64),
    ("queue_oldest_seconds", Gauge, "The wait of the item that has been due longest", |queue| queue.oldest_seconds),
    ("queue_paused", Gauge, "1 while it is paused", |queue| queue.paused.into()),
    ("queue_concurrency", Gauge, "The most items that one node runs at once", |queue| queue.concurrency.into()),
];

const POOLS: [Column<Pool>; 6] = [
    ("pool_active", Gauge, "Requestors in use", |pool| pool.active as f64),
    ("pool_idle", Gauge, "Requestors kept warm", |pool| pool.idle as f64),
    ("pool_waiting", Gauge, "Requests waiting for a requestor", |pool| pool.waiting as f64),
    ("pool_timeouts", Counter, "Requests that got no requestor in time", |pool| pool.timeouts as f64),
    ("pool_sessions", Gauge, "Open sessions", |pool| pool.sessions as f64),
    ("pool_refused", Counter, "Callers answered with 401 or 403", |pool| pool.refused as f64),
];

const NODE: [Column<Overview>; 7] = [
    ("start_time_seconds", Gauge, "When this node started", |all| all.started_at.timestamp() as f64),
    ("live_nodes", Gauge, "Nodes that hold a lease", |all| {
        all.nodes.iter().filter(|node| node.state != NodeState::Lost).count() as f64
    }),
    ("store_up", Gauge, "1 while this node can use the store", |all| all.store.error.is_none().into()),
    ("store_size_bytes", Gauge, "The size of the store", |all| all.store.bytes as f64),
    ("store_items", Gauge, "Items kept, in any status", |all| all.store.items as f64),
    ("connections", Gauge, "Connections from callers, and HTTP/2 requests under way", |_| CALLERS.taken() as f64),
    ("max_connections", Gauge, "The limit on those", |_| CALLERS.most() as f64),
];

impl Snapshot {
    pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

    pub fn text(self) -> std::result::Result<String, std::fmt::Error> {
        let (mut registry, mut text) = (Registry::with_prefix("raincheck"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).map(|()| text)
    }
}

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder) -> Result {
        let (mut out, all) = (Families(encoder), &*self.overview);
        let build = vec![("version", &*all.version), ("node", &*all.node)];
        out.family("build_info", Gauge, "Always 1", [(build, 1.0)])?;
        out.table(&NODE, &[(Vec::new(), all)])?;
        let free = all.store.free_bytes.map(|free| (Vec::new(), free as f64));
        out.family("store_free_bytes", Gauge, "Free space on the SQLite store's disk", free)?;

        let held = [("requests", REQUESTS.held()), ("replies", REPLIES.held()), ("parsed", parsed_bytes())];
        let held = held.map(|(kind, bytes)| (vec![("kind", kind)], bytes as f64));
        out.family("buffered_bytes", Gauge, "Long bodies held in memory", held)?;
        let overloads = Overload::ALL.map(|limit| (vec![("limit", limit.name())], limit.count() as f64));
        out.family("overloads", Counter, "Times that a limit refused or held up work", overloads)?;

        let mut warnings = BTreeMap::<_, f64>::new();
        for warning in &all.warnings {
            // A requestor's name is new each time.
            let target = if warning.target.starts_with("requestor ") { "requestor" } else { &warning.target };
            let level = if warning.level == Level::Critical { "critical" } else { "warning" };
            *warnings.entry((level, warning.code.to_string(), target)).or_default() += 1.0;
        }
        let warnings = warnings.iter().map(|((level, code, target), count)| {
            (vec![("level", *level), ("code", &**code), ("target", *target)], *count)
        });
        out.family("warnings", Gauge, "The warnings that raincheck status shows", warnings)?;

        out.table(&QUEUES, &all.queues.iter().map(|queue| (vec![("queue", &*queue.name)], queue)).collect::<Vec<_>>())?;
        let pools = all.pools.iter().filter(|pool| pool.node == all.node);
        let pools = pools.map(|pool| (vec![("package", &*pool.package), ("kind", pool.kind.name())], pool));
        out.table(&POOLS, &pools.collect::<Vec<_>>())?;
        out.traffic("service", "requests", &["succeeded", "failed", "queued"], &self.services)?;
        out.traffic("connector", "calls", &["answered", "failed"], &self.connectors)
    }
}

struct Families<'a>(DescriptorEncoder<'a>);

impl Families<'_> {
    fn family<'l>(
        &mut self,
        name: &str,
        kind: MetricType,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'l>, f64)>,
    ) -> Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| {
            let mut one = family.encode_family(&labels)?;
            match kind {
                Counter => one.encode_counter::<NoLabelSet, _, f64>(&value, None),
                _ => one.encode_gauge(&value),
            }
        })
    }

    fn table<Row>(&mut self, columns: &[Column<Row>], rows: &[(Labels<'_>, &Row)]) -> Result {
        columns.iter().try_for_each(|(name, kind, help, read)| {
            self.family(name, *kind, help, rows.iter().map(|(labels, row)| (labels.clone(), read(row))))
        })
    }

    fn traffic(&mut self, kind: &str, unit: &str, outcomes: &[&str], meters: &BTreeMap<Name, Totals>) -> Result {
        let counts = meters.iter().flat_map(|(name, Totals { count, errors, queued, .. })| {
            let counts = outcomes.iter().zip([count - errors - queued, *errors, *queued]);
            counts.map(move |(outcome, count)| (vec![(kind, &**name), ("outcome", *outcome)], count as f64))
        });
        self.family(&format!("{kind}_{unit}"), Counter, &format!("The {unit} that have ended"), counts)?;
        let name = format!("{kind}_duration_seconds");
        let mut family = self.0.encode_descriptor(&name, &format!("How long {unit} took"), None, Histogram)?;
        meters.iter().try_for_each(|(name, totals)| {
            let (labels, seconds) = ([(kind, &**name)], totals.spent.as_secs_f64());
            family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(seconds, totals.count, &coarse(totals), None)
        })
    }
}

/// One bucket to each doubling, from half a millisecond to about a minute.
fn coarse(totals: &Totals) -> Vec<(f64, u64)> {
    let bounds = (9..=26).map(|power| f64::from(1 << power) / 1e6).chain([f64::INFINITY]);
    let mut fine = totals.buckets().peekable();
    let gather = |bound: f64| {
        // The fine bounds were rounded on their way here, and are a fifth apart.
        let within = std::iter::from_fn(|| fine.next_if(|(upper, _)| upper.as_secs_f64() < bound * 1.01));
        (bound, within.map(|(_, count)| count).sum())
    };
    bounds.map(gather).collect()
}
