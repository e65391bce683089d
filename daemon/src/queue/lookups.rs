//! Callers' look-ups of items. Those that have gathered are read together, as writes are committed together.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use hashbrown::HashMap;
use tokio::sync::{mpsc, oneshot};

use crate::store::{Error, Result, State, Store, StoredItem};

const MOST_AT_ONCE: usize = 64;
/// While the store is down each group takes seconds to fail, and the line behind it must not grow for ever.
const PATIENCE: Duration = Duration::from_secs(6);

type Lookup = (i64, oneshot::Sender<Result<Option<StoredItem>>>);

pub struct Lookups {
    store: Arc<Store>,
    /// Unbounded, because each look-up in it is held by a connection.
    asked: mpsc::UnboundedSender<Lookup>,
}

impl Lookups {
    pub fn start(store: Arc<Store>) -> Self {
        let (asked, mut inbox) = mpsc::unbounded_channel();
        let gathered = futures::stream::poll_fn(move |context| inbox.poll_recv(context)).ready_chunks(MOST_AT_ONCE);
        let reader = store.clone();
        // Two, so that one slow read does not hold up every caller.
        tokio::spawn(async move { gathered.for_each_concurrent(2, |lookups| answer(&reader, lookups)).await });
        Self { store, asked }
    }

    /// As [`Store::peek`]. The read begins after the call, so it sees all that was committed before.
    pub async fn peek(&self, seq: i64) -> Result<Option<StoredItem>> {
        let (reply, answer) = oneshot::channel();
        drop(self.asked.send((seq, reply)));
        let answer = tokio::time::timeout(PATIENCE, answer).await.ok().and_then(|answer| answer.ok());
        match answer.ok_or_else(|| Error::Unavailable("the store has not answered in time".into()))? {
            // A long result is read alone, and so is each of a group that one damaged row has spoiled.
            Ok(Some(StoredItem { state: State { progress: None, .. }, .. })) | Err(Error::Damaged(_)) => {
                Box::pin(self.store.peek(seq)).await
            }
            answer => answer,
        }
    }
}

async fn answer(store: &Store, mut lookups: Vec<Lookup>) {
    lookups.retain(|(_, reply)| !reply.is_closed());
    if lookups.is_empty() {
        return;
    }
    let seqs: Vec<_> = lookups.iter().map(|(seq, _)| *seq).collect();
    let read = store.peek_many(&seqs).await;
    let by_seq: HashMap<_, _> = read.iter().flatten().map(|stored| (stored.state.seq, stored)).collect();
    for (seq, reply) in lookups {
        let found = read.as_ref().map(|_| by_seq.get(&seq).copied().cloned());
        drop(reply.send(found.map_err(Error::clone)));
    }
}
