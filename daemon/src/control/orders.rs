//! Changes that happen once. For other nodes, one is an order in the store, which each of them obeys once.

use std::sync::Arc;

use raincheck_common::api::{Answer, RefusalCode};
use raincheck_common::change::Change;
use raincheck_common::overview::AgentState;

use super::Controller;
use super::names::{require_known, require_on};
use crate::agent::{Key, run_now};
use crate::model::Millis;

/// An order that a node hears of only after an outage is no longer what the operator wants.
const STALE: Millis = 30_000;

fn on(node: Option<&str>) -> String {
    node.map(|node| format!(" on {node}")).unwrap_or_default()
}

impl Controller {
    /// On `node`, else here if it can run here, else on any node where it can.
    pub(super) async fn run_agent(&self, name: &str, node: Option<String>) -> Answer<String> {
        let (overview, node) = (self.monitor.overview().await, node.as_deref());
        require_on("agent", &overview.agents, name, node)?;
        let running = overview.agents.iter().filter(|agent| agent.name == name && agent.state == AgentState::Running);
        let able = running.map(|agent| &agent.node).filter(|able| node.is_none_or(|node| node == *able));
        let Some(node) = able.max_by_key(|able| **able == overview.node) else {
            let why = format!("the agent {name}{} is stopped; start it first", on(node));
            return Err(RefusalCode::Invalid.because(why));
        };
        self.order(Change::RunAgent { name: name.into(), node: Some(node.clone()) }, Some(node)).await?;
        Ok(format!("Began a run of the agent {name} on {node}."))
    }

    pub(super) async fn clear_pool(&self, package: &str, node: Option<String>) -> Answer<String> {
        let overview = self.monitor.overview().await;
        require_known("package", package, overview.pools.iter().map(|pool| pool.package.as_str()))?;
        if let Some(node) = &node {
            require_known("live node", node, overview.pools.iter().map(|pool| pool.node.as_str()))?;
        }
        self.order(Change::ClearPool { package: package.into(), node: node.clone() }, node.as_ref()).await?;
        Ok(format!("Cleared the pools of {package}{}; busy requestors finish first.", on(node.as_deref())))
    }

    pub(super) async fn stop_requestor(&self, id: &str) -> Answer<String> {
        let Some(requestor) = self.monitor.requestors().into_iter().find(|requestor| requestor.id == id) else {
            return Err(RefusalCode::NotFound.because(format!("there is no requestor `{id}`")));
        };
        self.order(Change::StopRequestor { id: id.into() }, Some(&requestor.node)).await?;
        Ok(format!("Stopped the requestor {id}."))
    }

    /// Obeys it here, and passes it on unless it is only for this node.
    async fn order(&self, change: Change, node: Option<&String>) -> Answer<()> {
        let queue = &self.engine.queue;
        self.obey(&change).await?;
        if queue.store.is_shared() && node != Some(&queue.node) {
            let id = rand::random::<u64>().to_string();
            self.obeyed.lock().insert(Key::Order(&id).to_string());
            self.steering.set(Key::Order(&id), serde_json::json!(change)).await?;
        }
        Ok(())
    }

    async fn obey(&self, change: &Change) -> Answer<()> {
        let runtime = self.engine.runtime.load_full();
        let is_here = |node: &Option<String>| node.as_ref().is_none_or(|node| *node == self.engine.queue.node);
        match change {
            Change::RunAgent { name, node } if is_here(node) => run_now(&self.steering, name).await?,
            Change::ClearPool { package, node } if is_here(node) => {
                if let Some(package) = runtime.packages.get(package.as_str()) {
                    package.clear();
                }
            }
            Change::StopRequestor { id } => _ = runtime.packages.values().any(|package| package.stop(id)),
            _ => {}
        }
        Ok(())
    }
}

/// Obeys what operators on other nodes have ordered.
pub async fn obey_orders(controller: Arc<Controller>) {
    let mut settings = controller.steering.settings.subscribe();
    while settings.changed().await.is_ok() {
        for (name, order) in controller.steering.settings().orders() {
            let is_new = controller.obeyed.lock().insert(name.clone());
            if is_new
                && (controller.engine.queue.now() - order.at).abs() < STALE
                && let Ok(change) = serde_json::from_str(&order.value)
                && let Err(refusal) = controller.obey(&change).await
            {
                tracing::warn!("could not obey an order from another node: {refusal}");
            }
        }
    }
}
