//! Where each change goes, and the ones that last: those are settings in the store, which every node reads.

use raincheck_common::api::{Answer, RefusalCode};
use raincheck_common::change::{Change, Changed};
use raincheck_common::rate::Rate;
use tokio::runtime::Handle;

use super::Controller;
use super::names::{require_known, require_on};
use crate::agent::{Key, Switch};

impl Controller {
    pub(super) async fn change(&self, change: Change) -> Answer<Changed> {
        let text = match change {
            Change::PauseQueue { name } => self.pause(&name, true).await,
            Change::ResumeQueue { name } => self.pause(&name, false).await,
            Change::LimitQueue { name, rate, concurrency, reset } => self.limit(&name, rate, concurrency, reset).await,
            Change::StartAgent { name, node } => self.switch(Switch::Agent, &name, node, false).await,
            Change::StopAgent { name, node } => self.switch(Switch::Agent, &name, node, true).await,
            Change::StartListener { name, node } => self.switch(Switch::Listener, &name, node, false).await,
            Change::StopListener { name, node } => self.switch(Switch::Listener, &name, node, true).await,
            Change::RunAgent { name, node } => self.run_agent(&name, node).await,
            Change::ClearPool { package, node } => self.clear_pool(&package, node).await,
            Change::StopRequestor { id } => self.stop_requestor(&id).await,
            Change::Reload => return self.reload().await,
            Change::Drain => self.drain().await,
            Change::Undrain => self.undrain(),
            Change::Backup { path } => {
                self.back_up(&path).await.map_err(|cause| RefusalCode::Invalid.because(format!("{cause:#}")))
            }
        };
        Ok(Changed { text: text?, ..Changed::default() })
    }

    async fn back_up(&self, path: &std::path::Path) -> anyhow::Result<String> {
        let store = &self.engine.queue.store;
        match store.back_up(path).await {
            Err(cause) if matches!(cause.downcast_ref(), Some(crate::store::Error::Damaged(_))) => {
                let (inspection, to) = (store.inspect().await?, path.to_owned());
                let salvage = move || Handle::current().block_on(crate::queue::salvage(inspection, &to));
                let findings = tokio::task::spawn_blocking(salvage).await?;
                Ok(format!(
                    "The store is damaged. Wrote what can be read to {}: {}.",
                    path.display(),
                    findings?.summary()
                ))
            }
            done => done.map(|()| format!("Wrote a copy of the store to {}.", path.display())),
        }
    }

    async fn require_queue(&self, name: &str) -> Answer<()> {
        let overview = self.monitor.overview().await;
        require_known("queue", name, overview.queues.iter().map(|queue| queue.name.as_str()))
    }

    async fn pause(&self, name: &str, paused: bool) -> Answer<String> {
        self.require_queue(name).await?;
        self.rules.set(Key::Paused(name), paused).await?;
        Ok(format!("{} the queue {name}.", if paused { "Paused" } else { "Resumed" }))
    }

    async fn limit(&self, name: &str, rate: Option<Rate>, concurrency: Option<u32>, reset: bool) -> Answer<String> {
        self.require_queue(name).await?;
        if concurrency == Some(0) {
            let why = "the concurrency must be at least 1; to run nothing, pause the queue";
            return Err(RefusalCode::Invalid.because(why));
        }
        let limits =
            [(Key::Rate(name), rate.map(String::from)), (Key::Concurrency(name), concurrency.map(|n| n.to_string()))];
        for (key, value) in limits.into_iter().filter(|(_, value)| reset || value.is_some()) {
            self.rules.set(key, value.unwrap_or_default()).await?;
        }
        let (concurrency, rate) = self.rules.limits(&self.engine.runtime.load().config, name);
        let rate = rate.map_or_else(|| "no limit on its rate".into(), |rate| format!("at most {rate}"));
        Ok(format!("The queue {name} runs {concurrency} at a time on each node, with {rate}."))
    }

    async fn switch(&self, switch: Switch, name: &str, node: Option<String>, stopped: bool) -> Answer<String> {
        let overview = self.monitor.overview().await;
        let (kind, rows) = match switch {
            Switch::Agent => ("agent", &overview.agents),
            Switch::Listener => ("listener", &overview.listeners),
        };
        require_on(kind, rows, name, node.as_deref())?;
        self.rules.set(Key::Stopped { switch, name, node: node.as_deref().unwrap_or_default() }, stopped).await?;
        let done = format!("{} the {kind} {name}", if stopped { "Stopped" } else { "Started" });
        if let Some(node) = node {
            return Ok(format!("{done} on {node}."));
        }
        // What is said to every node outranks what was said to one.
        for node in &self.rules.settings().nodes_told_apart(switch, name) {
            self.rules.set(Key::Stopped { switch, name, node }, "").await?;
        }
        Ok(format!("{done}."))
    }
}
