//! The checks that involve more than one value.

mod access;
mod conditions;
mod messages;
mod soap;

use std::collections::BTreeMap;
use std::time::Duration;

use super::error::Mistake;
use super::{
    Action, Agent, CONNECT_AGENT, Config, Connector, Package, Processor, Routes, SERVICE_AGENT, Service, Span, Step,
};
use crate::expr::suggest;
use crate::model::Name;

pub(super) struct Checked {
    /// Building them is what finds those that clash.
    pub routes: Routes,
    pub advice: Vec<Mistake>,
}

pub(super) fn check(config: &Config) -> Result<Checked, Vec<Mistake>> {
    let mut checker =
        Checker { config, keys: Vec::new(), mistakes: Vec::new(), advice: Vec::new(), routes: Routes::default() };
    checker.everything();
    let Checker { mistakes, advice, routes, .. } = checker;
    if mistakes.is_empty() { Ok(Checked { routes, advice }) } else { Err(mistakes) }
}

struct Checker<'a> {
    config: &'a Config,
    /// The table being checked.
    keys: Vec<String>,
    mistakes: Vec<Mistake>,
    advice: Vec<Mistake>,
    routes: Routes,
}

impl<'a> Checker<'a> {
    /// Records a mistake at `key` (dotted) in the table being checked.
    fn wrong(&mut self, key: &str, cause: impl Into<String>) {
        self.mistakes.push(self.at(key, cause));
    }

    fn at(&self, key: &str, cause: impl Into<String>) -> Mistake {
        let keys = self.keys.iter().cloned().chain(key.split('.').filter(|key| !key.is_empty()).map(str::to_owned));
        Mistake { keys: keys.collect(), cause: cause.into() }
    }

    fn require(&mut self, holds: bool, key: &str, cause: &str) {
        if !holds {
            self.wrong(key, cause);
        }
    }

    fn above_zero(&mut self, key: &str, span: Span) {
        self.require(!span.0.is_zero(), key, "it must be above zero");
    }

