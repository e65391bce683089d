//! A request whose idempotency key an item already has.

use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use super::answer::Problem;
use super::keys;
use crate::activity::Engine;
use crate::queue::{Facts, Item};

/// How long a repeat waits for the first request's own caller to be answered.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);

/// The first request's item, or `None` if `item` is to be offered to the store again. Then either that item has gone and
/// freed the key, or it is another sender's, and `item` has been given a key of its own.
pub async fn first_request(engine: &Engine, seq: i64, item: &mut Item) -> Result<Option<Item>, Problem> {
    let Item { request, facts: Facts { sender, fingerprint, .. }, .. } = &*item;
    let began = Instant::now();
    let mut stored = engine.queue.lookups.peek(seq).await?;
    loop {
        let Some(found) = stored.map(Item::decode).transpose()? else { return Ok(None) };
        let (state, facts) = (&found.state, &found.facts);
        if !keys::is_same_sender(&found, request, *sender) {
            item.header.dedupe = item.header.dedupe.map(|dedupe| keys::apart(dedupe, request, *sender));
            return Ok(None);
        }
        if facts.fingerprint != *fingerprint {
            let text = "this Idempotency-Key was used for a different request";
            return Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, text));
        }
        // Until that first try ends the item may yet be deleted, so no receipt can be given for it.
        if !(facts.provisional && state.began_as_stored()) {
            return Ok(Some(found));
        }
        if began.elapsed() > PATIENCE || engine.stopping.is_cancelled() {
            let problem = Problem::new(StatusCode::CONFLICT, "the first request with this key is still running");
            return Err(Problem { retry_after: Some(Duration::from_secs(1)), ..problem });
        }
        stored = engine.queue.wait(seq, Instant::now() + POLL).await?;
    }
}
