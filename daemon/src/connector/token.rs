//! OAuth 2.0 client credentials (RFC 6749, section 4.4). One call fetches a token while the others wait for it.

use std::time::Duration;

use anyhow::Context;
use http::HeaderValue;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::config::{ClientCredentials, ClientTls, SentIn};
use crate::model::Failure;
use crate::net::{Client, Deadline, client_credentials, secret_header};

/// A provider that fails is asked no more often than this, however many calls there are.
const FAILURE_KEPT: Duration = Duration::from_secs(1);
/// For a token that does not say. A 401 renews it sooner.
const USUAL_LIFE: Duration = Duration::from_secs(3600);
const LONGEST_LIFE: Duration = Duration::from_secs(86_400);

pub struct Tokens {
    provider: Client,
    form: String,
    credentials: Option<HeaderValue>,
    /// A provider may quote it in an error.
    secret: String,
    latest: Mutex<Option<Fetched>>,
}

struct Fetched {
    token: Result<HeaderValue, Failure>,
    until: Instant,
}

#[derive(Deserialize)]
struct Granted {
    access_token: String,
    /// Some providers write it as a string.
    #[serde(default)]
    expires_in: Value,
}

impl Tokens {
    pub fn new(grant: &ClientCredentials, tls: &ClientTls) -> anyhow::Result<Self> {
        let (id, secret) = (grant.client_id.expose(), grant.client_secret.expose());
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(grant.scope.iter().map(|scope| ("scope", scope)));
        form.extend_pairs(grant.audience.iter().map(|audience| ("audience", audience)));
        if grant.credentials_in == SentIn::Body {
            form.extend_pairs([("client_id", id), ("client_secret", secret)]);
        }
        Ok(Self {
            provider: Client::new(&grant.token_url, grant.tls.as_ref().unwrap_or(tls))?,
            form: form.finish(),
            credentials: (grant.credentials_in == SentIn::Header).then(|| client_credentials(id, secret)),
            secret: secret.to_owned(),
            latest: Mutex::default(),
        })
    }

    /// An `Authorization` header. If the token in hand is the one that was `refused`, a new one is fetched.
    pub async fn get(&self, refused: Option<&HeaderValue>, deadline: Deadline) -> Result<HeaderValue, Failure> {
        let locked = timeout_at(deadline.at, self.latest.lock()).await;
        let mut latest = locked.map_err(|_| Failure::NotSent(deadline.missed("token")))?;
        let now = Instant::now();
        let is_good = |kept: &&Fetched| now < kept.until && (refused.is_none() || kept.token.as_ref().ok() != refused);
        if let Some(kept) = latest.as_ref().filter(is_good) {
            return kept.token.clone();
        }
        let fetched = match self.fetch(deadline).await {
            // Renewed early, so that it does not run out on the way to the backend.
            Ok((token, life)) => Fetched { token: Ok(token), until: now + life.mul_f32(0.9) },
            Err(cause) => Fetched {
                token: Err(Failure::NotSent(format!("cannot get a token: {}", self.without_secret(&cause)))),
                until: Instant::now() + FAILURE_KEPT,
            },
        };
        latest.insert(fetched).token.clone()
    }

    fn without_secret(&self, cause: &anyhow::Error) -> String {
        /// Anything shorter would be found all over by chance.
        const SHORTEST: usize = 6;
        if self.secret.len() < SHORTEST { cause.to_string() } else { cause.to_string().replace(&self.secret, "***") }
    }

    async fn fetch(&self, deadline: Deadline) -> anyhow::Result<(HeaderValue, Duration)> {
        let granted: Granted = self.provider.json(Some(self.form.clone()), self.credentials.clone(), deadline).await?;
        let token =
            secret_header(&format!("Bearer {}", granted.access_token)).context("it holds a control character")?;
        let seconds = granted.expires_in.as_u64().or_else(|| granted.expires_in.as_str()?.parse().ok());
        Ok((token, seconds.map_or(USUAL_LIFE, Duration::from_secs).min(LONGEST_LIFE)))
    }
}
