//! Deleting what has been kept long enough. It takes small turns, so live traffic keeps its latency.

use std::sync::Arc;
use std::time::Duration;

use super::settings::Key;
use crate::activity::Engine;
use crate::queue::{Action, Reviser};
use crate::store;

const TURN: usize = 256;
/// Tidying the counts, the audit log and old commands is done once in this many rounds.
const ROUNDS_BETWEEN_TIDYING: u64 = 300;

pub async fn prune_forever(engine: Arc<Engine>) {
    for round in 1..=u64::MAX {
        tokio::time::sleep(Duration::from_secs(1)).await;
        engine.runtime.load().packages.values().filter(|_| round % 5 == 0).for_each(|package| package.tidy());
        if let Err(error) = prune(&engine, round % ROUNDS_BETWEEN_TIDYING == 0).await {
            tracing::debug!("cannot prune: {error}");
        }
    }
}

async fn prune(engine: &Engine, tidy: bool) -> store::Result<()> {
    let (queue, store) = (&engine.queue, &engine.queue.store);
    while store.prune(store.clock.cautious_now(), TURN).await? == TURN {}
    loop {
        let expired = store.expired_broken(store.clock.cautious_now(), TURN).await?;
        let runtime = engine.runtime.load_full();
        if expired.is_empty()
            || Reviser::new(Action::Expire, None).turn(queue, &runtime.config, &expired).await?.changed == 0
        {
            break;
        }
    }
    if tidy {
        store.compact_counts().await?;
        store.trim_audit().await?;
        store.unset(&Key::NodeCommand("").to_string(), queue.now() - 60_000).await?;
    }
    Ok(())
}
