//! Finding the item that crashes or hangs the daemon, without breaking those that ran beside it.
//!
//! Each node runs one suspect at a time, beside its other work. `queue/transition.rs` says what makes an item a suspect.

use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::model::Millis;
use crate::queue::transition::{CRASHES_TO_BREAK, CRASHES_TO_SUSPECT};
use crate::queue::{Item, Queue};
use crate::store::{State, Write};

/// A suspect holds a slot of its queue while it waits for its turn, so it waits only briefly.
const PATIENCE: Duration = Duration::from_millis(250);
/// How long a suspect then waits with no slot.
const PAUSE: Millis = 1000;
/// A crash is evidence against a suspect only if the daemon was steady without it. So none runs this soon after a start.
/// The wait doubles with each further crash, so that a daemon which keeps crashing for another reason breaks no item.
const STEADY: Duration = Duration::from_secs(2);

static TURN: Semaphore = Semaphore::const_new(1);

/// Returns the turn that a suspect must hold while it runs, or `None` if it cannot have that just now.
pub async fn take_turn(
    queue: &Queue,
    suspect: &mut Item,
    daemon_started_at: Instant,
) -> Option<SemaphorePermit<'static>> {
    let further_crashes = suspect.progress.crashes.min(CRASHES_TO_BREAK) - CRASHES_TO_SUSPECT;
    if daemon_started_at.elapsed() < STEADY * 2u32.pow(further_crashes) {
        return None;
    }
    let turn = tokio::time::timeout(PATIENCE, TURN.acquire()).await.ok()?.ok()?;
    suspect.progress.begun_alone = Some(suspect.state.fence);
    queue.store.save_progress(&suspect.state, &suspect.progress.encode()).await.ok().map(|()| turn)
}

pub fn put_off(claimed: State, now: Millis) -> Write {
    let mut after = claimed.unclaimed();
    after.set_due(now, PAUSE);
    Write::end(claimed, Some(after))
}
