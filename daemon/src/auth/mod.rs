//! Who a caller is, and whether a package serves them.
//!
//! Nobody gets in on a doubt: a provider that cannot answer gives 503. A refusal never says which part of the
//! credentials was wrong. What has been verified is remembered by a digest of the credentials, for one configuration.

mod claims;
mod gate;
mod identity;
mod jws;
mod jwt;
mod ldap;
mod memory;
mod oauth2;
mod operators;
mod peer;

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::net::IpAddr;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use identity::Refusal;
pub use identity::{Denied, Identity};
use ldap::Directory;
use oauth2::Provider;
use operators::Operators;
pub use operators::hash_password;
pub use peer::Peer;

use crate::config::{self, Auth, Config};
use crate::model::{Caller, Name, digest};
use crate::net::signature::Signer;
pub use crate::net::tls::server_tls;

const BASIC: &str = "Basic realm=\"raincheck\", charset=\"UTF-8\"";
const BEARER: &str = "Bearer realm=\"raincheck\"";

pub struct Authenticators {
    /// By the name in a package's `auth`; all but `none`.
    methods: HashMap<Name, Method>,
    operators: Operators,
}

enum Method {
    Passthrough,
    Operators,
    Ldap(Box<Directory>),
    Oauth2(Box<Provider>),
    Certificate,
    Signature(Box<Signer>),
}

impl Method {
    fn new(name: &Name, auth: &Auth) -> anyhow::Result<Self> {
        Ok(match auth {
            Auth::Ldap(ldap) => Self::Ldap(Directory::new(name, ldap)?.into()),
            Auth::Oauth2(oauth2) => Self::Oauth2(Provider::new(name, oauth2)?.into()),
            Auth::Mtls {} => Self::Certificate,
            Auth::Signature(signature) => Self::Signature(Signer::new(signature)?.into()),
        })
    }

    /// For the methods that take a password or a token.
    fn challenge(&self) -> Option<&'static str> {
        match self {
            Self::Passthrough | Self::Operators | Self::Ldap(_) => Some(BASIC),
            Self::Oauth2(_) => Some(BEARER),
            Self::Certificate | Self::Signature(_) => None,
        }
    }
}

impl Authenticators {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let mut methods =
            HashMap::from([("passthrough".into(), Method::Passthrough), ("basic".into(), Method::Operators)]);
        for (name, auth) in &config.auths {
            methods.insert(name.clone(), Method::new(name, auth).with_context(|| format!("auth {name}"))?);
        }
        Ok(Self { methods, operators: Operators::new(config) })
    }

    /// Whether [`Self::identify`] must be given the body.
    pub fn needs_body(&self, package: &config::Package) -> bool {
        !package.is_open() && matches!(self.methods.get(&package.auth), Some(Method::Signature(_)))
    }

    /// Takes the credentials that it checked out of `headers`.
    pub async fn identify(
        &self,
        package: &config::Package,
        peer: &Peer,
        headers: &mut HeaderMap,
        body: Option<&[u8]>,
    ) -> Result<Identity, Denied> {
        if package.require_tls == Some(true) && !peer.tls {
            return Err(Denied::NEEDS_TLS);
        }
        if package.is_open() {
            let key_scope = headers.get(AUTHORIZATION).map(|value| digest([value.as_bytes()])).unwrap_or_default();
            return Ok(Identity { key_scope, ..Identity::default() });
        }
        let method = self.methods.get(&package.auth).ok_or(Denied::UNAVAILABLE)?;
        if package.require_tls.is_none() && method.challenge().is_some() && !peer.is_private() {
            return Err(Denied::NEEDS_TLS);
        }
        // Boxed, or a request to an open package would carry the room that checking needs.
        let checked = Box::pin(self.check(method, &package.auth, peer, headers, body)).await;
        let identity = checked.map_err(|refusal| refusal.denied(method.challenge()))?;
        if !package.access_group.as_ref().is_none_or(|group| identity.is_in(group)) {
            return Err(Denied::OUTSIDE_GROUP);
        }
        Ok(identity)
    }

    /// For logging in to the control listener.
    pub async fn operator(&self, user: &str, password: &str, peer: IpAddr) -> Result<Caller, Denied> {
        let checked = self.operators.check(user, password.as_bytes(), peer).await;
        checked.and_then(|identity| identity.caller.ok_or(Refusal::Wrong)).map_err(|refusal| refusal.denied(None))
    }

    async fn check(
        &self,
        method: &Method,
        name: &str,
        peer: &Peer,
        headers: &mut HeaderMap,
        body: Option<&[u8]>,
    ) -> Result<Identity, Refusal> {
        match method {
            Method::Passthrough => {
                let credentials = headers.get(AUTHORIZATION).filter(|value| !value.is_empty()).ok_or(Refusal::Wrong)?;
                let owner = digest([credentials.as_bytes()]);
                Ok(Identity { owner: Some(owner), key_scope: owner, ..Identity::default() })
            }
            Method::Operators => {
                let (user, password) = take_password(headers).ok_or(Refusal::Wrong)?;
                self.operators.check(&user, &password, peer.address).await
            }
            Method::Ldap(directory) => {
                let (user, password) = take_password(headers).ok_or(Refusal::Wrong)?;
                directory.check(&user, &password, peer.address).await
            }
            Method::Oauth2(provider) => {
                let header = headers.remove(AUTHORIZATION).ok_or(Refusal::Wrong)?;
                provider.check(after_scheme(&header, "bearer"), peer.address).await
            }
            Method::Certificate => peer.certificate.as_deref().cloned().ok_or(Refusal::Wrong),
            Method::Signature(signer) => {
                if !body.is_some_and(|body| signer.verify(headers, body, chrono::Utc::now().timestamp())) {
                    return Err(Refusal::Wrong);
                }
                signer.remove(headers);
                Ok(Identity::of(Caller { name: name.to_owned(), groups: Vec::new() }))
            }
        }
    }
}

fn after_scheme<'a>(header: &'a HeaderValue, scheme: &str) -> Option<&'a [u8]> {
    let (named, rest) = header.as_bytes().split_at_checked(scheme.len())?;
    let credentials = rest.strip_prefix(b" ")?.trim_ascii();
    (named.eq_ignore_ascii_case(scheme.as_bytes()) && !credentials.is_empty()).then_some(credentials)
}

fn take_password(headers: &mut HeaderMap) -> Option<(String, Vec<u8>)> {
    let header = headers.remove(AUTHORIZATION)?;
    let mut user = STANDARD_PAD_INDIFFERENT.decode(after_scheme(&header, "basic")?).ok()?;
    let password = user.split_off(user.iter().position(|byte| *byte == b':')? + 1);
    user.pop();
    Some((String::from_utf8(user).ok()?, password))
}
