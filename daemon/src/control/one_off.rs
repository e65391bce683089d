//! Changes that happen once, and are not settings. Each is checked here, and `cluster` takes it to its nodes.

use raincheck_common::api::{Answer, RefusalCode};
use raincheck_common::change::Change;
use raincheck_common::overview::AgentState;

use super::Controller;
use super::names::{require_known, require_on};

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
        self.monitor
            .cluster
            .command(Change::RunAgent { name: name.into(), node: Some(node.clone()) }, Some(node))
            .await?;
        Ok(format!("Began a run of the agent {name} on {node}."))
    }

    pub(super) async fn clear_pool(&self, package: &str, node: Option<String>) -> Answer<String> {
        let overview = self.monitor.overview().await;
        require_known("package", package, overview.pools.iter().map(|pool| pool.package.as_str()))?;
        if let Some(node) = &node {
            require_known("live node", node, overview.pools.iter().map(|pool| pool.node.as_str()))?;
        }
        self.monitor
            .cluster
            .command(Change::ClearPool { package: package.into(), node: node.clone() }, node.as_ref())
            .await?;
        Ok(format!("Cleared the pools of {package}{}; busy requestors finish first.", on(node.as_deref())))
    }

    pub(super) async fn stop_requestor(&self, id: &str) -> Answer<String> {
        let Some(requestor) = self.monitor.requestors().into_iter().find(|requestor| requestor.id == id) else {
            return Err(RefusalCode::NotFound.because(format!("there is no requestor `{id}`")));
        };
        self.monitor.cluster.command(Change::StopRequestor { id: id.into() }, Some(&requestor.node)).await?;
        Ok(format!("Stopped the requestor {id}."))
    }
}
