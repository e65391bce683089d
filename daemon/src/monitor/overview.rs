//! Putting an overview together from the store's counts and the nodes' reports.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use raincheck_common::overview::{self, Node, NodeState, Overview, Queue};

use super::history::{Sample, Trend};
use super::warnings::{self, Evidence};
use super::{Monitor, Report};
use crate::config::Config;
use crate::limits::Overload;
use crate::model::{Millis, Name, time};
use crate::store::{self, CauseCount, Counts, LaneCount, Phase, Vitals};

/// Past this, the overview goes out with the counts that it had, and says that the store is in trouble.
const STORE_PATIENCE: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub struct Latest {
    pub made_at: Option<Instant>,
    pub overview: Arc<Overview>,
    counts: Counts,
    causes: Vec<CauseCount>,
    blocking_keys: BTreeMap<Name, u64>,
    vitals: Option<Vitals>,
    /// For each cause of retries: its count, and since when that has not gone down.
    retrying: HashMap<(Name, String), (u64, Instant)>,
}

impl Monitor {
    pub(super) async fn renew(&self, latest: &mut Latest) {
        let queue = &self.engine.queue;
        let read = tokio::time::timeout(STORE_PATIENCE, self.read_store(latest)).await;
        let unreadable =
            read.map_or_else(|_| Some("it is not answering".into()), |read| read.err().map(|error| error.to_string()));
        let runtime = self.engine.runtime.load_full();
        let (config, now, moment) = (&runtime.config, queue.now(), Instant::now());

        let mut lanes: BTreeMap<&Name, Vec<&LaneCount>> = config.queues.keys().map(|name| (name, Vec::new())).collect();
        for (lane, count) in &latest.counts {
            if config.queues.contains_key(&lane.queue) || count.depth() + count.of(Phase::Broken) > 0 {
                lanes.entry(&lane.queue).or_default().push(count);
            }
        }
        let strays = lanes.keys().filter(|name| !config.queues.contains_key(**name)).map(|name| (*name).clone());
        self.steering.note_strays(strays.collect()).await;
        let sample = |lanes: &[&LaneCount]| Sample {
            at: moment,
            depth: lanes.iter().map(|lane| lane.depth()).sum(),
            arrived: lanes.iter().map(|lane| lane.arrived).sum(),
        };
        let own = self.report();
        let mut history = self.history.lock();
        let stepped = history.step(
            moment,
            &lanes.iter().map(|(name, lanes)| ((*name).clone(), sample(lanes))).collect(),
            &own.pools,
        );
        let trends: Vec<_> = lanes.iter().map(|(name, lanes)| history.trend(name, sample(lanes))).collect();
        drop(history);
        let growth = lanes.keys().zip(&trends).map(|(name, trend)| (name.to_string(), trend.growth)).collect();
        let queues = lanes
            .iter()
            .zip(trends)
            .map(|((name, lanes), trend)| self.queue_row(config, name, lanes, trend, now))
            .collect();

        let (nodes, reports) = self.nodes(own, now);
        let mut overview = Overview {
            node: queue.node.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            at: time(now),
            started_at: time(self.started_at),
            store: self.store_row(latest, unreadable),
            queues,
            pools: reports.iter().flat_map(|report| report.pools.clone()).collect(),
            agents: reports.iter().flat_map(|report| report.agents.clone()).collect(),
            listeners: reports.iter().flat_map(|report| report.listeners.clone()).collect(),
            nodes,
            ..Overview::default()
        };
        let known: HashSet<_> = reports.iter().flat_map(|report| &report.targets).collect();
        let unknown = latest.counts.iter().filter(|(lane, count)| count.depth() > 0 && !known.contains(&lane.target));
        overview.warnings = warnings::all(&Evidence {
            overview: &overview,
            limits: &config.warnings,
            endpoints: &self.endpoints(),
            requestors: &reports.iter().flat_map(|report| report.requestors.clone()).collect::<Vec<_>>(),
            causes: &latest.causes,
            retrying_for: latest.retrying.iter().map(|(key, (_, since))| (key.clone(), moment - *since)).collect(),
            blocking_keys: &latest.blocking_keys,
            growth,
            unknown_targets: unknown.map(|(lane, count)| (lane.clone(), count.depth())).collect(),
            oldest_transaction: latest.vitals.as_ref().and_then(|vitals| vitals.oldest_transaction.clone()),
            overloads: Overload::ALL.into_iter().filter(|limit| limit.is_recent()).collect(),
        });
        latest.overview = Arc::new(overview);
        if stepped {
            latest.vitals = None;
            let meters = runtime
                .services
                .values()
                .map(|(_, meter)| meter)
                .chain(runtime.connectors.values().map(|(_, meter)| meter));
            meters.for_each(|meter| meter.tick(moment));
            runtime.packages.values().for_each(|package| package.tidy());
        }
    }

