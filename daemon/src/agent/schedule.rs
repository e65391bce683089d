//! Agents that run at set times. A time that passes while no node is up is not made up for.

use std::collections::HashMap;
use std::sync::Arc;

use http::Method;

use super::dispatch_rules::DispatchRules;
use super::settings::{Key, Switch};
use crate::config::{Agent, Config};
use crate::model::{Millis, Name, Request, TargetKind, duration, time};
use crate::queue::Item;
use crate::store::{self, Turn};

pub async fn run_on_schedule(rules: Arc<DispatchRules>) {
    let (engine, queue) = (&rules.engine, &rules.engine.queue);
    // For each agent, the time up to which its runs have been seen to.
    let mut seen = HashMap::<Name, Millis>::new();
    let mut changes = rules.settings.subscribe();
    loop {
        let (runtime, now) = (engine.runtime.load_full(), queue.now());
        seen.retain(|name, _| runtime.config.agents.get(name).is_some_and(|agent| agent.schedule.is_some()));
        // The store's clock may step, so even a distant time is looked at again soon.
        let mut wake = now + 5000;
        for (name, agent) in runtime.config.agents.iter().filter(|(_, agent)| agent.schedule.is_some()) {
            let seen = seen.entry(name.clone()).or_insert(now);
            if *seen > now + store::STEP {
                *seen = now;
            }
            let next = |after| agent.next_run(time(after)).map(|at| at.timestamp_millis());
            if let Some(due) = next(*seen).filter(|due| *due <= now) {
                let idle = !agent.runs_on(&queue.node)
                    || engine.is_draining()
                    || rules.settings().is_stopped(Switch::Agent, name, &queue.node);
                if !idle && run(&rules, &runtime.config, name, agent, due).await.is_err() {
                    wake = wake.min(now + 1000);
                    continue;
                }
            }
            *seen = now.max(*seen);
            wake = wake.min(next(*seen).unwrap_or(Millis::MAX));
        }
        drop(runtime);
        _ = tokio::time::timeout(duration(wake - queue.now()), changes.changed()).await;
    }
}

/// One run, at an operator's word.
pub async fn run_now(rules: &DispatchRules, name: &str) -> store::Result<()> {
    let runtime = rules.engine.runtime.load_full();
    let Some(agent) = runtime.config.agents.get(name) else { return Ok(()) };
    let at = rules.engine.queue.now().max(rules.settings().last_run(name).map_or(0, |last| last + 1));
    run(rules, &runtime.config, name, agent, at).await
}

/// Of all the nodes that come here for one time, one makes the run.
async fn run(rules: &DispatchRules, config: &Config, name: &str, agent: &Agent, at: Millis) -> store::Result<()> {
    let queue = &rules.engine.queue;
    let request = Request { method: Method::POST, ..Request::default() };
    let item = config.plan(TargetKind::Agent, name).map(|plan| {
        let mut item = Item::internal(plan, queue.store.mint(), request, queue.now());
        item.choose_lane(plan);
        item.encode()
    });
    match queue.store.take_turn(&Key::LastRun(name).to_string(), at, item.as_ref()).await? {
        Turn::Ours(effects) if item.is_some() => queue.announce(effects),
        Turn::Ours(_) => queue.open_run(agent.queues.clone(), agent.max_items.map(Into::into)),
        Turn::AlreadyTaken => {}
    }
    rules.refresh().await
}
