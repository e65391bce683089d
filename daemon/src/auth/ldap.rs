//! Passwords checked by an LDAP directory: find the user's entry, bind as it, and list its groups.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, LdapError, Scope, SearchEntry, StdStream, ldap_escape};
use raincheck_common::tls;

use super::gate::Gate;
use super::identity::folded;
use super::memory::{Doubt, Memory, Vouched};
use super::{Identity, Refusal};
use crate::config;
use crate::model::{Caller, Name, digest};
use crate::net::tls::client_tls;
use crate::net::{Deadline, dial};

const MOST_CONNECTIONS: usize = 16;
/// Directories close the connection on an overlong request, which would look like an outage.
const MAX_CREDENTIAL: usize = 1024;
/// The result codes of a bind that blame the account: constraint violation (locked out), inappropriate
/// authentication, invalid credentials, and unwilling to perform (disabled).
const ACCOUNT_REFUSED: [u32; 4] = [19, 48, 49, 53];
/// Past this many, the groups that a user is in only through other groups are not looked for.
const MOST_GROUPS: usize = 1000;
const IS_A_GROUP: &str = "(|(objectClass=group)(objectClass=posixGroup)(member=*)(uniqueMember=*)(memberUid=*))";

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
            let identity = asked.map_err(|_| anyhow!(deadline.missed("answer")))??.ok_or(Refusal::Wrong)?;
            Ok::<_, Doubt>(Vouched { identity, expires_at: None })
        };
        self.memory.recall_or(digest([user.as_bytes(), password.as_bytes()]), ask).await
    }

    async fn ask(&self, user: &str, password: &str) -> anyhow::Result<Option<Identity>> {
        let url = &self.config.url;
        let stream = dial(url, if url.scheme() == "ldaps" { 636 } else { 389 }).await?.into_std()?;
        let mut settings =
            LdapConnSettings::new().set_starttls(self.config.starttls).set_std_stream(StdStream::Tcp(stream));
        if let Some(tls) = &self.tls {
            settings = settings.set_config(tls.clone());
        }
        let (connection, mut ldap) = LdapConnAsync::from_url_with_settings(settings, url).await.map_err(explained)?;
        let _driver = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection.drive()));
        let identity = self.log_in(&mut ldap, user, password).await?;
        ldap.unbind().await.ok();
        Ok(identity)
    }

    async fn log_in(&self, ldap: &mut Ldap, user: &str, password: &str) -> anyhow::Result<Option<Identity>> {
        self.bind_to_search(ldap).await?;
        let Some(user) = self.find_user(ldap, user).await.context("searching for the user")? else { return Ok(None) };
        let bound = ldap.simple_bind(&user.dn, password).await?;
        if ACCOUNT_REFUSED.contains(&bound.rc) {
            return Ok(None);
        }
        bound.success().context("binding as the user")?;

        // The name is the directory's own, so `ALICE` and `alice@example.com` are one caller.
        let caller = Caller { name: user.name.clone(), groups: Vec::new() };
        let Some(base) = &self.config.group_base else { return Ok(Some(Identity::of(caller))) };
        self.bind_to_search(ldap).await?;
        let groups = self.groups_of(ldap, base, user).await.context("searching for groups")?;
        let names = own_names(ldap, base, &groups).await.context("searching for groups")?;
        let known_as = names.iter().chain(groups.iter().map(|group| &group.dn)).map(|name| folded(name)).collect();
        Ok(Some(Identity { directory_groups: Some(known_as), ..Identity::of(Caller { groups: names, ..caller }) }))
    }

    /// The one entry with this name. Active Directory's users may also give `name@domain`.
    async fn find_user(&self, ldap: &mut Ldap, user: &str) -> anyhow::Result<Option<Entry>> {
        let config::Ldap { user_base, user_attribute, .. } = &self.config;
        let mut filters = vec![format!("({user_attribute}={})", ldap_escape(user))];
        if let Some((name, domain)) = user.rsplit_once('@') {
            filters.push(format!("(userPrincipalName={})", ldap_escape(user)));
            let base = folded(user_base);
            let labels: Vec<_> = base.split(',').filter_map(|part| part.strip_prefix("dc=")).collect();
            let is_ours = !labels.is_empty() && domain.eq_ignore_ascii_case(&labels.join("."));
            filters.extend(is_ours.then(|| format!("({user_attribute}={})", ldap_escape(name))));
        }
        for filter in filters {
            let mut found = search(ldap, user_base, &filter, user_attribute).await?;
            if let Some(entry) = found.pop() {
                return Ok(found.is_empty().then_some(entry));
            }
        }
        Ok(None)
    }

    /// Those that the user is in, and those that any of them is in.
    async fn groups_of(&self, ldap: &mut Ldap, base: &str, user: Entry) -> anyhow::Result<Vec<Entry>> {
        let filter = &self.config.group_filter;
        let filter = if filter.starts_with('(') { filter.clone() } else { format!("({filter})") };
        let parts = filter.split("{dn}");
        let parts: Vec<_> = parts.map(|part| part.replace("{user}", &ldap_escape(&user.name))).collect();
        let (mut groups, mut members) = (Vec::<Entry>::new(), vec![user.dn]);
        while !members.is_empty() && groups.len() < MOST_GROUPS {
            let filters: String = members.iter().map(|member| parts.join(&ldap_escape(member))).collect();
            let mut found = search(ldap, base, &format!("(|{filters})"), "cn").await?;
            found.retain(|group| groups.iter().all(|known| known.dn != group.dn));
            members = found.iter().map(|group| group.dn.clone()).collect();
            groups.extend(found);
        }
        Ok(groups)
    }

    async fn bind_to_search(&self, ldap: &mut Ldap) -> anyhow::Result<()> {
        if let Some((dn, password)) = self.config.bind_dn.as_ref().zip(self.config.bind_password.as_ref()) {
            ldap.simple_bind(dn, password.expose()).await?.success().context("binding as bind_dn")?;
        }
        Ok(())
    }
}

