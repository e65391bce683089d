//! Finding the item that crashes or hangs the daemon, without breaking those that ran beside it.
//!
//! An item whose attempts two crashes in a row have cut off is a suspect. Each node runs one suspect at a time, beside its
//! other work, and stores the fact that it has begun. So a further crash counts only against that one.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Progress, Queue, Work};
use crate::store::State;

pub const TO_SUSPECT: u32 = 2;
/// An innocent suspect may meet two more crashes, while the guilty item is not yet a suspect itself.
pub const TO_BREAK: u32 = TO_SUSPECT + 3;
/// A suspect holds a slot of its queue while it waits for its turn, so it waits only briefly.
const PATIENCE: Duration = Duration::from_millis(250);

/// A crash is evidence against a suspect only if the daemon was steady without it. So none runs this soon after a start.
const STEADY: Duration = Duration::from_secs(2);

static TURN: Semaphore = Semaphore::const_new(1);

impl Progress {
    pub fn is_suspect(&self) -> bool {
        self.crashes >= TO_SUSPECT
    }
}

impl Work {
    /// For an attempt that a crash has cut off.
    pub fn may_have_begun(&self) -> bool {
        let progress = &self.content.progress;
        !progress.is_suspect() || progress.begun_alone == Some(self.state.fence)
    }
}

impl Queue {
    /// The turn that a suspect must hold while it runs. `None` if it cannot have it just now.
    pub async fn turn_alone(&self, suspect: &mut Work) -> Option<SemaphorePermit<'static>> {
        if self.started_at.elapsed() < STEADY {
            return None;
        }
        let turn = tokio::time::timeout(PATIENCE, TURN.acquire()).await.ok()?.ok()?;
        suspect.content.progress.begun_alone = Some(suspect.state.fence);
        let begun = State { progress: suspect.content.progress.encode(), ..suspect.state.clone() };
        self.store.save_progress(&begun).await.ok().map(|()| turn)
    }
}
