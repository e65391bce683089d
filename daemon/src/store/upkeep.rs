//! The SQLite store's own duties, and the faults after which it must be opened afresh. `sqlite` lists them.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::sqlite::files::{self, Lock, Tampering};
use super::sqlite::{self, File};
use super::{Error, Incident, Inspection, Store};

/// With no commits, the files and the disk are still looked at this often.
const LOOK: Duration = Duration::from_millis(500);
const RESCUE_AGAIN: Duration = Duration::from_secs(5);

/// Why the store can no longer be written, so that the daemon must stop.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Halt(String);

impl Store {
    /// Runs until it is told to stop, which must come before [`Self::close`]. If it fails, the store is never closed.
    pub async fn maintain(self: Arc<Self>, stop: CancellationToken) -> Result<(), Halt> {
        let Some(file) = self.file() else {
            stop.cancelled().await;
            return Ok(());
        };
        if let Some(what) = &file.overwritten {
            self.report(Incident::Files, &format!("{what}, so requests may be lost")).await;
        }
        let halt = loop {
            let woken = stop.run_until_cancelled(timeout(LOOK, file.log_is_long.notified())).await;
            if file.check_files().is_err() {
                break self.answer_tampering(file).await;
            }
            match woken {
                None => return Ok(()),
                Some(Err(_)) => _ = self.check_room(&[]).await,
                Some(Ok(())) => match file.checkpoint().await {
                    Ok(()) => {}
                    Err(Error::Unsynced) => break self.answer_failed_sync().await,
                    Err(error) => tracing::warn!("cannot copy the log into the store just now: {error}"),
                },
            }
        };
        file.is_sealed.store(true, Relaxed);
        // Closing its last connection would make SQLite copy the log into the store, and delete it.
        std::mem::forget(self);
        Err(Halt(halt))
    }

    async fn answer_failed_sync(&self) -> String {
        let text = "its disk failed to sync a write, so the daemon stopped and repaired the store from its log";
        self.report_halt(Incident::Disk, text).await;
        "the disk failed to sync the store; nothing is lost, and the next start repairs the store from its log".into()
    }

    async fn answer_tampering(&self, file: &File) -> String {
        let Some(moved @ Tampering::Moved(_)) = file.tampering.get() else {
            let what = file.tampering.get().map(Tampering::to_string).unwrap_or_default();
            _ = std::fs::write(files::suspicion(&file.path), &what);
            return format!("{what}, so requests may be lost");
        };
        self.report_halt(
            Incident::Files,
            &format!("{moved}, so the daemon wrote it again and stopped; nothing was lost"),
        )
        .await;
        // Only this process can still read the store, so it must not stop before there is a copy.
        loop {
            let turn = file.writer.lock().await;
            match file.rescue().await {
                Ok(kept) => {
                    // Before the writer has its turn again: the copy would lack a later commit.
                    file.is_sealed.store(true, Relaxed);
                    let kept = kept.map(|path| format!("; what was in its place is now {}", path.display()));
                    return format!("{moved}; it has been written again, whole{}", kept.unwrap_or_default());
                }
                Err(cause) => {
                    tracing::error!("{moved}, and cannot be written again: {cause:#}; do not stop the daemon")
                }
            }
            drop(turn);
            sleep(RESCUE_AGAIN).await;
        }
    }
}

/// Opens a SQLite store. If the last start found a file written over, the store and its log may no longer belong
/// together, so they are checked first.
pub async fn open_checked(path: &Path) -> anyhow::Result<File> {
    let path = files::resolved(path)?;
    let lock = Lock::take(&path)?;
    files::require_whole(&path)?;
    let overwritten = std::fs::read_to_string(files::suspicion(&path)).ok();
    if let Some(what) = &overwritten {
        let advice = || format!("{what}, and the store is damaged; use `raincheckd salvage` or `raincheckd restore`");
        let inspection = Inspection::of_file(&path, None).await.with_context(advice)?;
        ensure!(inspection.structural_faults().await?.is_empty(), advice());
        inspection.close().await;
        std::fs::remove_file(files::suspicion(&path))?;
    }
    sqlite::open(path, lock, overwritten).await
}