fn explained(error: LdapError) -> anyhow::Error {
    match error {
        LdapError::Io { source } => anyhow!(tls::explained(source).to_string()),
        LdapError::Rustls { source } => anyhow!(tls::explain(&source)),
        other => other.into(),
    }
}

/// The names that stand for these groups alone. Whoever can make a group in one branch could otherwise give it the name
/// of one in another. A name that several have is that of the one directly under `base`, if there is one.
async fn own_names(ldap: &mut Ldap, base: &str, groups: &[Entry]) -> anyhow::Result<Vec<String>> {
    let is_at_the_top =
        |group: &Entry| folded(&group.dn) == folded(&format!("cn={},{base}", ldap3::dn_escape(&group.name)));
    let deeper: String = groups
        .iter()
        .filter(|group| !is_at_the_top(group))
        .map(|group| format!("(cn={})", ldap_escape(&group.name)))
        .collect();
    let namesakes = match deeper.is_empty() {
        true => Vec::new(),
        false => search(ldap, base, &format!("(&{IS_A_GROUP}(|{deeper}))"), "cn").await?,
    };
    let is_not_theirs = |other: &&Entry| groups.iter().all(|group| group.dn != other.dn);
    let shared: Vec<_> = namesakes.iter().filter(is_not_theirs).map(|other| folded(&other.name)).collect();
    let own = groups.iter().filter(|group| is_at_the_top(group) || !shared.contains(&folded(&group.name)));
    Ok(own.map(|group| group.name.clone()).collect())
}

struct Entry {
    dn: String,
    name: String,
}

/// Each entry is named by its first value of `attribute`.
async fn search(ldap: &mut Ldap, base: &str, filter: &str, attribute: &str) -> anyhow::Result<Vec<Entry>> {
    let (entries, _) = ldap.search(base, Scope::Subtree, filter, [attribute]).await?.success()?;
    let entries = entries.into_iter().map(SearchEntry::construct);
    Ok(entries
        .filter_map(|entry| Some(Entry { name: entry.attrs.into_values().flatten().next()?, dn: entry.dn }))
        .collect())
}
