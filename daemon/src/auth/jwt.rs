//! JWTs, and the keys that their issuer publishes.
//!
//! The keys are fetched when they are first needed, when they are old, and when a token names one that is not among
//! them. That last is how a new key is learnt, and anyone can cause it, so fetches are spaced out.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use arc_swap::ArcSwapOption;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::jws::{Key, Signed};
use super::memory::Doubt;
use crate::config;
use crate::net::{Client, Deadline};

/// How long a key that the issuer has withdrawn may still be trusted.
const KEYS_TRUSTED_FOR: Duration = Duration::from_secs(300);
const FETCH_SPACING: Duration = Duration::from_secs(1);

pub struct Issuer {
    config: config::Oauth2,
    /// Of the key set if there is a `jwks_url`, else of the discovery document that names it.
    source: Client,
    keys: ArcSwapOption<Keys>,
    /// Held while fetching: when the last fetch began, and what came of it.
    last_fetch: Mutex<Option<(Instant, Fetched)>>,
}

type Fetched = Result<Arc<Keys>, String>;

struct Keys {
    all: Vec<Key>,
    fetched_at: Instant,
}

impl Issuer {
    pub fn new(config: &config::Oauth2) -> anyhow::Result<Self> {
        let url = config.keys_or_discovery_url().context("the issuer is not a URL")?;
        let source = Client::new(&url, &config.tls)?;
        Ok(Self { config: config.clone(), source, keys: ArcSwapOption::empty(), last_fetch: Mutex::default() })
    }

    /// The token's claims, if one of the issuer's keys signed it. They are yet to be checked.
    pub async fn verify(&self, token: &str) -> Result<Value, Doubt> {
        let signed = Signed::parse(token).map_err(Doubt::refused)?;
        let trusted = self.keys.load_full().filter(|keys| keys.fetched_at.elapsed() < KEYS_TRUSTED_FOR);
        let has_signed = |keys: Arc<Keys>| keys.all.iter().any(|key| key.has_signed(&signed));
        if !(trusted.is_some_and(has_signed) || has_signed(self.fresh_keys().await?)) {
            return Err(Doubt::refused("none of the issuer's keys signed it; check `issuer` and `jwks_url`"));
        }
        signed.access_claims().map_err(Doubt::refused)
    }

    /// What a fetch that begins after now finds.
    async fn fresh_keys(&self) -> anyhow::Result<Arc<Keys>> {
        let asked_at = Instant::now();
        let mut last_fetch = self.last_fetch.lock().await;
        let fetched = match &*last_fetch {
            Some((began, fetched)) if *began >= asked_at => fetched.clone(),
            earlier => {
                if let Some((began, _)) = earlier {
                    tokio::time::sleep_until(*began + FETCH_SPACING).await;
                }
                // Noted first, so that the spacing holds even if this caller hangs up.
                let (began, noted) = last_fetch.insert((Instant::now(), Err("the fetch was given up".into())));
                *noted = self.fetch(*began).await.map_err(|cause| format!("{cause:#}"));
                noted.clone()
            }
        };
        fetched.map_err(|cause| anyhow!("fetching the issuer's keys: {cause}"))
    }

    async fn fetch(&self, fetched_at: Instant) -> anyhow::Result<Arc<Keys>> {
        #[derive(Deserialize)]
        struct Discovery {
            jwks_uri: String,
        }
        /// Each is parsed alone, so that a key of a kind unknown here does not spoil the rest.
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }

        let deadline = Deadline::after(self.config.timeout.0);
        let set: KeySet = if self.config.jwks_url.is_some() {
            self.source.json(None, None, deadline).await?
        } else {
            let found: Discovery = self.source.json(None, None, deadline).await.context("discovery")?;
            Client::new(&found.jwks_uri.parse()?, &self.config.tls)?.json(None, None, deadline).await?
        };
        let all = set.keys.iter().filter_map(Key::from_jwk).collect();
        let keys = Arc::new(Keys { all, fetched_at });
        self.keys.store(Some(keys.clone()));
        Ok(keys)
    }
}
