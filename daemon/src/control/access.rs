//! Who is on a connection, and what role they have.

use std::ffi::CString;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::unistd::{Gid, Group, Uid, User, getgrouplist};
use parking_lot::Mutex;
use raincheck_common::api::{Answer, Login, RefusalCode, Role};

use crate::activity::Engine;
use crate::config::Secret;

pub enum Person {
    Unix {
        name: String,
        is_owner: bool,
        groups: Vec<String>,
    },
    /// The log-in holds for as long as the operator has this password.
    Operator {
        name: String,
        password_hash: Secret,
    },
}

impl Person {
    /// Blocks on the user database.
    pub fn unix(uid: Uid, gid: Gid) -> Self {
        let name = User::from_uid(uid).ok().flatten().map(|user| user.name);
        let gids = name.as_deref().and_then(|name| getgrouplist(&CString::new(name).ok()?, gid).ok());
        let groups = gids.unwrap_or_else(|| vec![gid]).into_iter().filter_map(|gid| Group::from_gid(gid).ok()?);
        Self::Unix {
            name: name.unwrap_or_else(|| format!("uid {uid}")),
            is_owner: is_owner(uid),
            groups: groups.map(|group| group.name).collect(),
        }
    }
}

pub fn is_owner(uid: Uid) -> bool {
    uid.is_root() || uid == Uid::effective()
}

pub struct Access {
    engine: Arc<Engine>,
    person: Mutex<Option<Person>>,
    /// Set over TLS.
    address: Option<IpAddr>,
    was_administrator: AtomicBool,
}

impl Access {
    pub fn local(engine: Arc<Engine>, person: Person) -> Arc<Self> {
        let access = Self { engine, person: Mutex::new(Some(person)), address: None, was_administrator: false.into() };
        // So that an administrator's first frame may be a long one.
        _ = access.role();
        Arc::new(access)
    }

    /// Nobody, until they log in.
    pub fn remote(engine: Arc<Engine>, address: IpAddr) -> Arc<Self> {
        Arc::new(Self { engine, person: Mutex::new(None), address: Some(address), was_administrator: false.into() })
    }

    /// On the socket it does nothing, since the kernel has said who is there.
    pub async fn log_in(&self, login: &Login) -> Answer<()> {
        let Some(address) = self.address else { return Ok(()) };
        let runtime = self.engine.runtime.load_full();
        *self.person.lock() = None;
        let name = match runtime.auth.operator(&login.user, &login.password, address).await {
            Ok(caller) => caller.name,
            Err(denied) if denied.status.is_server_error() => return Err(RefusalCode::Unavailable.because(denied.text)),
            Err(_) => {
                // Not the name, which is sometimes a password typed too soon.
                tracing::warn!("a log-in to the control listener from {address} was refused");
                return Err(RefusalCode::Forbidden.because("wrong user name or password"));
            }
        };
        let password_hash = runtime.config.operators.get(name.as_str()).map(|operator| operator.password_hash.clone());
        *self.person.lock() = password_hash.map(|password_hash| Person::Operator { name, password_hash });
        Ok(())
    }

    /// By today's configuration, so a reload takes a role away from someone who is connected.
    pub fn role(&self) -> Answer<(String, Role)> {
        let config = &self.engine.runtime.load().config;
        let person = self.person.lock();
        let (name, is_owner, groups) = match &*person {
            Some(Person::Unix { name, is_owner, groups }) => (name, *is_owner, &groups[..]),
            Some(Person::Operator { name, password_hash }) => {
                let operator =
                    config.operators.get(name.as_str()).filter(|operator| operator.password_hash == *password_hash);
                (name, false, operator.map_or(&[][..], |operator| &operator.groups))
            }
            None => return Err(RefusalCode::Forbidden.because("log in first")),
        };
        let is_in = |allowed: &[String]| groups.iter().any(|group| allowed.contains(group));
        let is_administrator = is_owner || is_in(&config.control.administrators);
        self.was_administrator.store(is_administrator, Ordering::Relaxed);
        if is_administrator {
            Ok((name.clone(), Role::Administrator))
        } else if is_in(&config.control.observers) {
            Ok((name.clone(), Role::Observer))
        } else {
            Err(RefusalCode::Forbidden.because(format!("{name} is in no group that [control] gives a role")))
        }
    }

    /// When the role was last worked out.
    pub fn was_administrator(&self) -> bool {
        self.was_administrator.load(Ordering::Relaxed)
    }

    /// Refuses someone who has no role.
    pub fn observe(&self) -> Answer<Role> {
        Ok(self.role()?.1)
    }

    /// Refuses anyone else, and gives their name.
    pub fn administrator(&self) -> Answer<String> {
        match self.role()? {
            (name, Role::Administrator) => Ok(name),
            (name, Role::Observer) => {
                Err(RefusalCode::Forbidden.because(format!("{name} is an observer; this needs an administrator")))
            }
        }
    }
}
