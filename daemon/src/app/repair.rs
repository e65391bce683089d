//! The commands for a store in trouble: `verify`, `salvage` and `restore`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};
use raincheck_common::text::visible;

use super::print;
use crate::agent::{Key, PAUSED_BY_RESTORE};
use crate::config::{Config, StoreAddress};
use crate::queue::{self, Findings};
use crate::store::{Draft, Inspection, Stopped, Store};

fn list(findings: &Findings) -> anyhow::Result<()> {
    let lines = findings.faults.iter().flat_map(|fault| fault.lines());
    print(&lines.map(|line| format!("{}\n", visible(line))).collect::<String>())
}

pub async fn verify(config: &Config) -> anyhow::Result<()> {
    let findings = queue::verify(Inspection::open(&config.daemon.store).await?).await?;
    list(&findings)?;
    ensure!(findings.faults.is_empty(), "the store is damaged: {}", findings.summary());
    print(&format!("The store is whole: {}.\n", findings.summary()))
}

pub async fn salvage(config: &Config, output: &Path) -> anyhow::Result<()> {
    // A request that came after the copy would be lost when the copy took the store's place.
    let _stopped = Stopped::new(&config.daemon.store)?;
    let findings = queue::salvage(Inspection::open(&config.daemon.store).await?, output).await?;
    let output = output.display();
    list(&findings)?;
    print(&format!("Wrote {output}: {}. Put it in place with `raincheckd restore {output}`.\n", findings.summary()))
}

pub async fn restore(config: &Config, backup: &Path) -> anyhow::Result<()> {
    let stopped = Stopped::new(&config.daemon.store)?;
    let (draft, cannot) = (Draft::beside(&stopped.path)?, || format!("cannot restore {}", backup.display()));
    ensure!(backup.is_file(), "{}: there is no such file", cannot());
    draft.copy(backup).await.with_context(cannot)?;
    // A fault in one item is no reason to do without the rest. That item will break alone.
    let copy = Inspection::open(&StoreAddress::Sqlite(draft.path().into())).await.with_context(cannot)?;
    let findings = queue::verify(copy).await?;
    list(&findings)?;
    let store = Store::open_draft(&draft).await.with_context(cannot)?;
    let counts = store.counts().await?;
    for queue in counts.keys().map(|lane| &lane.queue).chain(config.queues.keys()).collect::<BTreeSet<_>>() {
        store.set(&Key::Paused(queue).to_string(), PAUSED_BY_RESTORE).await?;
    }
    store.close().await;
    let kept = draft.install(&stopped.path)?.map(|kept| format!("The old store is kept as {}.\n", kept.display()));
    print(&format!(
        "Restored {}: {}.\n{}Its queues are paused, because their items may have been done since the copy was made. \
         Start the daemon, cancel any that must not run again, and use `raincheck queues resume NAME`.\n",
        stopped.path.display(),
        findings.summary(),
        kept.unwrap_or_default()
    ))
}
