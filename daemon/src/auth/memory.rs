//! Remembers for a short while what a provider has vouched for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use moka::future::Cache;
use parking_lot::Mutex;
use raincheck_common::text::visible;

use super::{Identity, Refusal};
use crate::model::{Caller, Digest, Name};

/// How long a revoked token or a changed password may still work.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
const MOST_REMEMBERED: u64 = 10_000;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Vouched {
    pub caller: Caller,
    /// In seconds since the Unix epoch.
    pub expires_at: Option<i64>,
}

pub enum Doubt {
    Refused(Refusal),
    /// The provider gave no answer, for a reason that operators need to know.
    Failed(anyhow::Error),
}

impl From<Refusal> for Doubt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<anyhow::Error> for Doubt {
    fn from(cause: anyhow::Error) -> Self {
        Self::Failed(cause)
    }
}

pub struct Memory {
    auth: Name,
    /// Only successes, so wrong credentials cannot push good ones out.
    known: Cache<Digest, Arc<(Identity, Option<i64>)>>,
    complained_at: Mutex<Option<Instant>>,
}

impl Memory {
    pub fn new(auth: &Name) -> Self {
        let known = Cache::builder().max_capacity(MOST_REMEMBERED).time_to_live(REMEMBERED_FOR).build();
        Self { auth: auth.clone(), known, complained_at: Mutex::default() }
    }

    /// Callers who bring the same new credentials at once share one `ask`.
    pub async fn recall_or<F: Future<Output = Result<Vouched, Doubt>>>(
        &self,
        credentials: Digest,
        ask: impl FnOnce() -> F,
    ) -> Result<Identity, Refusal> {
        let known = match self.known.get(&credentials).await {
            Some(known) => known,
            None => {
                let learn = async {
                    let vouched = ask().await.map_err(|doubt| self.refusal(doubt))?;
                    Ok(Arc::new((Identity::of(vouched.caller), vouched.expires_at)))
                };
                Box::pin(self.known.try_get_with(credentials, learn)).await.map_err(|refusal: Arc<Refusal>| *refusal)?
            }
        };
        match &*known {
            (_, Some(expires_at)) if *expires_at <= chrono::Utc::now().timestamp() => Err(Refusal::Wrong),
            (identity, _) => Ok(identity.clone()),
        }
    }

    fn refusal(&self, doubt: Doubt) -> Refusal {
        let cause = match doubt {
            Doubt::Refused(refusal) => return refusal,
            Doubt::Failed(cause) => cause,
        };
        let mut complained_at = self.complained_at.lock();
        if complained_at.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL) {
            *complained_at = Some(Instant::now());
            tracing::warn!(auth = %self.auth, "cannot check credentials: {}", visible(&format!("{cause:#}")));
        }
        Refusal::Unavailable
    }
}
