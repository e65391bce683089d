//! Commands that are carried out once, on one node or on each. For other nodes, a command is a setting in the store.

use std::sync::Arc;

use raincheck_common::change::Change;

use super::Cluster;
use crate::agent::{Key, run_now};
use crate::model::Millis;
use crate::store;

/// A command that a node hears of only after an outage is no longer what the operator wants.
const STALE: Millis = 30_000;

impl Cluster {
    /// Carries the command out here, and passes it on unless it is only for this node.
    pub async fn command(&self, change: Change, node: Option<&String>) -> store::Result<()> {
        let queue = &self.engine.queue;
        self.obey(&change).await?;
        if queue.store.is_shared() && node != Some(&queue.node) {
            let id = rand::random::<u64>().to_string();
            self.seen_commands.lock().insert(Key::NodeCommand(&id).to_string());
            self.rules.set(Key::NodeCommand(&id), serde_json::json!(change)).await?;
        }
        Ok(())
    }

    async fn obey(&self, change: &Change) -> store::Result<()> {
        let runtime = self.engine.runtime.load_full();
        let is_here = |node: &Option<String>| node.as_ref().is_none_or(|node| *node == self.engine.queue.node);
        match change {
            Change::RunAgent { name, node } if is_here(node) => run_now(&self.rules, name).await?,
            Change::ClearPool { package, node } if is_here(node) => {
                runtime.packages.get(package.as_str()).into_iter().for_each(|package| package.clear());
            }
            Change::StopRequestor { id } => _ = runtime.packages.values().any(|package| package.stop(id)),
            _ => {}
        }
        Ok(())
    }

    /// Carries out the commands that operators give on other nodes.
    pub(super) async fn obey_commands(self: Arc<Self>) {
        let mut settings = self.rules.settings.subscribe();
        while settings.changed().await.is_ok() {
            for (name, command) in self.rules.settings().node_commands() {
                let is_new = self.seen_commands.lock().insert(name.clone());
                if is_new
                    && (self.engine.queue.now() - command.at).abs() < STALE
                    && let Ok(change) = serde_json::from_str(&command.value)
                    && let Err(error) = self.obey(&change).await
                {
                    tracing::warn!("could not carry out a command from another node: {error}");
                }
            }
        }
    }
}
