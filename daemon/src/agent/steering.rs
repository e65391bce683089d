//! From the configuration, the operators' settings and the other nodes, to the rules that the dispatcher follows.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use raincheck_common::overview::{self, AgentState};
use raincheck_common::rate::Rate;
use tokio::sync::{Mutex, watch};

use super::runs::Runs;
use super::{Key, Settings, Switch};
use crate::activity::{Engine, Listening};
use crate::config::{Agent, Config, SERVICE_AGENT};
use crate::model::{Name, Target, TargetKind, time};
use crate::queue::{Gate, QueueRule, Rules};
use crate::store;

/// What the other live nodes are doing, for sharing rates with them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sharing {
    pub nodes: u32,
    /// How many of them drain each queue.
    pub drainers: HashMap<String, u32>,
}

pub struct Steering {
    pub engine: Arc<Engine>,
    /// Marked as changed whenever rules are applied, which a reload also does.
    pub settings: watch::Sender<Arc<Settings>>,
    pub(super) runs: Runs,
    /// Queues that hold items but are no longer configured. The standard service agent drains them.
    strays: parking_lot::Mutex<BTreeSet<Name>>,
    /// Held while rules are made and sent, so that older ones never follow newer.
    sharing: Mutex<Sharing>,
}

impl Steering {
    pub fn new(engine: Arc<Engine>) -> Arc<Self> {
        Arc::new(Self {
            engine,
            settings: watch::Sender::default(),
            runs: Runs::default(),
            strays: Default::default(),
            sharing: Mutex::default(),
        })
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
        let sharing = self.sharing.lock().await;
        let fresh = Settings(self.engine.queue.store.settings().await?);
        if fresh != *self.settings() {
            self.settings.send_replace(Arc::new(fresh));
            self.send_rules(&sharing).await;
        }
        Ok(())
    }

    /// For a change in the configuration, or in whether the node is draining.
    pub async fn apply(&self) {
        self.send_rules(&*self.sharing.lock().await).await;
    }

    pub async fn share_with(&self, others: Sharing) {
        let mut sharing = self.sharing.lock().await;
        if *sharing != others {
            *sharing = others;
            self.send_rules(&sharing).await;
        }
    }

    pub async fn note_strays(&self, strays: BTreeSet<Name>) {
        if std::mem::replace(&mut *self.strays.lock(), strays.clone()) != strays {
            self.apply().await;
        }
    }

    /// The concurrency and rate in force.
    pub fn limits(&self, config: &Config, queue: &str) -> (u32, Option<Rate>) {
        let (settings, configured) = (self.settings(), config.queues.get(queue).copied().unwrap_or_default());
        (settings.concurrency(queue).unwrap_or(configured.concurrency.get()), settings.rate(queue).or(configured.rate))
    }

    /// This node's agents.
    pub fn agents(&self, config: &Config) -> Vec<overview::Agent> {
        let here = config.agents.iter().filter(|(_, agent)| agent.runs_on(&self.engine.queue.node));
        here.map(|(name, agent)| self.agent_row(config, name, agent)).collect()
    }

    fn agent_row(&self, config: &Config, name: &str, agent: &Agent) -> overview::Agent {
        let (queue, settings) = (&self.engine.queue, self.settings());
        let stopped = settings.is_stopped(Switch::Agent, name, &queue.node);
        let mut queues = agent.queues.clone();
        if name == SERVICE_AGENT {
            queues.extend(self.strays.lock().iter().filter(|stray| !config.queues.contains_key(*stray)).cloned());
        }
        // One with no schedule runs whenever it starts an item.
        let last_start = self.runs.last_start(&queues).filter(|_| agent.schedule.is_none());
        let own_steps = Target::new(TargetKind::Agent, name);
        let failure = self.runs.last_failure(|lane| lane.target == own_steps || queues.contains(&lane.queue));
        overview::Agent {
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
    pub fn listeners(&self, config: &Config) -> Vec<overview::Agent> {
        let (node, settings, states) = (&self.engine.queue.node, self.settings(), self.engine.listeners.lock());
        let all = config.services.iter().filter_map(|(name, service)| Some((name, service.amqp.as_ref()?)));
        all.map(|(name, listener)| {
            let stopped = settings.is_stopped(Switch::Listener, name, node);
            overview::Agent {
                name: name.to_string(),
                node: node.clone(),
                state: if stopped { AgentState::Stopped } else { AgentState::Running },
                queues: vec![listener.address.clone()],
                last_error: match states.get(name) {
                    Some(Listening::Down(cause)) if !stopped => Some(cause.clone()),
                    _ => None,
                },
                ..overview::Agent::default()
            }
        })
        .collect()
    }

    async fn send_rules(&self, sharing: &Sharing) {
        let (engine, settings) = (&self.engine, self.settings());
        let rules = self.rules(&engine.runtime.load().config, &settings, sharing);
        let paused: HashSet<_> = rules.queues.keys().filter(|queue| settings.is_paused(queue)).cloned().collect();
        engine.paused_queues.store(Arc::new(paused));
        engine.live_nodes.store(sharing.nodes + 1, Ordering::Relaxed);
        engine.queue.set_rules(rules).await;
        self.settings.send_modify(|_| {});
    }

    fn rules(&self, config: &Config, settings: &Settings, sharing: &Sharing) -> Rules {
        let mut gates = HashMap::new();
        for agent in self.agents(config).into_iter().filter(|agent| agent.state == AgentState::Running) {
            let gate = if agent.schedule.is_some() { Gate::Scheduled } else { Gate::Open };
            gates.extend(agent.queues.into_iter().map(|queue| (queue, gate)));
        }
        let lanes = lanes_in_each_queue(config);
        let rule = |name: &Name| {
            let (concurrency, rate) = self.limits(config, name);
            let gate = gates.get(&**name).copied().filter(|_| !settings.is_paused(name) && !self.engine.is_draining());
            // A scheduled run is made by one node, which has the whole rate.
            let others = sharing.drainers.get(&**name).filter(|_| gate != Some(Gate::Scheduled));
            let rule = QueueRule {
                gate: gate.unwrap_or(Gate::Closed),
                concurrency: concurrency as usize,
                reserve: lanes.get(name).map_or(0, |lanes| (lanes - 1).min(concurrency as usize / 4)),
                interval: rate.map(|rate| rate.interval() * (others.unwrap_or(&0) + 1)),
                max_depth: config.queues.get(name).and_then(|queue| queue.max_depth).map(Into::into),
            };
            (name.clone(), rule)
        };
        let pool = |name: &Name| Some((name.clone(), config.packages.get(name)?.max_active()));
        let targets = config.plans.values().map(|plan| (plan.target.clone(), plan.package.as_ref().and_then(pool)));
        let strays = self.strays.lock().clone();
        Rules { queues: config.queues.keys().chain(&strays).map(rule).collect(), targets: targets.collect() }
    }
}

/// How many targets can send their items to each queue.
fn lanes_in_each_queue(config: &Config) -> HashMap<&Name, usize> {
    let mut lanes = HashMap::new();
    for plan in config.plans.values().filter(|plan| plan.can_queue) {
        for queue in plan.queues().collect::<HashSet<_>>() {
            *lanes.entry(queue).or_default() += 1;
        }
    }
    lanes
}
