//! The order among messages that are in hand at once.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::answer::Untaken;

const PAUSE: Duration = Duration::from_millis(250);

/// The messages from one connection. Each is stored only after the one before it with the same ordering key, so a
/// full queue or an outage of the store cannot reorder them. Other keys do not wait.
#[derive(Default)]
pub struct MessageOrder {
    /// For each key, its latest message's sequence number and the end of that message's turn.
    last: Mutex<HashMap<String, (i64, oneshot::Receiver<()>)>>,
    closed: CancellationToken,
}

pub(super) struct KeyTurn<'a> {
    order: &'a MessageOrder,
    key: String,
    seq: i64,
    _ends: oneshot::Sender<()>,
}

impl MessageOrder {
    /// Messages that are waiting for anything are left to the broker. Those that have begun are finished.
    pub fn close(&self) {
        self.closed.cancel();
    }

    /// The place is taken on the first poll.
    pub(super) async fn turn(&self, key: &str, seq: i64) -> Result<KeyTurn<'_>, Untaken> {
        let (ends, ended) = oneshot::channel();
        let before = self.last.lock().insert(key.to_owned(), (seq, ended));
        let turn = KeyTurn { order: self, key: key.to_owned(), seq, _ends: ends };
        if let Some((_, ended)) = before {
            _ = ended.await;
        }
        // Once it is closed, the one before may have been left, and this one must not overtake it.
        if self.closed.is_cancelled() { Err(Untaken::Left) } else { Ok(turn) }
    }

    pub(super) async fn wait<T>(&self, wanted: impl Future<Output = T>) -> Result<T, Untaken> {
        self.closed.run_until_cancelled(wanted).await.ok_or(Untaken::Left)
    }

    /// Before asking the store again.
    pub(super) async fn pause(&self) -> Result<(), Untaken> {
        self.wait(tokio::time::sleep(PAUSE)).await
    }
}

impl Drop for KeyTurn<'_> {
    fn drop(&mut self) {
        let mut last = self.order.last.lock();
        if last.get(&self.key).is_some_and(|(seq, _)| *seq == self.seq) {
            last.remove(&self.key);
        }
    }
}