    fn refer<T>(&mut self, key: &str, name: Option<&Name>, kind: &str, known: &'a BTreeMap<Name, T>) -> Option<&'a T> {
        let name = name?;
        if !known.contains_key(name) {
            self.wrong(key, format!("there is no {kind} `{name}`{}", suggest(name, known.keys().map(|name| &**name))));
        }
        known.get(name)
    }

    fn each<T>(&mut self, kind: &str, tables: &BTreeMap<Name, T>, check: impl Fn(&mut Self, &Name, &T)) {
        for (name, table) in tables {
            self.keys = vec![kind.to_owned(), name.to_string()];
            // Names go into paths, cookies, metric labels and command lines.
            let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            let usable = plain && name.len() <= 100 && name.starts_with(|c: char| c.is_ascii_alphanumeric());
            self.require(usable || kind == "operator", "", "a name is up to 100 letters, digits, `-`, `_` and `.`");
            check(self, name, table);
        }
        self.keys.clear();
    }

    fn everything(&mut self) {
        let config = self.config;
        self.require(config.daemon.lease.0 >= Duration::from_secs(1), "daemon.lease", "it must be at least 1s");
        self.require(!config.daemon.node.is_empty(), "daemon.node", "it must not be empty");
        let has_certificate = config.control.listen.is_none() || config.daemon.tls.is_some();
        self.require(has_certificate, "control.listen", "it is TLS only, so it needs the certificate in `daemon.tls`");
        self.each("package", &config.packages, |checker, name, package| checker.package(name, package));
        self.access();
        self.each("broker", &config.brokers, |checker, _, broker| checker.broker(broker));
        self.each("connector", &config.connectors, |checker, _, connector| checker.connector(connector));
        self.each("processor", &config.processors, |checker, _, processor| checker.processor(processor));
        self.each("queue", &config.queues, |_, _, _| {});
        self.each("service", &config.services, |checker, name, service| checker.service(name, service));
        self.each("agent", &config.agents, Self::agent);
    }

    fn package(&mut self, name: &Name, package: &Package) {
        self.soap_package(name, package);
        self.require(package.max_active() > 0, "pool.max_active", "with 0 nothing could run; -1 is no limit");
        self.require(
            package.worker.as_ref().is_none_or(|command| !command.is_empty()),
            "worker",
            "the command is empty",
        );
        self.require(package.worker.is_some() || package.worker_env.is_empty(), "worker_env", "it needs a `worker`");
        let is_name = |name: &String| !name.is_empty() && !name.contains(['=', '\0']);
        self.require(package.worker_env.keys().all(is_name), "worker_env", "a name cannot be empty or hold `=`");
        let is_open_to_any_page = package.cors.as_ref().is_some_and(|cors| cors.credentials && cors.allows_any());
        self.require(
            !is_open_to_any_page,
            "cors",
            "with \"*\", any web page could act as your users; name the origins",
        );
        self.above_zero("worker_timeout", package.worker_timeout);
        self.above_zero("session_timeout", package.session_timeout);
    }

    fn connector(&mut self, connector: &Connector) {
        self.destination(connector);
        self.above_zero("timeout", connector.timeout);
        let statuses = connector.success_status.iter().all(|status| (200..600).contains(status));
        self.require(statuses, "success_status", "a status is from 200 to 599");
        self.connector_credentials(connector);
        self.refer("processor", connector.processor.as_ref(), "processor", &self.config.processors);
        self.connector_conditions(connector);
    }

    fn processor(&mut self, processor: &Processor) {
        for (at, route) in processor.queues.iter().enumerate() {
            let key = format!("queues.{at}");
            if at + 1 == processor.queues.len() {
                self.require(route.when.is_none(), &key, "the last queue takes what is left, so it has no `when`");
            } else {
                self.require(route.when.is_some(), &key, "it has no `when`, so the queues after it would get nothing");
            }
            self.condition(&format!("{key}.when"), route.when.as_ref(), false);
            self.reads_no_result(&format!("{key}.when"), route.when.as_ref());
        }
        let backoff = processor.backoff;
        self.require((1.0..=1000.0).contains(&backoff.factor), "backoff.factor", "it must be from 1 to 1000");
        self.above_zero("backoff.first", backoff.first);
        self.above_zero("backoff.max", backoff.max);
        self.refer("notify", processor.notify.as_ref(), "connector", &self.config.connectors);
    }

    fn service(&mut self, name: &Name, service: &Service) {
        let package = self.refer("package", Some(&service.package), "package", &self.config.packages);
        self.refer("processor", service.processor.as_ref(), "processor", &self.config.processors);
        self.endpoint(name, service);
        self.require(!service.steps.is_empty(), "steps", "a service needs at least one step");
        self.steps(&service.steps, package.is_none_or(|package| package.worker.is_some()));
        self.service_expressions(service);
        let has_session = !service.end_session || package.is_none_or(|package| package.stateful);
        self.require(has_session, "end_session", "its package is not `stateful`");
    }

    fn endpoint(&mut self, name: &Name, service: &Service) {
        let given =
            [service.rest.is_some(), service.soap.is_some(), service.amqp.is_some()].into_iter().filter(|given| *given);
        self.require(given.count() == 1, "", "a service needs exactly one of `rest`, `soap` and `amqp`");
        if let Some(route) = &service.rest {
            self.routes.add(route, name).unwrap_or_else(|cause| self.wrong("rest", cause));
        }
        self.soap_service(name, service);
        self.listener(name, service);
    }

    fn steps(&mut self, steps: &[Step], has_worker: bool) {
        for (at, step) in steps.iter().enumerate() {
            let key = format!("steps.{at}");
            let known = self.refer(&key, step.connector(), "connector", &self.config.connectors).is_some();
            self.message_step(&key, step);
            match &step.action {
                Action::Worker { .. } => {
                    self.require(has_worker, &key, "a `worker` step needs a package with a `worker`")
                }
                Action::Call(call) if known && !self.config.is_queued_call(step) => {
                    let plain = call.delay.is_none() && call.order_by.is_none();
                    self.require(plain, &key, "`delay` and `order_by` are for a queued call; add mode = \"queue\"");
                }
                _ => {}
            }
        }
    }

    fn agent(&mut self, name: &Name, agent: &Agent) {
        let config = self.config;
        if [SERVICE_AGENT, CONNECT_AGENT].contains(&&**name) {
            self.require(agent.steps.is_empty(), "steps", "a standard agent only drains queues");
        } else {
            self.require(
                agent.queues.is_empty() != agent.steps.is_empty(),
                "",
                "an agent has either `queues` or `steps`",
            );
        }
        for (at, queue) in agent.queues.iter().enumerate() {
            self.refer(&format!("queues.{at}"), Some(queue), "queue", &config.queues);
            if let Some((other, _)) =
                config.agents.range::<Name, _>(..name).find(|(_, other)| other.queues.contains(queue))
            {
                self.wrong(&format!("queues.{at}"), format!("the agent `{other}` drains this queue already"));
            }
        }
        let package = self.refer("package", agent.package.as_ref(), "package", &config.packages);
        self.refer("processor", agent.processor.as_ref(), "processor", &config.processors);
        self.steps(&agent.steps, package.is_some_and(|package| package.worker.is_some()));
        self.agent_conditions(agent);
        let (scheduled, has_steps) = (agent.schedule.is_some(), !agent.steps.is_empty());
        self.require(
            has_steps || (agent.package.is_none() && agent.processor.is_none()),
            "",
            "`package` and `processor` go with `steps`",
        );
        self.require(scheduled || agent.timezone.is_none(), "timezone", "it needs a `schedule`");
        self.require(
            agent.max_items.is_none() || (scheduled && !has_steps),
            "max_items",
            "it needs `queues` and a `schedule`",
        );
        self.require(!scheduled || agent.next_run(chrono::Utc::now()).is_some(), "schedule", "this time never comes");
    }
}
