//! The daemon from start to end: everything is wired together here.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use raincheck_common::text::visible;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::listeners::{Inherited, Listeners};
use super::systemd;
use crate::activity::{Engine, Runtime};
use crate::agent::{self, DispatchRules};
use crate::cluster::Cluster;
use crate::config::{self, Config, Secrets};
use crate::control::{self, Controller, Socket};
use crate::limits::threads::Threads;
use crate::monitor::Monitor;
use crate::queue::Queue;
use crate::store::Store;
use crate::{ingress, limits};

/// After the grace, for abandoned attempts to be written down as such.
const LAST_WORDS: Duration = Duration::from_secs(3);

pub fn daemon(path: &Path) -> anyhow::Result<()> {
    let inherited = Inherited::take()?;
    let config = config::load(path, Secrets::Read)?;
    limits::apply(&config.daemon).context("cannot raise the limit on open files")?;
    let threads = Threads::start()?;
    let ended = threads.run(run(config, path, inherited, &threads));
    threads.stop(Duration::from_secs(1));
    ended
}

async fn run(config: Config, path: &Path, inherited: Inherited, threads: &Threads) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let settings = config.daemon.clone();

    // All that can refuse the start comes before the store hears of this node.
    Store::require_whole(&settings.store)?;
    let socket = Socket::bind(&settings.socket, &config.control)?;
    let runtime = Runtime::new(config, &settings.node, None)?;
    let Listeners { http, https, control: control_tls, metrics, outlive_daemon } = inherited.listen(&runtime.config)?;
    let store = Store::open(&settings.store, &settings.node, settings.lease.0).await?;

    let (queue, started) = Queue::new(store.clone(), settings.node.clone());
    let (mut duties, attempts) = (JoinSet::new(), TaskTracker::new());
    // SQLite blocks the thread that writes. PostgreSQL does not, and a thread of its own would only add a hop.
    let writing_thread = if store.is_shared() { &Handle::current() } else { threads.writer() };
    duties.spawn_on(queue.clone().run_jobs(), writing_thread);
    duties.spawn(queue.clone().run_timers());
    let engine = Engine::new(runtime, queue);
    let rules = DispatchRules::new(engine.clone());
    duties.spawn(agent::run_started(rules.clone(), started, attempts.clone(), threads.balancer()));
    let monitor = Monitor::new(Cluster::new(rules.clone(), settings.lease.0));
    let reporter = monitor.clone();
    monitor.cluster.join(move || serde_json::json!(reporter.report()), &mut duties).await?;
    rules.apply();
    duties.spawn(agent::run_on_schedule(rules.clone()));
    duties.spawn_on(agent::prune_forever(engine.clone()), writing_thread);
    duties.spawn(monitor.clone().watch());
    duties.spawn(systemd::report_status(monitor.clone()));
    duties.spawn(ingress::listen(rules, threads.balancer().reversed()));
    metrics.map(|listener| duties.spawn(ingress::serve_metrics(monitor.clone(), listener)));
    let controller = Controller::new(monitor, std::path::absolute(path)?);
    duties.spawn_on(control::serve_socket(controller.clone(), socket), threads.last());
    control_tls.map(|listener| duties.spawn_on(control::serve_tls(controller.clone(), listener), threads.last()));
    duties.spawn(systemd::feed_watchdog(threads.handles()));
    let serving = tokio::spawn(ingress::serve(
        engine.clone(),
        ingress::Doors { http, https, outlive_daemon },
        threads.balancer(),
    ));
    let closing = CancellationToken::new();
    let mut upkeep = tokio::spawn(store.clone().maintain(closing.clone()));
    let (kind, location) = store.describe();
    tracing::info!("node {} is serving on {}, with the {kind} store {location}", settings.node, settings.listen.0);
    systemd::ready();

    let halt = loop {
        tokio::select! {
            _ = terminate.recv() => break None,
            _ = interrupt.recv() => break None,
            halt = &mut upkeep => break halt?.err(),
            _ = hangup.recv() => drop(tokio::spawn(reload(controller.clone()))),
            // Without one of its duties the daemon would look alive and do nothing.
            Some(ended) = duties.join_next() => anyhow::bail!("a task that should never end has: {ended:?}"),
        }
    };
    halt.iter().for_each(|halt| tracing::error!("{halt}"));
    tracing::info!("stopping");
    let grace = engine.runtime.load().config.daemon.shutdown_grace.0;
    // There is little use in finishing attempts whose ends cannot be written.
    let grace = if halt.is_some() { grace.min(LAST_WORDS) } else { grace };
    stop(&engine, &controller, &attempts, serving, grace).await;
    duties.shutdown().await;
    closing.cancel();
    match halt {
        Some(halt) => return Err(halt.into()),
        // It has no time limit, because it may be writing the only copy of a store that has just been deleted.
        None => upkeep.await??,
    }
    _ = timeout(LAST_WORDS, store.close()).await;
    Ok(())
}

async fn reload(controller: Arc<Controller>) {
    systemd::reloading();
    let reloaded = controller.reload().await;
    systemd::ready();
    match reloaded {
        Ok(changed) => {
            changed.needs_restart.iter().for_each(|key| tracing::warn!("{key} takes effect only after a restart"));
            _ = controller.audit("SIGHUP", "reload", "configuration").await;
        }
        Err(refusal) => tracing::error!("{}", visible(refusal.text.lines().next().unwrap_or_default())),
    }
}

/// Callers are still served while anything slow finishes, so that a restart is as short as it can be for them.
async fn stop(
    engine: &Engine,
    controller: &Controller,
    attempts: &TaskTracker,
    serving: JoinHandle<TaskTracker>,
    grace: Duration,
) {
    systemd::stopping(grace + LAST_WORDS * 3);
    let deadline = Instant::now() + grace;
    engine.stop_by.get_or_init(|| deadline);
    engine.leaving.cancel();
    controller.set_draining(true);
    attempts.close();
    _ = timeout_at(deadline, attempts.wait()).await;
    engine.stopping.cancel();
    engine.queue.release_watchers();
    // A request that came during the stop has a grace of its own.
    if let Ok(latecomers) = serving.await
        && !latecomers.is_empty()
    {
        systemd::stopping(grace + LAST_WORDS * 3);
        _ = timeout(grace, latecomers.wait()).await;
    }
    engine.tasks.close();
    let quiet = async || {
        engine.tasks.wait().await;
        if !engine.queue.store.is_sealed() {
            engine.queue.idle().await;
        }
    };
    if timeout_at(deadline, quiet()).await.is_err() {
        engine.queue.lease.lock().give_up();
        _ = timeout(LAST_WORDS, engine.queue.idle()).await;
    }
}
