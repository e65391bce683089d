//! How bulk work shares the one writing connection with live traffic.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Live traffic gets this many times as long as bulk work does. With more, pruning could not keep up with it.
const LIVE_SHARE: u32 = 2;
/// After this long with no commit, there is no live traffic to make way for.
const QUIET: Duration = Duration::from_millis(50);
/// A turn that took longer than this to make up for was held up by something else, such as a lock.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Turns(Mutex<Latest>);

#[derive(Default)]
struct Latest {
    live: Option<Instant>,
    next_bulk: Option<Instant>,
}

impl Turns {
    pub fn note_live(&self) {
        self.0.lock().live = Some(Instant::now());
    }

    pub fn note_bulk(&self, began: Instant) {
        self.0.lock().next_bulk = Some(Instant::now() + (began.elapsed() * LIVE_SHARE).min(LONGEST_WAIT));
    }

    pub async fn make_way(&self) {
        let Latest { live, next_bulk } = *self.0.lock();
        if let Some(at) = next_bulk.filter(|_| live.is_some_and(|at| at.elapsed() < QUIET)) {
            tokio::time::sleep_until(at).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn bulk_work_waits_only_for_live_traffic() {
    let turns = Turns::default();
    let wait_after_a_turn = async || {
        let began = Instant::now();
        tokio::time::advance(Duration::from_millis(10)).await;
        turns.note_bulk(began);
        turns.make_way().await;
        began.elapsed().as_millis() - 10
    };
    assert_eq!(wait_after_a_turn().await, 0);
    turns.note_live();
    assert_eq!([wait_after_a_turn().await, wait_after_a_turn().await, wait_after_a_turn().await], [20, 20, 0]);
}
