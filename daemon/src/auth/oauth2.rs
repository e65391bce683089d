//! Bearer tokens: JWTs checked against their issuer's keys, or any token by introspection (RFC 7662).

use std::net::IpAddr;

use anyhow::Context;
use http::HeaderValue;
use serde_json::Value;

use super::claims::{self, Source};
use super::gate::Gate;
use super::jwt::Issuer;
use super::memory::{Doubt, Memory, Vouched};
use super::{Identity, Refusal};
use crate::config;
use crate::model::{Caller, Name, digest};
use crate::net::{Client, Deadline, client_credentials};

const MOST_INTROSPECTIONS: usize = 64;
const MAX_TOKEN: usize = 32 << 10;

pub struct Provider {
    config: config::Oauth2,
    check: Check,
    memory: Memory,
}

enum Check {
    Signature(Box<Issuer>),
    Introspection(Box<Introspection>),
}

struct Introspection {
    endpoint: Client,
    credentials: Option<HeaderValue>,
    gate: Gate,
}

impl Provider {
    pub fn new(name: &Name, config: &config::Oauth2) -> anyhow::Result<Self> {
        let client = config.client_id.as_ref().zip(config.client_secret.as_ref());
        let check = match &config.introspection_url {
            Some(url) => Check::Introspection(Box::new(Introspection {
                endpoint: Client::new(url, &config.tls)?,
                credentials: client.map(|(id, secret)| client_credentials(id.expose(), secret.expose())),
                gate: Gate::new(MOST_INTROSPECTIONS),
            })),
            None => Check::Signature(Box::new(Issuer::new(config)?)),
        };
        Ok(Self { config: config.clone(), check, memory: Memory::new(name) })
    }

    /// `token` is `None` if the credentials are of another scheme.
    pub async fn check(&self, token: Option<&[u8]>, address: IpAddr) -> Result<Identity, Refusal> {
        let token = token.ok_or_else(|| self.memory.refusal(Doubt::refused("its scheme is not Bearer")))?;
        self.memory.recall_or(digest([token]), || self.ask(token, address)).await
    }

    async fn ask(&self, token: &[u8], address: IpAddr) -> Result<Vouched, Doubt> {
        let token = str::from_utf8(token).ok().filter(|token| token.len() <= MAX_TOKEN);
        let token = token.ok_or_else(|| Doubt::refused("it is not text of up to 32 KiB"))?;
        let (claims, source) = match &self.check {
            Check::Signature(issuer) => (issuer.verify(token).await?, Source::Jwt),
            Check::Introspection(at) => (self.introspect(at, token, address).await?, Source::Introspection),
        };
        claims::check(&claims, &self.config, source, chrono::Utc::now().timestamp()).map_err(Doubt::refused)?;
        self.vouched(&claims).ok_or_else(|| Doubt::refused("it has no claim that names its caller; check `name_claim`"))
    }

    async fn introspect(&self, at: &Introspection, token: &str, address: IpAddr) -> Result<Value, Doubt> {
        let _turn = at.gate.turn(address, token.as_bytes()).await?;
        let fields = [("token", token), ("token_type_hint", "access_token")];
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let asked = at.endpoint.json(Some(form), at.credentials.clone(), Deadline::after(self.config.timeout.0));
        let claims: Value = asked.await.context("introspection")?;
        let is_active = claims["active"].as_bool().context("the introspection reply has no `active`")?;
        if is_active { Ok(claims) } else { Err(Doubt::refused("the provider says that it is not active")) }
    }

    fn vouched(&self, claims: &Value) -> Option<Vouched> {
        let name = match &self.config.name_claim {
            Some(name) => claim(claims, name),
            // A token that a client got for itself may have no subject.
            None => claims.get("sub").or_else(|| claims.get("client_id")),
        };
        let name = match name? {
            Value::String(name) if !name.is_empty() => name.clone(),
            // Some providers give a row's number, though the standard asks for text.
            Value::Number(id) => id.to_string(),
            _ => return None,
        };
        let groups = match claim(claims, &self.config.groups_claim) {
            Some(Value::Array(groups)) => groups.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
            Some(Value::String(scopes)) if ["scope", "scp"].contains(&&*self.config.groups_claim) => {
                scopes.split_whitespace().map(str::to_owned).collect()
            }
            Some(Value::String(group)) => vec![group.clone()],
            _ => Vec::new(),
        };
        Some(Vouched {
            identity: Identity::of(Caller { name, groups }),
            expires_at: claims["exp"].as_f64().map(|at| at as i64),
        })
    }
}

/// Dots lead into nested claims, unless there is a claim of that very name, such as a URL.
fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| name.split('.').try_fold(claims, Value::get))
}
