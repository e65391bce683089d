//! Remembers for a short while what a provider has vouched for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use moka::future::Cache;
use parking_lot::Mutex;
use raincheck_common::text::visible;

use super::claims::EXPIRED;
use super::{Identity, Refusal};
use crate::model::{Digest, Name};

/// How long a revoked token or a changed password may still work.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
const MOST_REMEMBERED: u64 = 10_000;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
/// Different ones in an interval.
const MOST_COMPLAINTS: usize = 20;

pub struct Vouched {
    pub identity: Identity,
    /// In seconds since the Unix epoch.
    pub expires_at: Option<i64>,
}

pub enum Doubt {
    Refused(Refusal),
    /// The token is wrong. The caller is not told why, so an operator must be able to find out.
    WrongToken(String),
    /// The provider gave no answer, for a reason that operators need to know.
    Failed(anyhow::Error),
}

impl Doubt {
    pub fn refused(reason: impl Into<String>) -> Self {
        Self::WrongToken(reason.into())
    }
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
    /// What has lately been logged, and when.
    complaints: Mutex<HashMap<String, Instant>>,
}

impl Memory {
    pub fn new(auth: &Name) -> Self {
        let known = Cache::builder().max_capacity(MOST_REMEMBERED).time_to_live(REMEMBERED_FOR).build();
        Self { auth: auth.clone(), known, complaints: Mutex::default() }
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
                    Ok(Arc::new((vouched.identity, vouched.expires_at)))
                };
                Box::pin(self.known.try_get_with(credentials, learn)).await.map_err(|refusal: Arc<Refusal>| *refusal)?
            }
        };
        match &*known {
            (_, Some(expires_at)) if *expires_at <= chrono::Utc::now().timestamp() => {
                Err(self.refusal(Doubt::refused(EXPIRED)))
            }
            (identity, _) => Ok(identity.clone()),
        }
    }

    pub fn refusal(&self, doubt: Doubt) -> Refusal {
        match doubt {
            Doubt::Refused(refusal) => refusal,
            Doubt::WrongToken(reason) => {
                if self.is_news(&reason) {
                    tracing::info!(auth = %self.auth, "a token was refused: {}", visible(&reason));
                }
                Refusal::Wrong
            }
            Doubt::Failed(cause) => {
                let cause = format!("{cause:#}");
                if self.is_news(&cause) {
                    tracing::warn!(auth = %self.auth, "cannot check credentials: {}", visible(&cause));
                }
                Refusal::Unavailable
            }
        }
    }

    /// Anyone can send a wrong token, so each complaint is logged only now and then.
    fn is_news(&self, complaint: &str) -> bool {
        let mut complaints = self.complaints.lock();
        complaints.retain(|_, at| at.elapsed() < COMPLAINT_INTERVAL);
        let is_news = complaints.len() < MOST_COMPLAINTS && !complaints.contains_key(complaint);
        complaints.extend(is_news.then(|| (complaint.to_owned(), Instant::now())));
        is_news
    }
}
