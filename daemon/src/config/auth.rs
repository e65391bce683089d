//! `[operator.N]` and `[auth.N]`.

use data_encoding::BASE64_NOPAD;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{ClientTls, Secret, Span, Url};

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
    Oauth2(Box<Oauth2>),
    Ldap(Box<Ldap>),
    /// A client certificate from `daemon.tls.client_ca`.
    Mtls {},
    Signature(Signature),
}

/// Bearer tokens: JWTs, unless there is an `introspection_url`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Oauth2 {
    /// Exactly as the tokens' `iss` has it.
    pub issuer: Option<Secret>,
    pub audience: Option<String>,
    /// By default, the one that the issuer's OpenID configuration names.
    pub jwks_url: Option<Url>,
    pub introspection_url: Option<Url>,
    /// For introspection.
    pub client_id: Option<Secret>,
    pub client_secret: Option<Secret>,
    /// By default `sub`, else `client_id`.
    pub name_claim: Option<String>,
    /// Such as `scope` or `realm_access.roles`.
    #[serde(default = "groups")]
    pub groups_claim: String,
    #[serde(default = "five_seconds")]
    pub timeout: Span,
    #[serde(default)]
    pub tls: ClientTls,
}

impl Oauth2 {
    pub fn keys_or_discovery_url(&self) -> Option<url::Url> {
        match &self.jwks_url {
            Some(url) => Some((**url).clone()),
            None => {
                let issuer = self.issuer.as_ref()?.expose().trim_end_matches('/');
                format!("{issuer}/.well-known/openid-configuration").parse().ok()
            }
        }
    }
}

/// Basic authentication against a directory.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ldap {
    pub url: Url,
    #[serde(default)]
    pub starttls: bool,
    /// Allows `ldap://` to another host with no `starttls`, which sends passwords in the clear.
    #[serde(default)]
    pub allow_plaintext: bool,
    #[serde(default)]
    pub tls: ClientTls,
    /// The account that searches. Without one, users are found anonymously and list their own groups.
    pub bind_dn: Option<String>,
    pub bind_password: Option<Secret>,
    pub user_base: String,
    /// What holds the name that users log in with; `sAMAccountName` in Active Directory.
    #[serde(default = "uid")]
    pub user_attribute: String,
    /// Without it, callers are in no groups. A group's name is its `cn`.
    pub group_base: Option<String>,
    /// Finds a user's groups. `{dn}` and `{user}` stand for the user's DN and name.
    #[serde(default = "any_membership")]
    pub group_filter: String,
    #[serde(default = "five_seconds")]
    pub timeout: Span,
}

fn groups() -> String {
    "groups".into()
}

fn uid() -> String {
    "uid".into()
}

fn any_membership() -> String {
    "(|(member={dn})(uniqueMember={dn})(memberUid={user}))".into()
}

fn five_seconds() -> Span {
    Span::seconds(5)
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

impl Scheme {
    /// Where the signature goes.
    pub fn header(self) -> &'static str {
        match self {
            Self::Standard => "webhook-signature",
            Self::Github => "x-hub-signature-256",
            Self::Stripe => "stripe-signature",
        }
    }
}
