//! Warnings about the store, the nodes and their listeners.

use bytesize::ByteSize;
use raincheck_common::numbers::{several, span};
use raincheck_common::overview::{Agent, Node, NodeState, Overview, Warning, WarningCode as Code};

use super::{Evidence, Rule, critical, warn};
use crate::limits::Overload;
use crate::model::Lane;
use crate::store::Incident;

pub const RULES: &[Rule] = &[store, repairs, incidents, nodes, overloaded, unknown_targets, listeners];

fn store(evidence: &Evidence<'_>) -> Vec<Warning> {
    let (store, limits) = (&evidence.overview.store, evidence.limits);
    let trouble = |text| warn(Code::StoreTrouble, "store", &store.kind, text);
    let mut warnings = Vec::new();
    if let Some(error) = &store.error {
        warnings.push(critical(trouble(format!("cannot be used, so requests that need it get 503: {error}"))));
    }
    if let Some(free) = store.free_bytes.filter(|free| *free < limits.free_space.0 as u64) {
        warnings.push(trouble(format!("its disk has only {} free", ByteSize(free))));
    }
    if let Some((age, whose)) = evidence.oldest_transaction.as_ref().filter(|(age, _)| *age > limits.old_transaction.0)
    {
        let age = span(age.as_secs_f64());
        warnings.push(trouble(format!("{whose} has had a transaction open for {age}, which holds back vacuum")));
    }
    warnings
}

fn repairs(evidence: &Evidence<'_>) -> Vec<Warning> {
    let about_store = |code, text: &str| warn(code, "store", &evidence.overview.store.kind, text);
    let damaged =
        |cause| critical(about_store(Code::StoreDamaged, &format!("is damaged: {cause}; run `raincheckd verify`")));
    let restored = "was restored, so its queues are paused: their items may have been done since the copy was made";
    let restored = evidence.is_restored.then(|| about_store(Code::StoreRestored, restored));
    evidence.damage.map(damaged).into_iter().chain(restored).collect()
}

fn incidents(evidence: &Evidence<'_>) -> Vec<Warning> {
    let rule = |(incident, text): &(Incident, String)| {
        let code = match incident {
            Incident::Disk | Incident::Files | Incident::Failover => Code::StoreTrouble,
            Incident::Clock => Code::ClockStepped,
            Incident::FrozenNode => Code::NodeFrozen,
            Incident::Crashes => Code::RepeatedCrashes,
        };
        warn(code, "store", &evidence.overview.store.kind, text)
    };
    evidence.incidents.iter().map(rule).collect()
}

fn nodes(evidence: &Evidence<'_>) -> Vec<Warning> {
    let Overview { nodes, node: here, at, .. } = evidence.overview;
    let own_hash = nodes.iter().find(|node| node.name == *here).map(|node| &node.config_hash);
    let live_named =
        |name: &str| nodes.iter().filter(|node| node.name == name && node.state != NodeState::Lost).count();
    let rule = |node: &Node| {
        let (code, text) = match node.state {
            NodeState::Lost => {
                let silence = span((*at - node.seen_at).as_seconds_f64());
                (Code::NodeLost, format!("has been silent for {silence}; its work has passed to the others"))
            }
            _ if live_named(&node.name) > 1 => {
                (Code::ConfigsDiffer, "another live node has this name; give each its own `node`".into())
            }
            NodeState::Draining => (Code::NodeDrained, "is drained, so it is not ready and claims nothing".into()),
            _ if !node.config_hash.is_empty() && Some(&node.config_hash) != own_hash => {
                (Code::ConfigsDiffer, format!("its configuration differs from that of {here}"))
            }
            NodeState::Live => return None,
        };
        Some(warn(code, "node", &node.name, text))
    };
    nodes.iter().filter_map(rule).collect()
}

fn overloaded(evidence: &Evidence<'_>) -> Vec<Warning> {
    let rule = |limit: &Overload| warn(Code::Overloaded, "node", &evidence.overview.node, limit.effect());
    evidence.overloads.iter().map(rule).collect()
}

fn unknown_targets(evidence: &Evidence<'_>) -> Vec<Warning> {
    let rule = |(lane, depth): &(Lane, u64)| {
        let text = format!("{} for the {}, which no live node knows", several(*depth, "item"), lane.target);
        warn(Code::UnknownTarget, "queue", &lane.queue, text)
    };
    evidence.unknown_targets.iter().map(rule).collect()
}

fn listeners(evidence: &Evidence<'_>) -> Vec<Warning> {
    let rule = |listener: &Agent| {
        let text = format!("is not connected on {}: {}", listener.node, listener.last_error.as_ref()?);
        Some(critical(warn(Code::ListenerDown, "listener", &listener.name, text)))
    };
    evidence.overview.listeners.iter().filter_map(rule).collect()
}
