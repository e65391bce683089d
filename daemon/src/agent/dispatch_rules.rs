//! From the configuration, the operators' settings and the other nodes, to the rules that the scheduler follows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use raincheck_common::rate::Rate;
use tokio::sync::watch;

use super::runs::Runs;
use super::settings::{Key, Settings, Switch};
use crate::activity::{Engine, Runtime};
use crate::config::{Agent, Config, OnUnknown, Plan, Queue, SERVICE_AGENT};
use crate::model::Name;
use crate::queue::scheduler::{Opening, QueueRule, Rules, Slots, TargetRule};
use crate::store;

/// What the other live nodes are doing, for sharing rates with them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sharing {
    pub nodes: u32,
    /// How many of them drain each queue.
    pub drainers: HashMap<Name, u32>,
}

pub struct DispatchRules {
    pub engine: Arc<Engine>,
    /// It is marked as changed whenever rules are applied, which a reload also does.
    pub settings: watch::Sender<Arc<Settings>>,
    pub runs: Runs,
    pub(super) started_at: Instant,
    /// It is held while the settings are read, so that older ones never follow newer ones.
    refreshing: tokio::sync::Mutex<()>,
    /// It is held while rules are made and applied, for the same reason.
    sharing: Mutex<Sharing>,
}

impl DispatchRules {
    pub fn new(engine: Arc<Engine>) -> Arc<Self> {
        let (settings, runs, refreshing, sharing) = Default::default();
        Arc::new(Self { engine, settings, runs, started_at: Instant::now(), refreshing, sharing })
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    /// Stores a setting, applies it here, and tells the other nodes. An empty value unsets it.
    pub async fn set(&self, key: Key<'_>, value: impl ToString) -> store::Result<()> {
        let (queue, value) = (&self.engine.queue, value.to_string());
        queue.store.set(&key.to_string(), &value).await?;
        queue.news.notify_one();
        self.refresh().await
    }

    /// Reads the settings again, and applies them if they have changed.
    pub async fn refresh(&self) -> store::Result<()> {
        let _refreshing = self.refreshing.lock().await;
        let fresh = Settings(self.engine.queue.store.settings().await?);
        if fresh != *self.settings() {
            self.settings.send_replace(Arc::new(fresh));
            self.apply();
        }
        Ok(())
    }

    pub fn share_with(&self, others: Sharing) {
        let before = std::mem::replace(&mut *self.sharing.lock(), others.clone());
        if before != others {
            self.apply();
        }
    }

    /// For a change in the configuration, or in whether the node is draining.
    pub fn apply(&self) {
        let (sharing, engine) = (self.sharing.lock(), &self.engine);
        let (runtime, settings) = (engine.runtime.load(), self.settings());
        let rules = self.rules(&runtime, &settings, &sharing);
        engine
            .paused_queues
            .store(Arc::new(rules.queues.keys().filter(|it| settings.is_paused(it)).cloned().collect()));
        rules.gates.values().for_each(|gate| gate.share_with(sharing.nodes));
        engine.queue.set_rules(rules);
        self.settings.send_modify(|_| {});
    }

    /// Returns the limits that are in force for a queue.
    pub fn limits(&self, config: &Config, queue: &str) -> (u32, Option<Rate>) {
        let limits = in_force(config, &self.settings(), queue);
        (limits.concurrency(), limits.rate)
    }

    /// Returns the queues that this node's agents take items from.
    pub fn drained_queues(&self) -> Vec<Name> {
        let (runtime, settings) = (self.engine.runtime.load(), self.settings());
        self.agents_at_work(&runtime.config, &settings).flat_map(|(_, agent)| agent.queues.clone()).collect()
    }

    fn agents_at_work<'a>(
        &self,
        config: &'a Config,
        settings: &Settings,
    ) -> impl Iterator<Item = (&'a Name, &'a Agent)> {
        let (node, is_draining) = (&self.engine.queue.node, self.engine.is_draining());
        let agents = config.agents.iter().map(|(name, agent)| -> (_, &Agent) { (name, agent) });
        agents.filter(move |(name, agent)| {
            !is_draining && agent.runs_on(node) && !settings.is_stopped(Switch::Agent, name, node)
        })
    }

    fn rules(&self, runtime: &Runtime, settings: &Settings, sharing: &Sharing) -> Rules {
        let (config, mut openings, mut for_other_queues) = (&runtime.config, HashMap::new(), Opening::Closed);
        for (name, agent) in self.agents_at_work(config, settings) {
            let opening = if agent.schedule.is_some() { Opening::DuringRuns } else { Opening::Open };
            openings.extend(agent.queues.iter().map(|queue| (queue.as_str(), opening)));
            // The standard service agent also drains the queues that hold items but are no longer configured.
            for_other_queues = if name == SERVICE_AGENT { opening } else { for_other_queues };
        }
        let queue = |name: &str| {
            let limits = in_force(config, settings, name);
            let opening = match openings.get(name) {
                _ if settings.is_paused(name) => Opening::Closed,
                None if !config.queues.contains_key(name) => for_other_queues,
                opening => opening.copied().unwrap_or_default(),
            };
            // A scheduled run is made by one node, which has the whole rate.
            let others = sharing.drainers.get(name).filter(|_| opening != Opening::DuringRuns).unwrap_or(&0);
            QueueRule {
                opening,
                slots: Slots { limit: limits.concurrency() as usize, keeps_reserve: true },
                slots_are_per_connector: limits.concurrency.is_none(),
                interval: limits.rate.map(|rate| rate.interval() * (others + 1)),
                max_depth: limits.max_depth.map(Into::into),
            }
        };
        let queues = config.queues.keys().map(Name::as_str).chain(settings.queues());
        let gated = runtime.connectors.iter().filter(|(_, (connector, _))| connector.config.has_gate());
        let pools = config.packages.iter().map(|(name, package)| {
            // A size that was chosen, or that counts processes, is all for whoever comes first.
            let keeps_reserve = package.pool.max_active.is_none() && package.worker.is_none();
            (name.clone(), Slots { limit: package.max_active(), keeps_reserve })
        });
        Rules {
            queues: queues.map(|name| (name.into(), queue(name))).collect(),
            other_queues: queue(""),
            targets: config.plans.values().map(|plan| (plan.target.clone(), target_rule(config, plan))).collect(),
            gates: gated.map(|(name, (connector, _))| (name.clone(), connector.gate.clone())).collect(),
            pools: pools.collect(),
        }
    }
}

/// An operator's limits outrank the file's.
fn in_force(config: &Config, settings: &Settings, queue: &str) -> Queue {
    let configured = config.queues.get(queue).copied().unwrap_or_default();
    let concurrency = settings.concurrency(queue).and_then(|limit| limit.try_into().ok()).or(configured.concurrency);
    Queue { concurrency, rate: settings.rate(queue).or(configured.rate), ..configured }
}

fn target_rule(config: &Config, plan: &Plan) -> TargetRule {
    let waited_for = plan.steps.iter().filter(|step| !config.is_queued_call(step)).filter_map(|step| step.connector());
    let connectors: std::collections::BTreeSet<_> = waited_for.cloned().collect();
    TargetRule {
        queues: plan.queues().filter(|_| plan.can_queue).cloned().collect(),
        package: plan.package.clone(),
        connectors: connectors.into_iter().collect(),
        always_gated_by: plan.gated_connectors(true),
        sometimes_gated_by: plan.gated_connectors(false),
        may_claim_ahead: plan.processor.on_unknown == OnUnknown::Retry && plan.processor.max_attempts.get() > 1,
    }
}
