//! The checks of conditions and keys. A slip in one would otherwise make it false for ever, in silence.

use super::Checker;
use crate::config::{Action, Agent, Conditions, Connector, RestRoute, Service, Step};
use crate::expr::{Expr, suggest};

/// Expressions, each with its key.
type Placed<'a> = Vec<(String, &'a Expr)>;

fn step_conditions(steps: &[Step]) -> impl Iterator<Item = (String, &Expr)> {
    steps.iter().enumerate().filter_map(|(at, step)| Some((format!("steps.{at}.when"), step.when.as_ref()?)))
}

fn conditions(service: &Service) -> Placed<'_> {
    let own = service.conditions().all().chain(service.async_when.iter().map(|when| ("async_when", when)));
    let rows = service.response.iter().enumerate();
    let rows = rows.filter_map(|(at, row)| Some((format!("response.{at}.when"), row.when.as_ref()?)));
    own.map(|(key, expr)| (key.to_owned(), expr)).chain(step_conditions(&service.steps)).chain(rows).collect()
}

fn conditions_and_keys(service: &Service) -> Placed<'_> {
    let keys = [("order_by", &service.order_by), ("idempotency_key", &service.idempotency_key)];
    let keys = keys.into_iter().filter_map(|(key, expr)| Some((key.to_owned(), expr.as_ref()?)));
    conditions(service).into_iter().chain(keys).collect()
}

/// The names that these steps put on the clipboard. `None` if there is a worker, which may write any.
fn written_by<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Option<Vec<&'a str>> {
    let mut names = Vec::new();
    for step in steps {
        names.extend(step.save.as_deref());
        match &step.action {
            Action::Worker { .. } => return None,
            Action::Set(values) => names.extend(values.keys().map(String::as_str)),
            _ => {}
        }
    }
    Some(names)
}

impl Checker<'_> {
    pub(super) fn service_expressions(&mut self, service: &Service) {
        let config = self.config;
        // XML has only text, unless the operation gives its fields types.
        let data_is_text = service.soap.as_ref().is_some_and(|soap| soap.input.is_none());
        conditions(service).iter().for_each(|(key, condition)| self.condition(key, Some(condition), data_is_text));
        self.result_conditions(service.conditions());
        self.reads_no_result("async_when", service.async_when.as_ref());
        self.reads_no_result("order_by", service.order_by.as_ref());
        self.reads_no_result("idempotency_key", service.idempotency_key.as_ref());
        let params: Vec<_> = service.rest.iter().flat_map(RestRoute::params).collect();
        self.reads_only(service, "params", &params, "the route has no parameter");
        let is_stateful = config.packages.get(&service.package).is_some_and(|package| package.stateful);
        let sharing = config.services.values().filter(|other| is_stateful && other.package == service.package);
        let steps = service.steps.iter().chain(sharing.flat_map(|other| &other.steps));
        self.reads_written(&conditions_and_keys(service), written_by(steps));
    }

    pub(super) fn connector_conditions(&mut self, connector: &Connector) {
        let config = self.config;
        let placed: Placed<'_> = connector.conditions().all().map(|(key, expr)| (key.to_owned(), expr)).collect();
        placed.iter().for_each(|(key, condition)| self.condition(key, Some(condition), false));
        self.result_conditions(connector.conditions());
        let steps = config.services.values().flat_map(|service| &service.steps);
        self.reads_written(&placed, written_by(steps.chain(config.agents.values().flat_map(|agent| &agent.steps))));
    }

    pub(super) fn agent_conditions(&mut self, agent: &Agent) {
        let placed: Placed<'_> = step_conditions(&agent.steps).collect();
        placed.iter().for_each(|(key, condition)| self.condition(key, Some(condition), false));
        self.reads_written(&placed, written_by(&agent.steps));
    }

    pub(super) fn condition(&mut self, key: &str, expr: Option<&Expr>, data_is_text: bool) {
        let Some(expr) = expr else { return };
        let cause = "a condition must be true or false, as `result.status == 409` is, and this can never be";
        self.require(expr.may_be_boolean(), key, cause);
        let cause = "it compares text with a number, and the two are never equal; add or remove quotes, or use int()";
        self.require(!expr.compares_text_with_number(data_is_text), key, cause);
    }

    fn result_conditions(&mut self, conditions: Conditions<'_>) {
        let holds = conditions.queue_when.is_none_or(|expr| expr.reads("result") || expr.reads("clipboard"));
        let cause = "it is tested after a step has run, but reads neither `result` nor `clipboard`; \
                     to queue a request without running it, use a service's `async_when`";
        self.require(holds, "queue_when", cause);
        let may_be_missing =
            |path: &&str| ["data.", "data[", "headers.", "query."].iter().any(|part| path.contains(part));
        for (key, condition) in conditions.all() {
            if let Some(path) = condition.needs().find(may_be_missing) {
                let advice = format!(
                    "without {path} this cannot be decided, and a successful reply is then rejected; \
                     if the field may be missing, test it with has() first"
                );
                self.advice.push(self.at(key, advice));
            }
        }
    }

    /// Under `request.field`.
    pub(super) fn reads_only(&mut self, service: &Service, field: &str, known: &[&str], lacks: &str) {
        for (key, expr) in conditions_and_keys(service) {
            for name in expr.names_under("request", field).filter(|name| !known.contains(name)) {
                self.wrong(&key, format!("{lacks} `{name}`{}", suggest(name, known.iter().copied())));
            }
        }
    }

    fn reads_written(&mut self, placed: &Placed<'_>, written: Option<Vec<&str>>) {
        let Some(written) = written else { return };
        for (key, expr) in placed {
            for name in expr.clipboard_names().filter(|name| !written.contains(name)) {
                self.wrong(key, format!("no step saves or sets `{name}`{}", suggest(name, written.iter().copied())));
            }
        }
    }

    pub(super) fn reads_no_result(&mut self, key: &str, expr: Option<&Expr>) {
        let holds = expr.is_none_or(|expr| !expr.reads("result"));
        self.require(holds, key, "it is worked out before anything runs, so there is no `result` to read");
    }
}
