//! What authentication comes to.

use std::sync::Arc;

use http::{HeaderValue, StatusCode};

use crate::model::{Caller, Digest, digest};

#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub caller: Option<Caller>,
    /// Who may look the request's item up, or use its session; `None` for anyone who has the ID.
    pub owner: Option<Digest>,
    /// Idempotency keys clash only within one scope.
    pub key_scope: Digest,
    /// From a directory, which ignores letter case: its groups' names and DNs, each as [`folded`] gives it.
    pub(super) directory_groups: Option<Arc<[String]>>,
}

impl Identity {
    pub fn of(caller: Caller) -> Self {
        let owner = digest([b"caller", caller.name.as_bytes()]);
        Self { caller: Some(caller), owner: Some(owner), key_scope: owner, directory_groups: None }
    }

    pub(super) fn is_in(&self, group: &String) -> bool {
        match &self.directory_groups {
            Some(groups) => groups.contains(&folded(group)),
            None => self.caller.as_ref().is_some_and(|caller| caller.groups.contains(group)),
        }
    }
}

/// A directory's name or DN, in the one spelling that is compared.
pub(super) fn folded(name: &str) -> String {
    name.to_lowercase().split(',').map(str::trim).collect::<Vec<_>>().join(",")
}

#[derive(Clone, Debug)]
pub struct Denied {
    pub status: StatusCode,
    /// For `WWW-Authenticate`.
    pub challenge: Option<HeaderValue>,
    pub text: &'static str,
}

impl Denied {
    pub(super) const NEEDS_TLS: Self = Self::new(StatusCode::FORBIDDEN, "this package is served over TLS only");
    pub(super) const OUTSIDE_GROUP: Self = Self::new(StatusCode::FORBIDDEN, "the caller is not in the access group");
    pub(super) const UNAVAILABLE: Self =
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the credentials cannot be checked just now");

    const fn new(status: StatusCode, text: &'static str) -> Self {
        Self { status, challenge: None, text }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Wrong,
    Unavailable,
}

impl Refusal {
    pub fn denied(self, challenge: Option<&'static str>) -> Denied {
        match self {
            Self::Wrong => Denied {
                status: StatusCode::UNAUTHORIZED,
                challenge: challenge.map(HeaderValue::from_static),
                text: "the credentials are missing or wrong",
            },
            Self::Unavailable => Denied::UNAVAILABLE,
        }
    }
}
