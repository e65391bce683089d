//! The SQLite store's own duties, and the faults after which it must be opened afresh. `sqlite` lists them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::files::Tampering;
use super::sqlite::File;
use super::{Backend, Error, Incident, Store};

/// With no commits, the files and the disk are still looked at this often.
const LOOK: Duration = Duration::from_millis(500);
const RESCUE_AGAIN: Duration = Duration::from_secs(5);

/// Why the daemon must stop.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    /// Commits still work, so attempts may finish first.
    #[error("the disk failed to sync the store; nothing is lost, and the next start repairs the store from its log")]
    Unsynced,
    /// Nothing more can be written.
    #[error("{0}")]
    Sealed(String),
}

impl Store {
    /// Returns only if the daemon must stop. The store is then never closed.
    pub async fn maintain(self: Arc<Self>) -> Halt {
        let Backend::Sqlite(file) = &self.backend else { return std::future::pending().await };
        let halt = loop {
            let is_log_long = timeout(LOOK, file.log_is_long.notified()).await.is_ok();
            if file.check_files().is_err() {
                break self.answer_tampering(file).await;
            } else if !is_log_long {
                _ = self.check_room(&[]).await;
                continue;
            }
            match file.checkpoint(&self.writer).await {
                Ok(()) => {}
                Err(Error::Unsynced) => break Halt::Unsynced,
                Err(error) => tracing::warn!("cannot copy the log into the store just now: {error}"),
            }
        };
        // Closing its last connection would make SQLite delete the log.
        self.is_halted.store(true, Relaxed);
        std::mem::forget(self.clone());
        if matches!(halt, Halt::Unsynced) {
            let text = "its disk failed to sync a write, so the daemon stopped and repaired the store from its log";
            self.report(Incident::Disk, text).await;
        }
        halt
    }

    async fn answer_tampering(&self, file: &File) -> Halt {
        let Some(moved @ Tampering::Moved(_)) = file.tampering.get() else {
            self.is_sealed.store(true, Relaxed);
            let what = file.tampering.get().map(Tampering::to_string).unwrap_or_default();
            return Halt::Sealed(format!("{what}, so requests may be lost; run `raincheckd verify`"));
        };
        self.report(Incident::Files, &format!("{moved}, so the daemon wrote it again and stopped; nothing was lost"))
            .await;
        // Only this process can still read the store, so it must not stop before there is a copy.
        loop {
            let turn = self.writer.lock().await;
            match file.rescue().await {
                Ok(kept) => {
                    self.is_sealed.store(true, Relaxed);
                    let kept = kept.map(|path| format!("; what was in its place is now {}", path.display()));
                    return Halt::Sealed(format!(
                        "{moved}; it has been written again, whole{}",
                        kept.unwrap_or_default()
                    ));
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
