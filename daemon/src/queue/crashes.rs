//! Finding the item that crashes or hangs the daemon, without breaking those that ran beside it.
//!
//! An item whose attempts two crashes in a row have cut off is a suspect. Each node runs one suspect at a time, beside its
//! other work, and stores the fact that it has begun. So a further crash counts only against that one.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

use super::writer::{Command, Pending};
use super::{Progress, Queue, Start, Work};
use crate::model::{Lane, Millis};
use crate::store::{State, Write};

pub const TO_SUSPECT: u32 = 2;
/// An innocent suspect may meet two more crashes, while the guilty item is not yet a suspect itself.
pub const TO_BREAK: u32 = TO_SUSPECT + 3;
/// A suspect holds a slot of its queue while it waits for its turn, so it waits only briefly.
const PATIENCE: Duration = Duration::from_millis(250);

/// A crash is evidence against a suspect only if the daemon was steady without it. So none runs this soon after a start.
/// The wait doubles with each further crash, so that a daemon which keeps crashing for another reason breaks no item.
const STEADY: Duration = Duration::from_secs(2);

static TURN: Semaphore = Semaphore::const_new(1);

impl Progress {
    pub fn is_suspect(&self) -> bool {
        self.crashes >= TO_SUSPECT
    }

    /// How long the daemon must have been up before this suspect runs.
    fn uptime_needed(&self) -> Duration {
        STEADY * 2u32.pow(self.crashes.clamp(TO_SUSPECT, TO_BREAK) - TO_SUSPECT)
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
        if self.started_at.elapsed() < suspect.content.progress.uptime_needed() {
            return None;
        }
        let turn = tokio::time::timeout(PATIENCE, TURN.acquire()).await.ok()?.ok()?;
        suspect.content.progress.begun_alone = Some(suspect.state.fence);
        let begun = State { progress: suspect.content.progress.encode(), ..suspect.state.clone() };
        self.store.save_progress(&begun).await.ok().map(|()| turn)
    }

    /// As [`Self::finish`], for a suspect. It keeps its turn until its end is stored, or a crash that the next suspect
    /// caused would count against both.
    pub async fn finish_turn(&self, _turn: SemaphorePermit<'static>, lane: Lane, write: Write, rest: Option<Millis>) {
        let (reply, stored) = oneshot::channel();
        let pending = Box::new(Pending { write, start: Start::Never, reply: Some(reply) });
        self.send(Command::Finish { lane, rest, pending });
        drop(stored.await);
    }
}