    async fn read_store(&self, latest: &mut Latest) -> store::Result<()> {
        let store = &self.engine.queue.store;
        latest.counts = store.counts().await?;
        let any = |phase| latest.counts.values().any(|lane| lane.of(phase) > 0);
        latest.causes = if any(Phase::Broken) || any(Phase::Waiting) { store.causes(200).await? } else { Vec::new() };
        let retrying = latest.causes.iter().filter(|cause| !cause.broken).map(|cause| {
            let key = (cause.queue.clone(), cause.cause.clone());
            // Those that are running just now have not gone anywhere.
            let running: u64 = latest
                .counts
                .iter()
                .filter(|(lane, _)| lane.queue == cause.queue)
                .map(|(_, n)| n.of(Phase::Running))
                .sum();
            let before = latest.retrying.get(&key).filter(|(most, _)| cause.count + running >= *most);
            (key, before.map_or((cause.count, Instant::now()), |(most, since)| (cause.count.max(*most), *since)))
        });
        latest.retrying = retrying.collect();
        // These two cost more, so they are read once a step, or when what they explain has just begun.
        if !any(Phase::Broken) || !any(Phase::Blocked) {
            latest.blocking_keys.clear();
        } else if latest.vitals.is_none()
            || latest.overview.queues.iter().all(|queue| queue.blocked == 0 || queue.broken == 0)
        {
            latest.blocking_keys = store.blocking_keys().await?;
        }
        if latest.vitals.is_none() {
            latest.vitals = Some(store.vitals().await?);
            store.sync_clock().await?;
        }
        Ok(())
    }

    fn store_row(&self, latest: &Latest, unreadable: Option<String>) -> overview::Store {
        let (queue, last) = (&self.engine.queue, &latest.overview.store);
        let (kind, location) = queue.store.describe();
        let (bytes, free_bytes) =
            latest.vitals.as_ref().map_or((last.bytes, last.free_bytes), |vitals| (vitals.bytes, vitals.free_bytes));
        let no_lease = || (!queue.lease.is_held()).then(|| "this node cannot renew its lease".to_owned());
        let (items, error) =
            (latest.counts.values().map(LaneCount::total).sum(), queue.trouble().or(unreadable).or_else(no_lease));
        overview::Store { kind: kind.into(), location, bytes, free_bytes, items, error }
    }

    fn queue_row(&self, config: &Config, name: &str, lanes: &[&LaneCount], trend: Trend, now: Millis) -> Queue {
        let (settings, (concurrency, rate)) = (self.steering.settings(), self.steering.limits(config, name));
        let sum = |phase| lanes.iter().map(|lane| lane.of(phase)).sum::<u64>();
        let (came, went) = (f64::from(trend.now.in_per_second), f64::from(trend.now.out_per_second));
        Queue {
            name: name.to_owned(),
            paused: settings.is_paused(name),
            scheduled: sum(Phase::Waiting) + sum(Phase::Blocked),
            blocked: sum(Phase::Blocked),
            running: sum(Phase::Running),
            broken: sum(Phase::Broken),
            oldest_seconds: lanes
                .iter()
                .filter_map(|lane| lane.earliest_due)
                .min()
                .map_or(0.0, |due| (now - due).max(0) as f64 / 1000.0),
            concurrency,
            rate,
            limited: settings.rate(name).is_some() || settings.concurrency(name).is_some(),
            max_depth: config.queues.get(name).and_then(|queue| queue.max_depth).map(Into::into),
            in_per_second: came,
            out_per_second: went,
            drain_seconds: (trend.now.depth > 0 && went > came).then(|| trend.now.depth as f64 / (went - came)),
            history: trend.points,
        }
    }

    /// Every node by name, and the reports of those that are live.
    fn nodes(&self, own: Report, now: Millis) -> (Vec<Node>, Vec<Report>) {
        let mut all: Vec<_> = self
            .others
            .lock()
            .iter()
            .map(|(node, report)| (node.name.clone(), node.live, node.seen_at, report.clone()))
            .collect();
        all.push((self.engine.queue.node.clone(), true, now, own));
        all.sort_by(|a, b| a.0.cmp(&b.0));
        let row = |(name, live, seen_at, report): &(String, bool, Millis, Report)| Node {
            name: name.clone(),
            state: match (live, report.draining) {
                (false, _) => NodeState::Lost,
                (true, true) => NodeState::Draining,
                (true, false) => NodeState::Live,
            },
            version: report.version.clone(),
            config_hash: report.config_hash.clone(),
            started_at: time(report.started_at),
            seen_at: time(*seen_at),
        };
        (
            all.iter().map(row).collect(),
            all.into_iter().filter(|(_, live, ..)| *live).map(|(.., report)| report).collect(),
        )
    }
}
