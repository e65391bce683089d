//! Changes to queues, agents, listeners, pools and the node.
//!
//! What lasts is a setting in the store, which every node reads. What happens once, on other nodes too, is an order in
//! the store, which each node obeys once.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use raincheck_common::api::{Answer, RefusalCode};
use raincheck_common::change::{Change, Changed};
use raincheck_common::overview::{Agent, AgentState, Overview};
use raincheck_common::rate::Rate;

use super::{Controller, require_known};
use crate::agent::{Key, Switch, run_now};
use crate::model::Millis;

/// Its action and target, for the audit log.
pub fn describe(change: &Change) -> (&'static str, String) {
    let on = |name: &str, node: &Option<String>| {
        node.as_ref().map_or_else(|| name.to_owned(), |node| format!("{name} on {node}"))
    };
    match change {
        Change::PauseQueue { name } => ("queues pause", name.clone()),
        Change::ResumeQueue { name } => ("queues resume", name.clone()),
        Change::LimitQueue { name, rate, concurrency, reset } => {
            let limits = [
                reset.then(|| " reset".into()),
                rate.map(|rate| format!(" rate={rate}")),
                concurrency.map(|n| format!(" concurrency={n}")),
            ];
            ("queues limit", name.clone() + &limits.into_iter().flatten().collect::<String>())
        }
        Change::StartAgent { name, node } => ("agents start", on(name, node)),
        Change::StopAgent { name, node } => ("agents stop", on(name, node)),
        Change::RunAgent { name, node } => ("agents run", on(name, node)),
        Change::StartListener { name, node } => ("listeners start", on(name, node)),
        Change::StopListener { name, node } => ("listeners stop", on(name, node)),
        Change::ClearPool { package, node } => ("pools clear", on(package, node)),
        Change::StopRequestor { id } => ("requestors stop", id.clone()),
        Change::Reload => ("reload", "configuration".into()),
        Change::Drain => ("drain", "node".into()),
        Change::Undrain => ("drain --undo", "node".into()),
        Change::Backup { path } => ("backup", path.display().to_string()),
    }
}

/// Checks the name, and that `node` has it.
fn require_on(kind: &str, rows: &[Agent], name: &str, node: Option<&str>) -> Answer<()> {
    require_known(kind, name, rows.iter().map(|row| row.name.as_str()))?;
    let nodes = rows.iter().filter(|row| row.name == name).map(|row| row.node.as_str());
    node.map_or(Ok(()), |node| require_known(&format!("live node with this {kind} named"), node, nodes))
}

impl Controller {
    pub(super) async fn change(&self, change: Change) -> Answer<Changed> {
        let (overview, here) = (self.monitor.overview().await, &self.engine.queue.node);
        let target = describe(&change).1;
        let text = match &change {
            Change::PauseQueue { name } => {
                self.pause(&overview, name, true).await.map(|()| format!("Paused the queue {name}."))?
            }
            Change::ResumeQueue { name } => {
                self.pause(&overview, name, false).await.map(|()| format!("Resumed the queue {name}."))?
            }
            Change::LimitQueue { name, rate, concurrency, reset } => {
                self.limit(&overview, name, *rate, *concurrency, *reset).await?
            }
            Change::StartAgent { name, node } => {
                self.switch(&overview, Switch::Agent, name, node.as_deref(), false).await?
            }
            Change::StopAgent { name, node } => {
                self.switch(&overview, Switch::Agent, name, node.as_deref(), true).await?
            }
            Change::StartListener { name, node } => {
                self.switch(&overview, Switch::Listener, name, node.as_deref(), false).await?
            }
            Change::StopListener { name, node } => {
                self.switch(&overview, Switch::Listener, name, node.as_deref(), true).await?
            }
            Change::RunAgent { name, node } => {
                require_on("agent", &overview.agents, name, node.as_deref())?;
                let able = |agent: &&Agent| {
                    agent.name == *name
                        && agent.state == AgentState::Running
                        && node.as_ref().is_none_or(|node| *node == agent.node)
                };
                let agent = overview.agents.iter().filter(able).max_by_key(|agent| agent.node == *here);
                let node = &agent
                    .ok_or_else(|| {
                        RefusalCode::Invalid.because(format!("the agent {target} is stopped; start it first"))
                    })?
                    .node;
                self.order(Change::RunAgent { name: name.clone(), node: Some(node.clone()) }, Some(node)).await?;
                format!("Began a run of the agent {name} on {node}.")
            }
            Change::ClearPool { package, node } => {
                require_known("package", package, overview.pools.iter().map(|pool| pool.package.as_str()))?;
                node.iter().try_for_each(|node| {
                    require_known("live node", node, overview.pools.iter().map(|pool| pool.node.as_str()))
                })?;
                self.order(change.clone(), node.as_ref()).await?;
                format!("Cleared the pools of {target}; busy requestors finish first.")
            }
            Change::StopRequestor { id } => {
                let requestor = self.monitor.requestors().into_iter().find(|requestor| requestor.id == *id);
                let node = requestor
                    .ok_or_else(|| RefusalCode::NotFound.because(format!("there is no requestor `{id}`")))?
                    .node;
                self.order(change.clone(), Some(&node)).await?;
                format!("Stopped the requestor {id}.")
            }
            Change::Reload => return self.reload().await,
            Change::Drain => self.drain().await?,
            Change::Undrain => self.undrain().await?,
            Change::Backup { path } => {
                self.engine
                    .queue
                    .store
                    .back_up(path)
                    .await
                    .map_err(|cause| RefusalCode::Invalid.because(format!("{cause:#}")))?;
                format!("Wrote a copy of the store to {target}.")
            }
        };
        Ok(Changed { text, ..Changed::default() })
    }

