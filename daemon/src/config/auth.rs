//! `[operator.N]` and `[auth.N]`.

use data_encoding::BASE64_NOPAD;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Secret;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Operator {
    /// From `raincheckd hash-password`.
    pub password_hash: Secret,
    #[serde(default)]
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
pub enum Auth {
    Signature(Signature),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    pub scheme: Scheme,
    pub secret: Secret,
}

impl Signature {
    /// The HMAC key. Stripe's secrets also start with `whsec_`, but are used as they are written.
    pub fn key(&self) -> Result<Vec<u8>, &'static str> {
        let secret = self.secret.expose();
        if self.scheme != Scheme::Standard || !self.secret.was_read() {
            return Ok(secret.into());
        }
        let encoded = secret.strip_prefix("whsec_").unwrap_or(secret).trim_end_matches('=');
        let key = BASE64_NOPAD.decode(encoded.as_bytes()).ok().filter(|key| !key.is_empty());
        key.ok_or("a Standard Webhooks secret is `whsec_` and then base64")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    /// Standard Webhooks.
    Standard,
    Github,
    Stripe,
}
