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

    /// Waits until bulk work may have the connection, and then begins its transaction.
    pub async fn take<T, E>(&self, begin: impl Future<Output = Result<T, E>>) -> Result<(T, BulkTurn<'_>), E> {
        let Latest { live, next_bulk } = *self.0.lock();
        if let Some(at) = next_bulk.filter(|_| live.is_some_and(|at| at.elapsed() < QUIET)) {
            tokio::time::sleep_until(at).await;
        }
        // On the writer's own thread, one turn could otherwise follow another with no pause in which to commit.
        tokio::task::yield_now().await;
        Ok((begin.await?, BulkTurn { turns: self, began: Instant::now() }))
    }
}

/// The time until it is dropped is what live traffic is owed for.
pub struct BulkTurn<'a> {
    turns: &'a Turns,
    began: Instant,
}

impl Drop for BulkTurn<'_> {
    fn drop(&mut self) {
        self.turns.0.lock().next_bulk = Some(Instant::now() + (self.began.elapsed() * LIVE_SHARE).min(LONGEST_WAIT));
    }
}

#[tokio::test(start_paused = true)]
async fn bulk_work_waits_only_for_live_traffic() {
    let turns = Turns::default();
    let wait_for_a_turn = async || {
        let asked = Instant::now();
        let _turn = turns.take(async { Ok::<_, ()>(()) }).await;
        let waited = asked.elapsed().as_millis();
        tokio::time::advance(Duration::from_millis(10)).await;
        waited
    };
    assert_eq!([wait_for_a_turn().await, wait_for_a_turn().await], [0, 0]);
    turns.note_live();
    assert_eq!([wait_for_a_turn().await, wait_for_a_turn().await, wait_for_a_turn().await], [20, 20, 0]);
}
