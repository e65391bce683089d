//! Agents that run at set times. A time that passes while no node is up is not made up for.

use std::collections::HashMap;
use std::sync::Arc;

use http::Method;

use super::{Key, Steering, Switch};
use crate::config::{Agent, Config};
use crate::expr::Scope;
use crate::model::{Millis, Name, Request, TargetKind, duration, time};
use crate::queue::{Facts, Keys, Work};
use crate::store;

pub async fn run_on_schedule(steering: Arc<Steering>) {
    let (engine, queue) = (&steering.engine, &steering.engine.queue);
    // For each agent, the time up to which its runs have been seen to.
    let mut seen = HashMap::<Name, Millis>::new();
    let mut changes = steering.settings.subscribe();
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
                    || steering.settings().is_stopped(Switch::Agent, name, &queue.node);
                if !idle && run(&steering, &runtime.config, name, agent, due).await.is_err() {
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
pub async fn run_now(steering: &Steering, name: &str) -> store::Result<()> {
    let runtime = steering.engine.runtime.load_full();
    let Some(agent) = runtime.config.agents.get(name) else { return Ok(()) };
    let at = steering.engine.queue.now().max(steering.settings().last_run(name).map_or(0, |last| last + 1));
    run(steering, &runtime.config, name, agent, at).await
}

/// Of all the nodes that come here for one time, one makes the run.
async fn run(steering: &Steering, config: &Config, name: &str, agent: &Agent, at: Millis) -> store::Result<()> {
    let queue = &steering.engine.queue;
    let item = config.plan(TargetKind::Agent, name).map(|plan| {
        let (id, request) = (queue.store.mint(), Request { method: Method::POST, ..Request::default() });
        let routed = plan.queue_for(&Scope::new(&request, id)).unwrap_or(plan.last_queue()).clone();
        Work::new(plan, id, routed, request, Facts::default(), Keys::default(), queue.now()).pack()
    });
    let (won, effects) = queue.store.take_turn(&Key::LastRun(name).to_string(), at, item.as_ref()).await?;
    queue.announce(effects);
    if won && item.is_none() {
        queue.look_again();
        queue.open_run(agent.queues.clone(), agent.max_items.map(Into::into));
    }
    steering.refresh().await
}
