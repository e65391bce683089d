//! The passwords of `[operator]` entries.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{LazyLock, OnceLock};

use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use subtle::ConstantTimeEq;

use super::gate::Gate;
use super::{Identity, Refusal};
use crate::config::{Config, Secret};
use crate::model::{Caller, Digest, Name, digest};

/// A hash takes a core and 19 MiB. The gate outlasts a reload, which would otherwise double both.
static HASHING: LazyLock<Gate> =
    LazyLock::new(|| Gate::new(std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4))));

/// An Argon2id hash, with a new salt.
pub fn hash_password(password: &str) -> anyhow::Result<String> {
    anyhow::ensure!(!password.is_empty(), "the password is empty");
    Ok(Argon2::default().hash_password(password.as_bytes())?.to_string())
}

pub struct Operators {
    all: HashMap<Name, Operator>,
    salt: Digest,
}

struct Operator {
    hash: Secret,
    identity: Identity,
    /// Of the password, once it has been seen. The hash cannot change before a reload, so it is never asked again,
    /// and no flood can hold this operator up.
    proven: OnceLock<Digest>,
}

impl Operators {
    pub fn new(config: &Config) -> Self {
        let all = config.operators.iter().map(|(name, operator)| {
            let identity = Identity::of(Caller { name: name.to_string(), groups: operator.groups.clone() });
            (name.clone(), Operator { hash: operator.password_hash.clone(), identity, proven: OnceLock::new() })
        });
        Self { all: all.collect(), salt: rand::random() }
    }

    pub async fn check(&self, user: &str, password: &[u8], address: IpAddr) -> Result<Identity, Refusal> {
        let (operator, offered) = (self.all.get(user), digest([&self.salt, password]));
        let proven = || {
            let is_proven = |operator: &&Operator| operator.proven.get().is_some_and(|it| it.ct_eq(&offered).into());
            operator.filter(is_proven).map(|operator| operator.identity.clone())
        };
        if let Some(identity) = proven() {
            return Ok(identity);
        }
        // An unknown name is hashed too, or the time taken would tell which names exist.
        let hash = operator.or_else(|| self.all.values().next()).ok_or(Refusal::Wrong)?.hash.clone();
        let turn = Box::pin(HASHING.turn(address, user.as_bytes())).await?;
        if let Some(identity) = proven() {
            return Ok(identity);
        }
        let password = password.to_vec();
        // The turn goes with the hashing, which runs on if the caller hangs up.
        let verify = move || (Argon2::default().verify_password(&password, hash.expose()).is_ok(), turn);
        let (is_right, _turn) = tokio::task::spawn_blocking(verify).await.map_err(|_| Refusal::Unavailable)?;
        let operator = operator.filter(|_| is_right).ok_or(Refusal::Wrong)?;
        operator.proven.get_or_init(|| offered);
        Ok(operator.identity.clone())
    }
}
