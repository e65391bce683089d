//! What is wrong, in plain sentences. Each rule is a function of the evidence; a new warning is a new rule in [`all`].

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bytesize::ByteSize;
use raincheck_common::overview::{
    AgentState, Endpoints, Level, NodeState, Overview, Queue, Requestor, Traffic, Warning, WarningCode as Code,
};

use crate::config::Thresholds;
use crate::limits::Overload;
use crate::model::{Lane, Name};
use crate::store::CauseCount;

pub struct Evidence<'a> {
    pub overview: &'a Overview,
    pub limits: &'a Thresholds,
    pub endpoints: &'a Endpoints,
    pub requestors: &'a [Requestor],
    /// The most common first.
    pub causes: &'a [CauseCount],
    /// By queue and cause: how long its retrying items have not got fewer.
    pub retrying_for: HashMap<(Name, String), Duration>,
    pub blocking_keys: &'a BTreeMap<Name, u64>,
    /// By queue: how long it has been growing, and by how many a second.
    pub growth: HashMap<String, (Duration, f64)>,
    /// Lanes whose target no live node knows, with their depths.
    pub unknown_targets: Vec<(Lane, u64)>,
    pub oldest_transaction: Option<(Duration, String)>,
    /// The limits that this node has lately run into.
    pub overloads: Vec<Overload>,
}

pub fn all(evidence: &Evidence<'_>) -> Vec<Warning> {
    let queue_rules = [full, held_up, too_old, retrying, growing, breaking, key_blocked];
    let rules = [store, nodes, unknown_targets, listeners, pools, long_running, breakers, slow, overloaded];
    let of_queues =
        evidence.overview.queues.iter().flat_map(|queue| queue_rules.map(|rule| rule(evidence, queue))).flatten();
    let mut warnings: Vec<_> = rules.iter().flat_map(|rule| rule(evidence)).chain(of_queues).collect();
    // One outage is one warning: a growing backlog already names the cause of its retries.
    let growing: Vec<_> = warnings
        .iter()
        .filter(|w| w.code == Code::BacklogGrowing)
        .map(|w| (w.target.clone(), w.cause.clone()))
        .collect();
    warnings.retain(|w| w.code != Code::ItemsRetrying || !growing.contains(&(w.target.clone(), w.cause.clone())));
    warnings.sort_by_key(|warning| (warning.level, warning.code));
    warnings
}

fn warn(code: Code, kind: &str, name: &str, text: String) -> Warning {
    Warning { level: Level::Warning, code, target: format!("{kind} {name}"), text, cause: None }
}

fn critical(code: Code, kind: &str, name: &str, text: String) -> Warning {
    Warning { level: Level::Critical, ..warn(code, kind, name, text) }
}

/// In its largest unit: `14m`.
fn about(seconds: f64) -> String {
    let (size, unit) = [(86_400.0, "d"), (3600.0, "h"), (60.0, "m")]
        .into_iter()
        .find(|(size, _)| seconds >= 2.0 * size)
        .unwrap_or((1.0, "s"));
    if seconds < 1.0 { format!("{:.0}ms", seconds * 1000.0) } else { format!("{:.0}{unit}", seconds / size) }
}

fn items(count: u64) -> String {
    if count == 1 { "1 item".into() } else { format!("{count} items") }
}

fn store(evidence: &Evidence<'_>) -> Vec<Warning> {
    let (store, limits) = (&evidence.overview.store, evidence.limits);
    let unusable =
        store.error.as_ref().map(|error| format!("cannot be used, so requests that need it get 503: {error}"));
    let nearly_full = (store.free_bytes.filter(|free| *free < limits.free_space.0 as u64))
        .map(|free| format!("its disk has only {} free", ByteSize(free)));
    let held_back =
        evidence.oldest_transaction.as_ref().filter(|(age, _)| *age > limits.old_transaction.0).map(|(age, whose)| {
            format!("{whose} has had a transaction open for {}, which holds back vacuum", about(age.as_secs_f64()))
        });
    let mild =
        nearly_full.into_iter().chain(held_back).map(|text| warn(Code::StoreTrouble, "store", &store.kind, text));
    unusable.map(|text| critical(Code::StoreTrouble, "store", &store.kind, text)).into_iter().chain(mild).collect()
}

