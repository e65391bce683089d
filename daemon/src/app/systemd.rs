//! Telling systemd how the daemon is doing. Outside it, all of this does nothing.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use raincheck_common::overview::Overview;
use raincheck_common::text::visible;
use sd_notify::NotifyState;
use tokio::runtime::Handle;
use tokio::time::sleep;

use crate::monitor::Monitor;

const STATUS_INTERVAL: Duration = Duration::from_secs(2);

fn notify(states: &[NotifyState<'_>]) {
    if let Err(cause) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {cause}");
    }
}

pub fn ready() {
    notify(&[NotifyState::Ready]);
}

/// [`ready`] must follow, whether or not the reload works.
pub fn reloading() {
    let states = [NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now());
    notify(&states.collect::<Vec<_>>());
}

/// Asks for the time that stopping may take, so that the unit need not repeat `shutdown_grace`.
pub fn stopping(within: Duration) {
    let extend = format!("EXTEND_TIMEOUT_USEC={}", within.as_micros());
    notify(&[NotifyState::Stopping, NotifyState::Custom(&extend)]);
}

/// Asks systemd to hold a socket open, and to pass it to the next start. Returns whether it will.
pub fn keep(name: &str, socket: BorrowedFd<'_>) -> bool {
    let has_room =
        std::env::var("FDSTORE").is_ok_and(|most| most != "0") && std::env::var_os("NOTIFY_SOCKET").is_some();
    has_room && sd_notify::notify_with_fds(&[NotifyState::FdStore, NotifyState::FdName(name)], &[socket]).is_ok()
}

pub fn forget(name: &str) {
    notify(&[NotifyState::FdStoreRemove, NotifyState::FdName(name)]);
}

/// It stops if any of the threads that serve requests hangs. It does not wait on the store: a restart
/// would not bring that back, and would lose the ends of attempts that are waiting to be written.
pub async fn feed_watchdog(threads: Vec<Handle>) {
    let Some(limit) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        futures::future::join_all(threads.iter().map(|thread| thread.spawn(async {}))).await;
        notify(&[NotifyState::Watchdog]);
        sleep(limit / 4).await;
    }
}

pub async fn report_status(monitor: Arc<Monitor>) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return std::future::pending().await;
    }
    let mut told = String::new();
    loop {
        let now = status(&*monitor.overview().await, monitor.engine.is_draining());
        if now != told {
            notify(&[NotifyState::Status(&now)]);
            told = now;
        }
        sleep(STATUS_INTERVAL).await;
    }
}

fn status(overview: &Overview, draining: bool) -> String {
    let (scheduled, running, broken) = (overview.queues.iter())
        .fold((0, 0, 0), |sums, queue| (sums.0 + queue.scheduled, sums.1 + queue.running, sums.2 + queue.broken));
    let state = if draining { "Draining" } else { "Serving" };
    let worst = overview.warnings.first().map(|worst| format!("; {}: {:.300}", worst.target, worst.text));
    let worst = worst.unwrap_or_default();
    format!("{state}: {scheduled} scheduled, {running} running, {broken} broken{}", visible(&worst))
}
