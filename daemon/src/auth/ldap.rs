//! Passwords checked by an LDAP directory: find the user's entry, bind as it, and list its groups.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, Scope, SearchEntry, ldap_escape};

use super::gate::Gate;
use super::memory::{Doubt, Memory, Vouched};
use super::{Identity, Refusal};
use crate::config;
use crate::model::{Caller, Name, digest};
use crate::net::Deadline;
use crate::net::tls::client_tls;

const MOST_CONNECTIONS: usize = 16;
/// Directories close the connection on an overlong request, which would look like an outage.
const MAX_CREDENTIAL: usize = 1024;
/// The result codes of a bind that blame the account: constraint violation (locked out), inappropriate
/// authentication, invalid credentials, and unwilling to perform (disabled).
const ACCOUNT_REFUSED: [u32; 4] = [19, 48, 49, 53];

pub struct Directory {
    config: config::Ldap,
    tls: Option<Arc<rustls::ClientConfig>>,
    gate: Gate,
    memory: Memory,
}

impl Directory {
    pub fn new(name: &Name, config: &config::Ldap) -> anyhow::Result<Self> {
        let tls = (config.starttls || config.url.scheme() == "ldaps").then(|| client_tls(&config.tls)).transpose()?;
        Ok(Self {
            config: config.clone(),
            tls: tls.map(Arc::new),
            gate: Gate::new(MOST_CONNECTIONS),
            memory: Memory::new(name),
        })
    }

    pub async fn check(&self, user: &str, password: &[u8], address: IpAddr) -> Result<Identity, Refusal> {
        // A bind with no password is anonymous, and many directories let it succeed (RFC 4513, section 5.1.2).
        let is_usable = |text: &&str| (1..=MAX_CREDENTIAL).contains(&text.len()) && !text.contains('\0');
        let password =
            str::from_utf8(password).ok().filter(is_usable).filter(|_| is_usable(&user)).ok_or(Refusal::Wrong)?;
        let ask = || async {
            let _turn = self.gate.turn(address, user.as_bytes()).await?;
            let deadline = Deadline::after(self.config.timeout.0);
            let asked = tokio::time::timeout_at(deadline.at, self.ask(user, password)).await;
            let caller = asked.map_err(|_| anyhow!(deadline.missed("answer")))??.ok_or(Refusal::Wrong)?;
            Ok::<_, Doubt>(Vouched { caller, expires_at: None })
        };
        self.memory.recall_or(digest([user.as_bytes(), password.as_bytes()]), ask).await
    }

    async fn ask(&self, user: &str, password: &str) -> anyhow::Result<Option<Caller>> {
        let mut settings = LdapConnSettings::new().set_starttls(self.config.starttls);
        if let Some(tls) = &self.tls {
            settings = settings.set_config(tls.clone());
        }
        let (connection, mut ldap) = LdapConnAsync::from_url_with_settings(settings, &self.config.url).await?;
        let _driver = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection.drive()));
        let caller = self.log_in(&mut ldap, user, password).await?;
        ldap.unbind().await.ok();
        Ok(caller)
    }

    async fn log_in(&self, ldap: &mut Ldap, user: &str, password: &str) -> anyhow::Result<Option<Caller>> {
        let config::Ldap { user_base, user_attribute, group_base, group_filter, .. } = &self.config;
        self.bind_to_search(ldap).await?;
        let filter = format!("({user_attribute}={})", ldap_escape(user));
        let found = search(ldap, user_base, &filter, user_attribute).await.context("searching for the user")?;
        // The name is the directory's own, so `ALICE` and `alice` are one caller.
        let Ok([(dn, Some(name))]) = <[_; 1]>::try_from(found) else { return Ok(None) };
        let bound = ldap.simple_bind(&dn, password).await?;
        if ACCOUNT_REFUSED.contains(&bound.rc) {
            return Ok(None);
        }
        bound.success().context("binding as the user")?;

        let Some(group_base) = group_base else { return Ok(Some(Caller { name, groups: Vec::new() })) };
        self.bind_to_search(ldap).await?;
        let parts: Vec<_> =
            group_filter.split("{dn}").map(|part| part.replace("{user}", &ldap_escape(&name))).collect();
        let groups =
            search(ldap, group_base, &parts.join(&ldap_escape(&dn)), "cn").await.context("searching for groups")?;
        Ok(Some(Caller { name, groups: groups.into_iter().filter_map(|(_, name)| name).collect() }))
    }

    async fn bind_to_search(&self, ldap: &mut Ldap) -> anyhow::Result<()> {
        if let Some((dn, password)) = self.config.bind_dn.as_ref().zip(self.config.bind_password.as_ref()) {
            ldap.simple_bind(dn, password.expose()).await?.success().context("binding as bind_dn")?;
        }
        Ok(())
    }
}

/// Each entry's DN, and its first value of `attribute`.
async fn search(
    ldap: &mut Ldap,
    base: &str,
    filter: &str,
    attribute: &str,
) -> anyhow::Result<Vec<(String, Option<String>)>> {
    let (entries, _) = ldap.search(base, Scope::Subtree, filter, [attribute]).await?.success()?;
    let entries = entries.into_iter().map(SearchEntry::construct);
    Ok(entries.map(|entry| (entry.dn, entry.attrs.into_values().flatten().next())).collect())
}
