//! What a node knows only of itself, and tells the others with each heartbeat.

use std::cmp::Ordering;

use raincheck_common::overview::{Agent, Connector, Endpoints, Pool, Requestor, Service};
use serde::{Deserialize, Serialize};

use super::Monitor;
use crate::config::CallMode;
use crate::model::{Millis, Target};

/// Of its requestors, a node tells of this many, the busiest.
const REQUESTORS_TOLD: usize = 50;

/// Nodes of two versions read each other's during an upgrade, so every field has a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub version: String,
    pub config_hash: String,
    pub started_at: Millis,
    pub draining: bool,
    pub targets: Vec<Target>,
    pub pools: Vec<Pool>,
    pub agents: Vec<Agent>,
    pub listeners: Vec<Agent>,
    pub requestors: Vec<Requestor>,
}

/// Active before idle, then the longest first.
fn busiest_first(a: &Requestor, b: &Requestor) -> Ordering {
    a.state.cmp(&b.state).then(b.seconds.total_cmp(&a.seconds))
}

impl Monitor {
    pub(super) fn report(&self) -> Report {
        let runtime = self.engine.runtime.load();
        let mut pools: Vec<_> = runtime.packages.values().flat_map(|package| package.pools()).collect();
        pools.sort_by(|a, b| (&a.package, a.kind).cmp(&(&b.package, b.kind)));
        let history = self.history.lock();
        pools.iter_mut().for_each(|pool| pool.per_second = history.pool_rate(pool));
        let mut requestors = self.own_requestors();
        requestors.truncate(REQUESTORS_TOLD);
        Report {
            version: env!("CARGO_PKG_VERSION").into(),
            config_hash: runtime.config.hash.clone(),
            started_at: self.started_at,
            draining: self.engine.is_draining(),
            targets: runtime.config.plans.keys().cloned().collect(),
            pools,
            agents: self.steering.agents(&runtime.config),
            listeners: self.steering.listeners(&runtime.config),
            requestors,
        }
    }

    fn own_requestors(&self) -> Vec<Requestor> {
        let mut all: Vec<_> =
            self.engine.runtime.load().packages.values().flat_map(|package| package.requestors()).collect();
        all.sort_by(busiest_first);
        all
    }

    /// All of this node's, and those that the others have told of.
    pub fn requestors(&self) -> Vec<Requestor> {
        let mut all = self.own_requestors();
        let others = self.others.lock();
        all.extend(others.iter().filter(|(node, _)| node.live).flat_map(|(_, report)| report.requestors.clone()));
        all.sort_by(busiest_first);
        all
    }

    pub fn endpoints(&self) -> Endpoints {
        let runtime = self.engine.runtime.load();
        let services = runtime.config.services.iter().map(|(name, service)| Service {
            name: name.to_string(),
            package: service.package.to_string(),
            mode: service.mode.name().into(),
            endpoint: service.endpoint(),
            traffic: runtime.services.get(name).map(|(_, meter)| meter.traffic()).unwrap_or_default(),
        });
        let connectors = runtime.config.connectors.keys().filter_map(|name| {
            let (connector, meter) = runtime.connectors.get(name)?;
            Some(Connector {
                name: name.to_string(),
                url: connector.config.destination(),
                mode: if connector.config.mode == CallMode::Queue { "queue" } else { "run" }.into(),
                rate: connector.config.rate,
                breaker: connector.breaker().map(Into::into),
                traffic: meter.traffic(),
            })
        });
        Endpoints { services: services.collect(), connectors: connectors.collect() }
    }
}