fn nodes(evidence: &Evidence<'_>) -> Vec<Warning> {
    let Overview { nodes, node: here, at, .. } = evidence.overview;
    let own_hash = nodes.iter().find(|node| node.name == *here).map(|node| &node.config_hash);
    let rule = |node: &raincheck_common::overview::Node| match node.state {
        NodeState::Lost => {
            let text = format!(
                "has been silent for {}; its work has passed to the others",
                about((*at - node.seen_at).as_seconds_f64())
            );
            Some(warn(Code::NodeLost, "node", &node.name, text))
        }
        _ if nodes.iter().filter(|other| other.name == node.name && other.state != NodeState::Lost).count() > 1 => {
            Some(warn(
                Code::ConfigsDiffer,
                "node",
                &node.name,
                "another live node has this name; give each its own `node`".into(),
            ))
        }
        NodeState::Draining => Some(warn(
            Code::NodeDrained,
            "node",
            &node.name,
            "is drained, so it is not ready and claims nothing".into(),
        )),
        _ if !node.config_hash.is_empty() && Some(&node.config_hash) != own_hash => Some(warn(
            Code::ConfigsDiffer,
            "node",
            &node.name,
            format!("its configuration differs from that of {here}"),
        )),
        _ => None,
    };
    nodes.iter().filter_map(rule).collect()
}

fn unknown_targets(evidence: &Evidence<'_>) -> Vec<Warning> {
    let rule = |(lane, depth): &(Lane, u64)| {
        warn(
            Code::UnknownTarget,
            "queue",
            &lane.queue,
            format!("{} for the {}, which no live node knows", items(*depth), lane.target),
        )
    };
    evidence.unknown_targets.iter().map(rule).collect()
}

fn listeners(evidence: &Evidence<'_>) -> Vec<Warning> {
    let down =
        evidence.overview.listeners.iter().filter_map(|listener| Some((listener, listener.last_error.as_ref()?)));
    down.map(|(listener, error)| {
        critical(
            Code::ListenerDown,
            "listener",
            &listener.name,
            format!("is not connected on {}: {error}", listener.node),
        )
    })
    .collect()
}

fn pools(evidence: &Evidence<'_>) -> Vec<Warning> {
    let limit = evidence.limits.exhausted.0.as_secs_f64();
    let exhausted = evidence.overview.pools.iter().filter(|pool| pool.waiting > 0 && pool.exhausted_seconds >= limit);
    exhausted
        .map(|pool| {
            let (active, span, waiting) = (pool.active, about(pool.exhausted_seconds), pool.waiting);
            let text = format!("all {active} requestors on {} busy for {span}; {waiting} waiting", pool.node);
            warn(Code::PoolExhausted, "package", &pool.package, text)
        })
        .collect()
}

/// One for each package: its longest.
fn long_running(evidence: &Evidence<'_>) -> Vec<Warning> {
    let limit = evidence.limits.long_running.0.as_secs_f64();
    let mut longest = BTreeMap::new();
    for requestor in
        evidence.requestors.iter().filter(|requestor| requestor.state == "active" && requestor.seconds > limit)
    {
        longest.entry(&requestor.package).or_insert(requestor);
    }
    let rule = |requestor: &Requestor| {
        let (service, step) =
            (requestor.service.as_deref().unwrap_or("a request"), requestor.step.as_deref().unwrap_or("its start"));
        warn(
            Code::LongRunning,
            "requestor",
            &requestor.id,
            format!("has been on {service} for {}, at {step}", about(requestor.seconds)),
        )
    };
    longest.into_values().map(rule).collect()
}

fn breakers(evidence: &Evidence<'_>) -> Vec<Warning> {
    let open = evidence
        .endpoints
        .connectors
        .iter()
        .filter(|connector| connector.breaker.as_ref().is_some_and(|state| state != "closed"));
    open.map(|connector| {
        warn(
            Code::BreakerOpen,
            "connector",
            &connector.name,
            "its breaker is open, so calls to it are held back".into(),
        )
    })
    .collect()
}

fn slow(evidence: &Evidence<'_>) -> Vec<Warning> {
    let rule = |(kind, name, traffic): (&str, &String, &Traffic)| {
        let seconds =
            traffic.p99_ms.map(|ms| ms / 1000.0).filter(|seconds| *seconds > evidence.limits.slow.0.as_secs_f64())?;
        Some(warn(Code::Slow, kind, name, format!("is slow: its 99th percentile is {}", about(seconds))))
    };
    let Endpoints { services, connectors } = evidence.endpoints;
    let services = services.iter().map(|service| ("service", &service.name, &service.traffic));
    services
        .chain(connectors.iter().map(|connector| ("connector", &connector.name, &connector.traffic)))
        .filter_map(rule)
        .collect()
}

fn overloaded(evidence: &Evidence<'_>) -> Vec<Warning> {
    let rule = |limit: &Overload| warn(Code::Overloaded, "node", &evidence.overview.node, limit.effect().into());
    evidence.overloads.iter().map(rule).collect()
}

impl Evidence<'_> {
    /// Whether something should be taking its items just now.
    fn is_drained(&self, queue: &Queue) -> bool {
        let mut agents = self.overview.agents.iter().filter(|agent| agent.queues.contains(&queue.name));
        !queue.paused && agents.any(|agent| agent.state == AgentState::Running && agent.schedule.is_none())
    }

    fn causes_in(&self, queue: &Queue, broken: bool) -> impl Iterator<Item = &CauseCount> {
        self.causes.iter().filter(move |cause| *cause.queue == queue.name && cause.broken == broken)
    }
}

