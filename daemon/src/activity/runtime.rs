//! A configuration and the live things made from it.

use std::sync::Arc;

use anyhow::Context;
use hashbrown::{HashMap, HashSet};
use http::HeaderValue;

use crate::auth::{Authenticators, server_tls};
use crate::config::{Action, Config, Plan};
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
    /// Every service's `redact`, for items that may carry any service's data.
    all_redacted: Vec<String>,
    secret_keys: HashSet<Target>,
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
                Connector::new(name, settings, config.daemon.max_body.0, old.map(|(connector, _)| connector))?;
            connectors.insert(name.clone(), (connector, old.map(|(_, meter)| meter.clone()).unwrap_or_default()));
        }
        let package = |(name, settings): (&Name, _)| {
            let old = previous.and_then(|previous| previous.packages.get(name));
            (name.clone(), Package::new(name, settings, &config.folder, node, old))
        };
        let service = |name: &Name| {
            let meter = previous.and_then(|previous| previous.services.get(name)).map(|(_, meter)| meter.clone());
            Some((name.clone(), (config.plan(TargetKind::Service, name)?.clone(), meter.unwrap_or_default())))
        };
        let mut all_redacted: Vec<_> = config.services.values().flat_map(|service| service.redact.clone()).collect();
        all_redacted.sort();
        all_redacted.dedup();
        let (packages, services) =
            (config.packages.iter().map(package).collect(), config.services.keys().filter_map(service).collect());
        Ok(Self { secret_keys: secret_keys(&config), config, auth, tls, connectors, packages, services, all_redacted })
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
        let service = self.config.plans.get(target).and_then(|plan| plan.service.as_ref());
        let names = service.map_or(&self.all_redacted, |service| &service.redact);
        Mask { names, hides_key: self.secret_keys.contains(target) }
    }
}

/// The services, and the connectors of queued calls, whose ordering keys are made from a redacted field.
fn secret_keys(config: &Config) -> HashSet<Target> {
    let mut targets = HashSet::new();
    for (name, service) in &config.services {
        let mask = Mask { names: &service.redact, hides_key: false };
        let calls = service.steps.iter().filter_map(|step| match &step.action {
            Action::Call(call) => Some((TargetKind::Connector, &call.connector, &call.order_by)),
            _ => None,
        });
        for (kind, name, order_by) in calls.chain([(TargetKind::Service, name, &service.order_by)]) {
            if order_by.as_ref().is_some_and(|expr| expr.reads_a_field(&|field: &str| mask.hides(field))) {
                targets.insert(Target::new(kind, name));
            }
        }
    }
    targets
}
