//! A configuration and the live things made from it.

use std::sync::Arc;

use anyhow::Context;
use hashbrown::HashMap;
use http::HeaderValue;

use crate::auth::{Authenticators, server_tls};
use crate::config::{Config, Plan};
use crate::connector::Connector;
use crate::metrics::Meter;
use crate::model::{Name, Target, TargetKind};
use crate::net::amqp::Dialer;
use crate::package::Package;
use crate::queue::Mask;

/// An attempt holds one from start to end. A reload makes a new one, carrying state over by name.
pub struct Runtime {
    pub config: Config,
    pub auth: Authenticators,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub connectors: HashMap<Name, (Connector, Arc<Meter>)>,
    pub packages: HashMap<Name, Package>,
    pub services: HashMap<Name, (Arc<Plan>, Arc<Meter>)>,
}

impl Runtime {
    /// If it fails, `previous` is as it was.
    pub fn new(config: Config, node: &str, previous: Option<&Self>) -> anyhow::Result<Self> {
        let auth = Authenticators::new(&config)?;
        let tls = config.daemon.tls.as_ref().map(server_tls).transpose()?.map(Arc::new);
        // A listener stays open until a restart, so it keeps its certificate.
        let tls = tls.or_else(|| previous?.tls.clone());
        for (name, broker) in &config.brokers {
            Dialer::new(broker).with_context(|| format!("broker {name}"))?;
        }
        let mut connectors = HashMap::new();
        for (name, settings) in &config.connectors {
            let old = previous.and_then(|previous| previous.connectors.get(name));
            let connector =
                Connector::new(name, settings, config.daemon.max_body(), old.map(|(connector, _)| connector))?;
            connectors.insert(name.clone(), (connector, old.map(|(_, meter)| meter.clone()).unwrap_or_default()));
        }
        // Nothing can fail from here on, so what is shared with `previous` may be given its new limits.
        connectors.values().for_each(|(connector, _)| connector.apply_limits());
        let package = |(name, settings): (&Name, _)| {
            let old = previous.and_then(|previous| previous.packages.get(name));
            (name.clone(), Package::new(name, settings, &config.folder, node, old))
        };
        let service = |name: &Name| {
            let meter = previous.and_then(|previous| previous.services.get(name)).map(|(_, meter)| meter.clone());
            Some((name.clone(), (config.plan(TargetKind::Service, name)?.clone(), meter.unwrap_or_default())))
        };
        let (packages, services) =
            (config.packages.iter().map(package).collect(), config.services.keys().filter_map(service).collect());
        Ok(Self { config, auth, tls, connectors, packages, services })
    }

    pub fn package_of(&self, plan: &Plan) -> Option<&Package> {
        self.packages.get(plan.package.as_ref()?)
    }

    /// What a plan's connectors send to prove who they are.
    pub fn credentials(&self, plan: &Plan) -> Vec<HeaderValue> {
        let connectors = plan.steps.iter().filter_map(|step| self.connectors.get(step.connector()?));
        connectors.flat_map(|(connector, _)| connector.credentials()).collect()
    }

    pub fn mask(&self, target: &Target) -> Mask<'_> {
        Mask::of(&self.config, target)
    }
}
