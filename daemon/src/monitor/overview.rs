//! Putting an overview together from the store's counts and the nodes' reports.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use raincheck_common::overview::{self, Node, NodeState, Overview, Queue};

use super::history::{Sample, Trend};
use super::readings::Readings;
use super::warnings::{self, Evidence};
use super::{Monitor, Report};
use crate::activity::Runtime;
use crate::config::Config;
use crate::limits::Overload;
use crate::model::{Millis, Name, time};
use crate::store::{Counts, LaneCount, Phase};

type Lanes<'a> = BTreeMap<&'a Name, Vec<&'a LaneCount>>;

/// Every configured queue, and any other that still has work in it.
fn by_queue<'a>(config: &'a Config, counts: &'a Counts) -> Lanes<'a> {
    let mut lanes: Lanes<'_> = config.queues.keys().map(|name| (name, Vec::new())).collect();
    for (lane, count) in counts {
        if config.queues.contains_key(&lane.queue) || count.depth() + count.of(Phase::Broken) > 0 {
            lanes.entry(&lane.queue).or_default().push(count);
        }
    }
    lanes
}

/// What else is done once for each point of history.
fn tick(runtime: &Runtime, moment: Instant) {
    runtime.services.values().for_each(|(_, meter)| meter.tick(moment));
    runtime.connectors.values().for_each(|(_, meter)| meter.tick(moment));
}

impl Monitor {
    pub(super) async fn make_overview(&self, readings: &mut Readings) -> Overview {
        let queue = &self.engine.queue;
        readings.renew(&queue.store).await;
        let runtime = self.engine.runtime.load_full();
        let (config, now, moment) = (&runtime.config, queue.now(), Instant::now());

        let lanes = by_queue(config, &readings.counts);
        let strays = lanes.keys().copied().filter(|name| !config.queues.contains_key(*name));
        *self.unconfigured_queues.lock() = strays.cloned().collect();

        let own = self.report();
        let samples: HashMap<_, _> =
            lanes.iter().map(|(&name, lanes)| (name.clone(), Sample::of(lanes, moment))).collect();
        let stepped = self.history.lock().step(moment, &samples, &own.pools);
        let (mut queues, mut growth) = (Vec::new(), HashMap::new());
        for (name, lanes) in lanes {
            let trend = self.history.lock().trend(name, samples[name]);
            growth.insert(name.to_string(), trend.growth);
            queues
                .push(Queue { stale: readings.failure.is_some(), ..self.queue_row(config, name, &lanes, trend, now) });
        }

        let (nodes, reports) = self.nodes(own, now);
        let mut overview = Overview {
            node: queue.node.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            at: time(now),
            started_at: time(self.cluster.started_at),
            store: self.store_row(readings),
            queues,
            pools: reports.iter().flat_map(|report| report.pools.clone()).collect(),
            agents: reports.iter().flat_map(|report| report.agents.clone()).collect(),
            listeners: reports.iter().flat_map(|report| report.listeners.clone()).collect(),
            nodes,
            ..Overview::default()
        };
        let known: HashSet<_> = reports.iter().flat_map(|report| &report.targets).collect();
        let unknown = readings.counts.iter().filter(|(lane, count)| count.depth() > 0 && !known.contains(&lane.target));
        overview.warnings = warnings::all(&Evidence {
            overview: &overview,
            limits: &config.warnings,
            endpoints: &self.endpoints(),
            requestors: &reports.iter().flat_map(|report| report.requestors.clone()).collect::<Vec<_>>(),
            causes: &readings.causes,
            retrying_for: readings.retrying_for(),
            blocking_keys: &readings.blocking_keys,
            growth,
            unknown_targets: unknown.map(|(lane, count)| (lane.clone(), count.depth())).collect(),
            oldest_transaction: readings.vitals.as_ref().and_then(|vitals| vitals.oldest_transaction.clone()),
            damage: readings.vitals.as_ref().and_then(|vitals| vitals.damage.as_deref()),
            incidents: &readings.incidents,
            is_restored: overview.queues.iter().any(|queue| self.rules.settings().is_paused_by_restore(&queue.name)),
            overloads: Overload::ALL.into_iter().filter(|limit| limit.is_recent()).collect(),
        });
        if stepped {
            readings.has_costly = false;
            tick(&runtime, moment);
        }
        overview
    }

    fn store_row(&self, readings: &Readings) -> overview::Store {
        let (queue, vitals) = (&self.engine.queue, readings.vitals.as_ref());
        let (kind, location) = queue.store.describe();
        let no_lease = || (!queue.has_lease()).then(|| "this node cannot renew its lease".to_owned());
        overview::Store {
            kind: kind.into(),
            location,
            bytes: vitals.map_or(0, |vitals| vitals.bytes),
            free_bytes: vitals.and_then(|vitals| vitals.free_bytes),
            items: readings.counts.values().map(LaneCount::total).sum(),
            error: queue.trouble().or_else(|| readings.failure.clone()).or_else(no_lease),
            stale_since: readings.failure.is_some().then(|| time(readings.counted_at.max(self.cluster.started_at))),
        }
    }

    fn queue_row(&self, config: &Config, name: &str, lanes: &[&LaneCount], trend: Trend, now: Millis) -> Queue {
        let (settings, (concurrency, rate)) = (self.rules.settings(), self.rules.limits(config, name));
        let sum = |phase| lanes.iter().map(|lane| lane.of(phase)).sum::<u64>();
        let earliest_due = lanes.iter().filter_map(|lane| lane.earliest_due).min();
        let (came, went) = (f64::from(trend.now.in_per_second), f64::from(trend.now.out_per_second));
        Queue {
            name: name.to_owned(),
            paused: settings.is_paused(name),
            scheduled: sum(Phase::Waiting) + sum(Phase::Parked) + sum(Phase::Blocked),
            blocked: sum(Phase::Blocked),
            running: sum(Phase::Running),
            broken: sum(Phase::Broken),
            oldest_seconds: earliest_due.map_or(0.0, |due| (now - due).max(0) as f64 / 1000.0),
            concurrency,
            rate,
            limited: settings.rate(name).is_some() || settings.concurrency(name).is_some(),
            max_depth: config.queues.get(name).and_then(|queue| queue.max_depth).map(Into::into),
            in_per_second: came,
            out_per_second: went,
            drain_seconds: (trend.now.depth > 0 && went > came).then(|| trend.now.depth as f64 / (went - came)),
            history: trend.points,
            stale: false,
        }
    }

    /// Every node by name, and the reports of those that are live.
    fn nodes(&self, own: Report, now: Millis) -> (Vec<Node>, Vec<Report>) {
        let row = |name: &str, live: bool, seen_at, report: &Report| Node {
            name: name.into(),
            state: match (live, report.draining) {
                (false, _) => NodeState::Lost,
                (true, true) => NodeState::Draining,
                (true, false) => NodeState::Live,
            },
            version: report.version.clone(),
            config_hash: report.config_hash.clone(),
            started_at: time(report.started_at),
            seen_at: time(seen_at),
        };
        let mut all = Vec::new();
        for (node, report) in self.others() {
            all.push((row(&node.name, node.live, node.seen_at, &report), node.live.then_some(report)));
        }
        all.push((row(&self.engine.queue.node, true, now, &own), Some(own)));
        all.sort_by(|(a, _), (b, _)| a.name.cmp(&b.name));
        let (nodes, reports): (_, Vec<_>) = all.into_iter().unzip();
        (nodes, reports.into_iter().flatten().collect())
    }
}
