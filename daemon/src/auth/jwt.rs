//! JWTs, and the keys that their issuer publishes.
//!
//! The keys are fetched when they are first needed, when they are old, and when a token names one that is not among
//! them. That last is how a new key is learnt, and anyone can cause it, so fetches are spaced out.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use arc_swap::ArcSwapOption;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Refusal;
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
    validation: Validation,
    keys: ArcSwapOption<Keys>,
    /// Held while fetching: when the last fetch began, and what came of it.
    last_fetch: Mutex<Option<(Instant, Fetched)>>,
}

type Fetched = Result<Arc<Keys>, String>;

struct Keys {
    all: Vec<(Option<String>, DecodingKey)>,
    fetched_at: Instant,
}

impl Issuer {
    pub fn new(config: &config::Oauth2) -> anyhow::Result<Self> {
        let mut validation = Validation::default();
        validation.set_issuer(config.issuer.as_ref().map(|issuer| issuer.expose()).as_slice());
        validation.set_audience(config.audience.as_slice());
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.validate_nbf = true;
        let url = config.keys_or_discovery_url().context("the issuer is not a URL")?;
        let source = Client::new(&url, &config.tls)?;
        Ok(Self {
            config: config.clone(),
            source,
            validation,
            keys: ArcSwapOption::empty(),
            last_fetch: Mutex::default(),
        })
    }

    /// The token's claims.
    pub async fn verify(&self, token: &str) -> Result<Value, Doubt> {
        // A published key is no secret, so an HMAC made with it would prove nothing.
        let header =
            jsonwebtoken::decode_header(token).ok().filter(|header| header.alg.family() != AlgorithmFamily::Hmac);
        let header = header.ok_or(Refusal::Wrong)?;
        let trusted = self.keys.load_full().filter(|keys| keys.fetched_at.elapsed() < KEYS_TRUSTED_FOR);
        let claims = match trusted.and_then(|keys| self.verify_with(&keys, token, &header)) {
            Some(verdict) => verdict,
            None => self.verify_with(&*self.fresh_keys().await?, token, &header).flatten(),
        };
        Ok(claims.ok_or(Refusal::Wrong)?)
    }

    /// `None` if none of the keys signed it; else its claims, if they are good.
    fn verify_with(&self, keys: &Keys, token: &str, header: &Header) -> Option<Option<Value>> {
        let validation = Validation { algorithms: vec![header.alg], ..self.validation.clone() };
        let fits = |(id, key): &&(Option<String>, DecodingKey)| {
            key.family() == header.alg.family() && (header.kid.is_none() || *id == header.kid)
        };
        keys.all.iter().filter(fits).find_map(|(_, key)| match jsonwebtoken::decode(token, key, &validation) {
            Err(error) if *error.kind() == ErrorKind::InvalidSignature => None,
            decoded => Some(decoded.ok().map(|token| token.claims)),
        })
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
        let keys = set.keys.into_iter().filter_map(|key| serde_json::from_value::<Jwk>(key).ok());
        let keys = keys.filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption));
        let all = keys.filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))).collect();
        let keys = Arc::new(Keys { all, fetched_at });
        self.keys.store(Some(keys.clone()));
        Ok(keys)
    }
}
