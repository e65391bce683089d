//! Services, queued calls and scheduled runs all compile to a plan, so one piece of code runs them all.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::bodies::readers;
use super::{Action, Bodies, CONNECT_QUEUE, CallMode, Config, Mode, Processor, SERVICE_QUEUE, Service, Step};
use crate::expr::{Expr, ExprError, Scope};
use crate::model::secret::is_secret_field;
use crate::model::{Journal, Message, Name, StepId, Target, TargetKind, digest};
use crate::offload;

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
    /// The steps that wait for a connector with a rate or a breaker, by position, each with that connector.
    pub gates: Vec<(usize, Name)>,
    /// The longest request that its schema and all its expressions can read cheaply. `None` if none of them reads the request's body.
    cheap_bytes: Option<usize>,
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
            cheap_bytes: cheap_bytes(steps.iter().flat_map(Step::expressions)),
            gates: gates(&steps, config),
            steps: steps.into_iter().enumerate().map(|(at, step)| Step { id: StepId::at(at), ..step }).collect(),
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
            bodies: Bodies::of(service, config, can_queue(service, config)),
            cheap_bytes: cheap_bytes_of(service, config),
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

    /// Whether every step that the journal has as finished is still configured as it was then.
    pub fn agrees_with(&self, journal: &Journal) -> bool {
        let is_same = |steps: &[Step]| {
            steps.is_empty() || digest(steps.iter().map(|step| &step.fingerprint[..])) == journal.inherited_fingerprint
        };
        let mut entries = journal.entries.iter();
        self.steps.get(..journal.inherited_steps).is_some_and(is_same)
            && entries.all(|entry| {
                self.steps.iter().any(|step| step.id == entry.step && step.fingerprint == entry.fingerprint)
            })
    }

    /// Whether working on this request is likely to be costly enough to be moved off the serving threads.
    pub fn may_be_costly(&self, request: &Message) -> bool {
        self.cheap_bytes.is_some_and(|cheap| request.weight() > cheap)
    }

    pub fn is_finished(&self, position: usize, journal: &Journal) -> bool {
        position < journal.inherited_steps || journal.entries.iter().any(|entry| entry.step == self.steps[position].id)
    }

    /// Returns the connectors with a gate that every item calls, or else those that only some items call.
    pub fn gated_connectors(&self, by_every_item: bool) -> Vec<Name> {
        let gates = self.gates.iter().filter(|(at, _)| self.steps[*at].when.is_none() == by_every_item);
        gates.map(|(_, connector)| connector.clone()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Returns the connector with a gate that an item is known to need next, unless all the target's items wait for it.
    /// `is_at_a_step` if its last attempt stopped at a step whose `when` had held.
    pub fn next_gate(&self, journal: Option<&Journal>, is_at_a_step: bool, scope: &Scope<'_>) -> Option<&Name> {
        let is_left = |at: usize| journal.is_none_or(|journal| !self.is_finished(at, journal));
        let will_run = |at: usize| match &self.steps[at].when {
            None => true,
            Some(_) if is_at_a_step && !(0..at).any(is_left) => true,
            Some(when) => !when.reads("clipboard") && !when.reads("result") && when.holds("when", scope) == Ok(true),
        };
        let (_, connector) = self.gates.iter().find(|(at, _)| is_left(*at) && will_run(*at))?;
        let for_all = self.gated_connectors(true);
        let is_usual = for_all.contains(connector) && (for_all.len() == 1 || journal.is_none());
        (!is_usual).then_some(connector)
    }
}

fn cheap_bytes<'a>(expressions: impl Iterator<Item = &'a Expr>) -> Option<usize> {
    expressions.filter(|expr| expr.reads_body_of("request")).map(Expr::cheap_bytes).min()
}

fn cheap_bytes_of(service: &Service, config: &Config) -> Option<usize> {
    let processor = service.processor.as_ref().and_then(|name| config.processors.get(name));
    let routes = processor.into_iter().flat_map(|processor| &processor.queues).filter_map(|route| route.when.as_ref());
    let own = service.async_when.iter().chain(&service.order_by).chain(&service.idempotency_key);
    let expressions = service.steps.iter().flat_map(Step::expressions).chain(readers(service, &service.steps, config));
    cheap_bytes(expressions.chain(own).chain(routes)).or(service.schema.as_ref().map(|_| offload::CHEAP_BYTES))
}

fn gates(steps: &[Step], config: &Config) -> Vec<(usize, Name)> {
    let waited_for = steps.iter().enumerate().filter(|(_, step)| !config.is_queued_call(step));
    let connectors = waited_for.filter_map(|(at, step)| Some((at, step.connector()?.clone())));
    connectors.filter(|(_, name)| config.connectors.get(name).is_some_and(|connector| connector.has_gate())).collect()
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
