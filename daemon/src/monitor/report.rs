//! What a node knows only of itself, and tells the others with each heartbeat.

use std::cmp::Ordering;

use raincheck_common::overview::{Agent, AgentState, Connector, Endpoints, Pool, Requestor, Service};
use serde::{Deserialize, Serialize};

use super::Monitor;
use crate::activity::Listening;
use crate::agent::Switch;
use crate::config::{self, CallMode, Config, SERVICE_AGENT};
use crate::model::{Millis, Target, TargetKind, time};
use crate::store::NodeRow;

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
    pub fn report(&self) -> Report {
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
            started_at: self.cluster.started_at,
            draining: self.engine.is_draining(),
            targets: runtime.config.plans.keys().cloned().collect(),
            pools,
            agents: self.agents(&runtime.config),
            listeners: self.listeners(&runtime.config),
            requestors,
        }
    }

    /// Returns the other nodes, each with its latest report.
    pub(super) fn others(&self) -> impl Iterator<Item = (NodeRow, Report)> {
        self.cluster.others().into_iter().map(|it| (it.node, serde_json::from_value(it.report).unwrap_or_default()))
    }

    /// This node's agents.
    fn agents(&self, config: &Config) -> Vec<Agent> {
        let here = config.agents.iter().filter(|(_, agent)| agent.runs_on(&self.engine.queue.node));
        here.map(|(name, agent)| self.agent_row(config, name, agent)).collect()
    }

    fn agent_row(&self, config: &Config, name: &str, agent: &config::Agent) -> Agent {
        let (queue, settings) = (&self.engine.queue, self.rules.settings());
        let stopped = settings.is_stopped(Switch::Agent, name, &queue.node);
        let mut queues = agent.queues.clone();
        if name == SERVICE_AGENT {
            queues.extend(
                self.unconfigured_queues.lock().iter().filter(|stray| !config.queues.contains_key(*stray)).cloned(),
            );
        }
        // One with no schedule runs whenever it starts an item.
        let last_start = self.rules.runs.last_start(&queues).filter(|_| agent.schedule.is_none());
        let own_steps = Target::new(TargetKind::Agent, name);
        let failure = self.rules.runs.last_failure(|lane| lane.target == own_steps || queues.contains(&lane.queue));
        Agent {
            name: name.into(),
            node: queue.node.clone(),
            state: if stopped { AgentState::Stopped } else { AgentState::Running },
            queues: queues.iter().map(ToString::to_string).collect(),
            schedule: agent.schedule.as_ref().map(|schedule| schedule.as_str().to_owned()),
            last_run_at: settings.last_run(name).max(last_start).map(time),
            next_run_at: agent.next_run(time(queue.now())).filter(|_| !stopped),
            last_error: failure.as_ref().map(|(_, cause)| cause.to_string()),
            last_error_at: failure.map(|(at, _)| time(at)),
        }
    }

    /// This node's message listeners.
    fn listeners(&self, config: &Config) -> Vec<Agent> {
        let (node, settings, states) = (&self.engine.queue.node, self.rules.settings(), self.engine.listeners.lock());
        let all = config.services.iter().filter_map(|(name, service)| Some((name, service.amqp.as_ref()?)));
        all.map(|(name, listener)| {
            let stopped = settings.is_stopped(Switch::Listener, name, node);
            Agent {
                name: name.to_string(),
                node: node.clone(),
                state: if stopped { AgentState::Stopped } else { AgentState::Running },
                queues: vec![listener.address.clone()],
                last_error: match states.get(name) {
                    Some(Listening::Down(cause)) if !stopped => Some(cause.clone()),
                    _ => None,
                },
                ..Agent::default()
            }
        })
        .collect()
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
        all.extend(self.others().filter(|(node, _)| node.live).flat_map(|(_, report)| report.requestors));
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
                breaker: connector.gate.breaker(std::time::Instant::now()).map(|state| state.name().into()),
                traffic: meter.traffic(),
            })
        });
        Endpoints { services: services.collect(), connectors: connectors.collect() }
    }
}
