//! What is wrong, in plain sentences. Each rule is a pure function of the evidence, listed in its file's `RULES`.

mod cluster;
mod queues;
#[cfg(test)]
mod tests;
mod traffic;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use raincheck_common::overview::{Endpoints, Level, Overview, Requestor, Warning, WarningCode};

use crate::config::Thresholds;
use crate::limits::Overload;
use crate::model::{Lane, Name};
use crate::store::{CauseCount, Incident};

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
    pub damage: Option<&'a str>,
    pub incidents: &'a [(Incident, String)],
    /// A queue is still paused because the store was restored.
    pub is_restored: bool,
    /// The limits that this node has lately run into.
    pub overloads: Vec<Overload>,
}

type Rule = fn(&Evidence<'_>) -> Vec<Warning>;

pub fn all(evidence: &Evidence<'_>) -> Vec<Warning> {
    let mut warnings: Vec<_> = cluster::RULES.iter().chain(traffic::RULES).flat_map(|rule| rule(evidence)).collect();
    for queue in &evidence.overview.queues {
        warnings.extend(queues::RULES.iter().filter_map(|rule| rule(evidence, queue)));
    }
    warnings.sort_by_key(|warning| (warning.level, warning.code));
    warnings
}

fn warn(code: WarningCode, kind: &str, name: &str, text: impl Into<String>) -> Warning {
    Warning { level: Level::Warning, code, target: format!("{kind} {name}"), text: text.into(), cause: None }
}

fn critical(warning: Warning) -> Warning {
    Warning { level: Level::Critical, ..warning }
}
