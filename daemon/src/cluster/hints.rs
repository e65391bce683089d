//! Telling the other nodes that something has changed, and hearing the same from them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::POLL;
use crate::activity::Engine;
use crate::agent::DispatchRules;
use crate::store::Wakeups;

/// Hints are sent, and acted on, no more often than this.
const COALESCE: Duration = Duration::from_millis(50);

pub async fn tell_others(engine: Arc<Engine>, wakeups: Wakeups) {
    loop {
        engine.queue.news.notified().await;
        // A hint that is lost is made up for by the poll.
        _ = wakeups.send().await;
        sleep(COALESCE).await;
    }
}

/// Looks at the store whenever another node hints, and every [`POLL`] regardless.
pub async fn hear_others(rules: Arc<DispatchRules>, wakeups: Wakeups) {
    let (queue, heard) = (&rules.engine.queue, Notify::new());
    let listen = async {
        loop {
            if let Err(error) = wakeups.listen(|| heard.notify_one()).await {
                tracing::debug!("not hearing from other nodes: {error}");
            }
            sleep(POLL).await;
        }
    };
    let look = async {
        loop {
            _ = timeout(POLL, heard.notified()).await;
            // Settings first, so that a pause is known before what it should hold back is.
            _ = rules.refresh().await;
            queue.look_again();
            sleep(COALESCE).await;
        }
    };
    let check_watched = async {
        loop {
            sleep(POLL / 10).await;
            _ = queue.check_watched().await;
        }
    };
    tokio::join!(listen, look, check_watched);
}