    async fn set(&self, key: Key<'_>, value: impl ToString) -> Answer<()> {
        let (queue, value) = (&self.engine.queue, value.to_string());
        queue.store.set(&key.to_string(), &value).await?;
        queue.news.notify_one();
        Ok(self.steering.refresh().await?)
    }

    async fn pause(&self, overview: &Overview, name: &str, paused: bool) -> Answer<()> {
        require_known("queue", name, overview.queues.iter().map(|queue| queue.name.as_str()))?;
        self.set(Key::Paused(name), paused).await
    }

    async fn limit(
        &self,
        overview: &Overview,
        name: &str,
        rate: Option<Rate>,
        concurrency: Option<u32>,
        reset: bool,
    ) -> Answer<String> {
        require_known("queue", name, overview.queues.iter().map(|queue| queue.name.as_str()))?;
        if concurrency == Some(0) {
            return Err(
                RefusalCode::Invalid.because("the concurrency must be at least 1; to run nothing, pause the queue")
            );
        }
        let limits =
            [(Key::Rate(name), rate.map(String::from)), (Key::Concurrency(name), concurrency.map(|n| n.to_string()))];
        for (key, value) in limits.into_iter().filter(|(_, value)| reset || value.is_some()) {
            self.set(key, value.unwrap_or_default()).await?;
        }
        let (concurrency, rate) = self.steering.limits(&self.engine.runtime.load().config, name);
        let rate = rate.map_or_else(|| "no limit on its rate".into(), |rate| format!("at most {rate}"));
        Ok(format!("The queue {name} runs {concurrency} at a time on each node, with {rate}."))
    }

    async fn switch(
        &self,
        overview: &Overview,
        switch: Switch,
        name: &str,
        node: Option<&str>,
        stopped: bool,
    ) -> Answer<String> {
        let (kind, rows) = match switch {
            Switch::Agent => ("agent", &overview.agents),
            Switch::Listener => ("listener", &overview.listeners),
        };
        require_on(kind, rows, name, node)?;
        let key = Key::Stopped { switch, name, node: node.unwrap_or_default() };
        self.set(key, stopped).await?;
        if node.is_none() {
            // What is said to every node outranks what was said to one. The key for all is the start of each one's.
            let said_to_one: Vec<_> = self
                .steering
                .settings()
                .0
                .keys()
                .filter_map(|name| Some(name.strip_prefix(&key.to_string())?.to_owned()))
                .collect();
            for node in said_to_one.iter().filter(|node| !node.is_empty()) {
                self.set(Key::Stopped { switch, name, node }, "").await?;
            }
        }
        let place = node.map(|node| format!(" on {node}")).unwrap_or_default();
        Ok(format!("{} the {kind} {name}{place}.", if stopped { "Stopped" } else { "Started" }))
    }

    /// Obeys it here, and passes it on unless it is only for this node.
    async fn order(&self, change: Change, node: Option<&String>) -> Answer<()> {
        let queue = &self.engine.queue;
        self.obey(&change).await?;
        if queue.store.is_shared() && node != Some(&queue.node) {
            let id = rand::random::<u64>().to_string();
            self.obeyed.lock().insert(Key::Order(&id).to_string());
            self.set(Key::Order(&id), serde_json::json!(change)).await?;
        }
        Ok(())
    }

    async fn obey(&self, change: &Change) -> Answer<()> {
        let runtime = self.engine.runtime.load_full();
        let is_here = |node: &Option<String>| node.as_ref().is_none_or(|node| *node == self.engine.queue.node);
        match change {
            Change::RunAgent { name, node } if is_here(node) => run_now(&self.steering, name).await?,
            Change::ClearPool { package, node } if is_here(node) => {
                runtime.packages.get(package.as_str()).into_iter().for_each(|package| package.clear())
            }
            Change::StopRequestor { id } => _ = runtime.packages.values().any(|package| package.stop(id)),
            _ => {}
        }
        Ok(())
    }

    pub async fn set_draining(&self, draining: bool) {
        self.engine.draining.store(draining, Ordering::Relaxed);
        self.steering.apply().await;
    }

    async fn drain(&self) -> Answer<String> {
        self.set_draining(true).await;
        let is_busy = || {
            let runtime = self.engine.runtime.load();
            !self.engine.queue.is_idle()
                || !self.engine.listeners.lock().is_empty()
                || runtime.packages.values().flat_map(|package| package.pools()).any(|pool| pool.active > 0)
        };
        while is_busy() {
            if !self.engine.is_draining() {
                return Err(RefusalCode::Invalid.because("the drain was undone before the node was idle"));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok("The node is idle. It claims nothing and is not ready, but still serves.".into())
    }

    async fn undrain(&self) -> Answer<String> {
        if self.engine.leaving.is_cancelled() {
            return Err(RefusalCode::Invalid.because("the daemon is stopping"));
        }
        self.set_draining(false).await;
        Ok("The node is ready again.".into())
    }
}

/// Obeys what operators on other nodes have ordered.
pub async fn obey_orders(controller: Arc<Controller>) {
    /// An order that a node hears of only after an outage is no longer what the operator wants.
    const STALE: Millis = 30_000;
    let mut settings = controller.steering.settings.subscribe();
    while settings.changed().await.is_ok() {
        for (name, order) in controller.steering.settings().orders() {
            let is_new =
                controller.obeyed.lock().insert(name.clone()) && controller.engine.queue.now() - order.at < STALE;
            if is_new
                && let Ok(change) = serde_json::from_str(&order.value)
                && let Err(refusal) = controller.obey(&change).await
            {
                tracing::warn!("could not obey an order from another node: {refusal}");
            }
        }
    }
}