fn full(_: &Evidence<'_>, queue: &Queue) -> Option<Warning> {
    let most = queue.max_depth.filter(|most| queue.scheduled + queue.running >= *most)?;
    Some(critical(
        Code::QueueFull,
        "queue",
        &queue.name,
        format!("is at its max_depth of {most}, so new requests get 503"),
    ))
}

fn held_up(evidence: &Evidence<'_>, queue: &Queue) -> Option<Warning> {
    let waiting = (queue.scheduled > 0).then(|| items(queue.scheduled))?;
    if queue.paused {
        return Some(warn(Code::QueuePaused, "queue", &queue.name, format!("is paused with {waiting} waiting")));
    }
    let agents: Vec<_> = evidence.overview.agents.iter().filter(|agent| agent.queues.contains(&queue.name)).collect();
    match agents.first() {
        _ if agents.iter().any(|agent| agent.state == AgentState::Running) => None,
        Some(agent) => Some(warn(
            Code::AgentStopped,
            "agent",
            &agent.name,
            format!("is stopped with {waiting} waiting in {}", queue.name),
        )),
        None => Some(warn(
            Code::AgentStopped,
            "queue",
            &queue.name,
            format!("has {waiting} waiting, and its agent is on no live node"),
        )),
    }
}

fn too_old(evidence: &Evidence<'_>, queue: &Queue) -> Option<Warning> {
    (evidence.is_drained(queue) && queue.oldest_seconds > evidence.limits.oldest.0.as_secs_f64()).then(|| {
        let outlook = queue.drain_seconds.map(|seconds| format!("; it will be empty in about {}", about(seconds)));
        let text = format!("its oldest item has waited {}", about(queue.oldest_seconds));
        match outlook {
            Some(outlook) => warn(Code::OldestTooOld, "queue", &queue.name, text + &outlook),
            None => critical(Code::OldestTooOld, "queue", &queue.name, text + ", and it is not shrinking"),
        }
    })
}

fn retrying(evidence: &Evidence<'_>, queue: &Queue) -> Option<Warning> {
    evidence.causes_in(queue, false).filter(|_| evidence.is_drained(queue)).find_map(|cause| {
        let span = evidence
            .retrying_for
            .get(&(cause.queue.clone(), cause.cause.clone()))
            .filter(|span| **span > evidence.limits.oldest.0)?;
        let text = format!(
            "{} retrying for {} with no headway: {}",
            items(cause.count),
            about(span.as_secs_f64()),
            cause.cause
        );
        Some(Warning { cause: Some(cause.cause.clone()), ..warn(Code::ItemsRetrying, "queue", &queue.name, text) })
    })
}

fn growing(evidence: &Evidence<'_>, queue: &Queue) -> Option<Warning> {
    let (span, rate) = *evidence.growth.get(&queue.name)?;
    let failing = evidence.causes_in(queue, false).next();
    // Calls that are only waiting out their `delay` are no backlog.
    let behind = queue.oldest_seconds >= 1.0 || failing.is_some();
    let limits = evidence.limits;
    (evidence.is_drained(queue)
        && behind
        && rate > 0.0
        && span >= limits.growing.0
        && queue.scheduled >= limits.backlog)
        .then(|| {
            let why = failing.map(|cause| format!(": {}", cause.cause)).unwrap_or_default();
            let text = format!(
                "its backlog of {} has grown by {rate:.0}/s for {}{why}",
                queue.scheduled,
                about(span.as_secs_f64())
            );
            Warning {
                cause: failing.map(|cause| cause.cause.clone()),
                ..warn(Code::BacklogGrowing, "queue", &queue.name, text)
            }
        })
}

fn breaking(evidence: &Evidence<'_>, queue: &Queue) -> Option<Warning> {
    let top = evidence.causes_in(queue, true).next().filter(|_| queue.broken >= evidence.limits.broken)?;
    let text = match top.count >= queue.broken {
        true => format!("{} broken: {}", items(queue.broken), top.cause),
        false => format!("{} broken, {} of them by {}", items(queue.broken), top.count, top.cause),
    };
    Some(Warning { cause: Some(top.cause.clone()), ..warn(Code::ItemsBreaking, "queue", &queue.name, text) })
}

fn key_blocked(evidence: &Evidence<'_>, queue: &Queue) -> Option<Warning> {
    let text = match evidence.blocking_keys.get(queue.name.as_str())? {
        1 => "a broken item is holding up later items with its key".into(),
        count => format!("{count} broken items are holding up later items with their keys"),
    };
    Some(critical(Code::KeyBlocked, "queue", &queue.name, text))
}
