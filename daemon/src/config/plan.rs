//! Services, queued calls and scheduled runs all compile to a plan, so one piece of code runs them all.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Action, Bodies, CONNECT_QUEUE, CallMode, Config, Mode, Processor, SERVICE_QUEUE, Service, Step};
use crate::expr::{ExprError, Scope};
use crate::model::secret::is_secret_field;
use crate::model::{Digest, Name, Target, TargetKind, digest};

#[derive(Debug)]
pub struct Plan {
    pub target: Target,
    pub package: Option<Name>,
    pub service: Option<Arc<Service>>,
    pub steps: Vec<Step>,
    pub processor: Arc<Processor>,
    /// Whether a request can end up as an item.
    pub can_queue: bool,
    pub bodies: Bodies,
    /// The fields that are masked: its service's or, where it may carry any service's data, those of them all.
    pub redact: Arc<[String]>,
    /// Its ordering key is made from a field that is masked.
    pub hides_key: bool,
    default_queue: Name,
}

impl Plan {
    pub(super) fn all(config: &Config) -> Vec<Self> {
        let standard = Arc::new(Processor::default());
        let secret_keys = secret_keys(config);
        let plan = |kind, name: &str, steps: Vec<Step>, processor: &Option<Name>| Self {
            target: Target::new(kind, name),
            package: None,
            service: None,
            steps,
            processor: processor.as_ref().and_then(|name| config.processors.get(name)).unwrap_or(&standard).clone(),
            can_queue: true,
            bodies: Bodies::default(),
            redact: config.all_redacted.clone(),
            hides_key: secret_keys.contains(&Target::new(kind, name)),
            default_queue: if kind == TargetKind::Connector { CONNECT_QUEUE } else { SERVICE_QUEUE }.into(),
        };
        let services = config.services.iter().map(|(name, service)| Self {
            package: Some(service.package.clone()),
            service: Some(service.clone()),
            can_queue: can_queue(service, config),
            bodies: Bodies::of(service, config),
            redact: service.redact.clone().into(),
            ..plan(TargetKind::Service, name, service.steps.clone(), &service.processor)
        });
        let connectors = (config.connectors.iter()).map(|(name, connector)| {
            plan(TargetKind::Connector, name, vec![Step::deliver(name)], &connector.processor)
        });
        let agents = config.agents.iter().filter(|(_, agent)| !agent.steps.is_empty()).map(|(name, agent)| Self {
            package: agent.package.clone(),
            ..plan(TargetKind::Agent, name, agent.steps.clone(), &agent.processor)
        });
        services.chain(connectors).chain(agents).collect()
    }

    pub fn queue_for(&self, scope: &Scope<'_>) -> Result<&Name, ExprError> {
        for route in &self.processor.queues {
            if route.when.as_ref().map_or(Ok(true), |when| when.holds("a queue's when", scope))? {
                return Ok(&route.name);
            }
        }
        Ok(&self.default_queue)
    }

    /// The queue of a request that no condition picks out.
    pub fn last_queue(&self) -> &Name {
        self.processor.queues.last().map_or(&self.default_queue, |route| &route.name)
    }

    pub fn queues(&self) -> impl Iterator<Item = &Name> {
        let routed = self.processor.queues.iter().map(|route| &route.name);
        routed.chain(self.processor.queues.is_empty().then_some(&self.default_queue))
    }

    /// Of the first `count` steps, or `None` if there are not so many.
    pub fn fingerprint(&self, count: usize) -> Option<Digest> {
        Some(digest(self.steps.get(..count)?.iter().map(|step| step.fingerprint.as_slice())))
    }
}

impl Config {
    pub fn plan(&self, kind: TargetKind, name: &str) -> Option<&Arc<Plan>> {
        self.plans.get(&Target::new(kind, name))
    }

    /// The longest request body that a service takes.
    pub fn max_body_of(&self, service: Option<&Service>) -> usize {
        service.and_then(|service| service.max_body).map_or(self.daemon.max_body(), |size| size.0)
    }

    pub fn is_queued_call(&self, step: &Step) -> bool {
        let Action::Call(call) = &step.action else { return false };
        call.mode.or_else(|| Some(self.connectors.get(&call.connector)?.mode)) == Some(CallMode::Queue)
    }
}

/// The services, and the connectors of queued calls, whose ordering keys are made from a field that is masked.
fn secret_keys(config: &Config) -> BTreeSet<Target> {
    let mut targets = BTreeSet::new();
    for (name, service) in &config.services {
        let is_secret = |field: &str| is_secret_field(field, &service.redact);
        let calls = service.steps.iter().filter_map(|step| match &step.action {
            Action::Call(call) => Some((TargetKind::Connector, &call.connector, &call.order_by)),
            _ => None,
        });
        for (kind, name, order_by) in calls.chain([(TargetKind::Service, name, &service.order_by)]) {
            if order_by.as_ref().is_some_and(|expr| expr.reads_a_field(&is_secret)) {
                targets.insert(Target::new(kind, name));
            }
        }
    }
    targets
}

pub(super) fn can_queue(service: &Service, config: &Config) -> bool {
    let waited_for = service.steps.iter().filter(|step| !config.is_queued_call(step));
    let mut connectors = waited_for.filter_map(|step| config.connectors.get(step.connector()?));
    service.mode != Mode::Sync
        || service.amqp.is_some()
        || [&service.async_when, &service.queue_when, &service.order_by, &service.idempotency_key]
            .iter()
            .any(|e| e.is_some())
        || connectors.any(|connector| connector.queue_when.is_some())
}
