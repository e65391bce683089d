//! From a TOML file to validated, compiled data. No pools, clients or tasks.
//!
//! A value is checked as it is read, so its error has its place in the file. What involves several tables is checked in
//! `check`, which names a place by its keys. After [`load`], every name refers to something.

mod agent;
mod auth;
mod bodies;
mod broker;
mod check;
mod connector;
mod content;
mod cors;
mod daemon;
mod error;
mod lookalikes;
mod package;
mod plan;
mod processor;
mod routes;
mod schema;
mod service;
mod soap;
mod step;
mod values;
mod wsdl;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use agent::*;
pub use auth::*;
pub use bodies::Bodies;
pub use broker::{Broker, Listener, MessageFormat, reply_connector};
pub use connector::*;
pub use content::{Body, Content, HeaderTemplate};
pub use cors::Cors;
pub use daemon::*;
pub use error::ConfigError;
use lookalikes::Lookalikes;
pub use package::*;
pub use plan::Plan;
pub use processor::*;
use raincheck_common::file;
pub use routes::{Matched, NoRoute, RestRoute, Routes, is_own_path};
pub use schema::Schema;
use schemars::JsonSchema;
use serde::Deserialize;
pub use service::*;
pub use soap::{ANY_OPERATION, FaultRow, SoapEndpoint, SoapOperation};
pub use step::*;
pub use values::*;
pub use wsdl::{WSDL_NAMESPACE, Wsdl};

use crate::model::{Name, Target, digest};

/// Raincheck's configuration file.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub daemon: Daemon,
    pub control: Control,
    pub warnings: Thresholds,
    #[serde(rename = "package")]
    pub packages: BTreeMap<Name, Arc<Package>>,
    #[serde(rename = "service")]
    pub services: BTreeMap<Name, Arc<Service>>,
    /// After loading, those that carry listeners' replies too.
    #[serde(rename = "connector")]
    pub connectors: BTreeMap<Name, Arc<Connector>>,
    #[serde(rename = "processor")]
    pub processors: BTreeMap<Name, Arc<Processor>>,
    /// After loading, every queue that exists.
    #[serde(rename = "queue")]
    pub queues: BTreeMap<Name, Queue>,
    /// After loading, the two standard agents too.
    #[serde(rename = "agent")]
    pub agents: BTreeMap<Name, Agent>,
    #[serde(rename = "operator")]
    pub operators: BTreeMap<Name, Operator>,
    #[serde(rename = "auth")]
    pub auths: BTreeMap<Name, Auth>,
    #[serde(rename = "broker")]
    pub brokers: BTreeMap<Name, Arc<Broker>>,

    #[serde(skip)]
    pub plans: hashbrown::HashMap<Target, Arc<Plan>>,
    #[serde(skip)]
    pub routes: Routes,
    /// By path. One outranks a REST route whose parameters would match it.
    #[serde(skip)]
    pub soap_endpoints: BTreeMap<String, SoapEndpoint>,
    #[serde(skip)]
    lookalikes: Lookalikes,
    /// Every service's `redact`.
    #[serde(skip)]
    pub all_redacted: Arc<[String]>,
    /// What is allowed but may not be meant, each with its place in the file.
    #[serde(skip)]
    pub advice: Vec<String>,
    #[serde(skip)]
    pub folder: PathBuf,
    /// The same on nodes whose files differ only in layout, comments, `[daemon]` and `[control]`.
    #[serde(skip)]
    pub hash: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Secrets {
    Read,
    /// For checking a file away from the machine that has them.
    Skip,
}

pub fn load(path: &Path, secrets: Secrets) -> Result<Config, ConfigError> {
    let text = file::read_text(path).map_err(|cause| ConfigError::unreadable(&cause))?;
    parse(&text, &std::path::absolute(path).map_err(|cause| ConfigError::unreadable(&cause))?, secrets)
}

/// For a command that works on the store, and is run from a shell that lacks the daemon's environment.
pub fn load_for_store(path: &Path) -> Result<Config, ConfigError> {
    let mut config = load(path, Secrets::Skip)?;
    if matches!(&config.daemon.store, StoreAddress::Postgres(url) if url == daemon::UNREAD_STORE) {
        config = load(path, Secrets::Read)?;
    }
    // The packaged unit keeps the default store in its state directory, which only systemd names.
    let (beside, packaged) = (Path::new("/etc/raincheck/raincheck.db"), Path::new("/var/lib/raincheck/raincheck.db"));
    if matches!(&config.daemon.store, StoreAddress::Sqlite(store) if **store == *beside) && !beside.exists() {
        config.daemon.store = StoreAddress::Sqlite(packaged.to_owned().into());
    }
    Ok(config)
}

/// `path` names the file in errors, and relative paths start at its folder.
pub fn parse(text: &str, path: &Path, secrets: Secrets) -> Result<Config, ConfigError> {
    let folder = path.parent().unwrap_or(Path::new(".")).to_owned();
    let parsed = values::reading(&folder, secrets, || toml::from_str::<Config>(text));
    let mut config = parsed.map_err(|error| ConfigError::syntax(path, text, &error))?;
    config.folder = folder;
    config.hash = shared_hash(text);
    add_implied_queues(&mut config);
    let checked = check::check(&config).map_err(|mistakes| ConfigError::mistakes(path, text, mistakes))?;
    (config.routes, config.advice) = (checked.routes, error::reports(path, text, &checked.advice));
    // Each of these needs the ones before it.
    broker::complete_connectors(&mut config);
    config.soap_endpoints = soap::endpoints(&config);
    config.lookalikes = Lookalikes::of(&config);
    let redacted: BTreeSet<_> = config.services.values().flat_map(|service| service.redact.clone()).collect();
    config.all_redacted = redacted.into_iter().collect();
    config.plans = Plan::all(&config).into_iter().map(|plan| (plan.target.clone(), Arc::new(plan))).collect();
    add_standard_agents(&mut config);
    Ok(config)
}

fn shared_hash(text: &str) -> String {
    let mut table: toml::Table = text.parse().unwrap_or_default();
    table.retain(|key, _| !matches!(key, "daemon" | "control"));
    hex::encode(&digest([table.to_string().as_bytes()])[..6])
}
