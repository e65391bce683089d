//! Warnings about pools, requestors, services and connectors.

use std::collections::BTreeMap;

use raincheck_common::numbers::{count, span};
use raincheck_common::overview::{Connector, Endpoints, Pool, Requestor, Traffic, Warning, WarningCode as Code};

use super::{Evidence, Rule, critical, warn};

pub const RULES: &[Rule] = &[exhausted, long_running, failing, slow];

fn exhausted(evidence: &Evidence<'_>) -> Vec<Warning> {
    let limit = evidence.limits.exhausted.0.as_secs_f64();
    let warning = |pool: &Pool| {
        let (active, busy, waiting) = (count(pool.active), span(pool.exhausted_seconds), count(pool.waiting));
        let text = format!("all {active} requestors on {} busy for {busy}; {waiting} waiting", pool.node);
        warn(Code::PoolExhausted, "package", &pool.package, text)
    };
    let pools = evidence.overview.pools.iter();
    pools.filter(|pool| pool.waiting > 0 && pool.exhausted_seconds >= limit).map(warning).collect()
}

/// One for each package: its longest.
fn long_running(evidence: &Evidence<'_>) -> Vec<Warning> {
    let limit = evidence.limits.long_running.0.as_secs_f64();
    let is_long = |requestor: &&Requestor| requestor.state == "active" && requestor.seconds > limit;
    let mut longest = BTreeMap::new();
    for requestor in evidence.requestors.iter().filter(is_long) {
        longest.entry(&requestor.package).or_insert(requestor);
    }
    let warning = |requestor: &Requestor| {
        let service = requestor.service.as_deref().unwrap_or("a request");
        let step = requestor.step.as_deref().unwrap_or("its start");
        let text = format!("has been on {service} for {}, at {step}", span(requestor.seconds));
        warn(Code::LongRunning, "requestor", &requestor.id, text)
    };
    longest.into_values().map(warning).collect()
}

fn failing(evidence: &Evidence<'_>) -> Vec<Warning> {
    let limit = evidence.limits.failing.0.as_secs_f64();
    let rule = |code, kind, name: &str, what, traffic: &Traffic| {
        let span = span(traffic.failing_seconds.filter(|seconds| *seconds >= limit)?);
        Some(match traffic.failures_may_be_callers {
            true => warn(
                code,
                kind,
                name,
                format!("nearly every {what} has been refused for {span}; callers may be at fault"),
            ),
            false => critical(warn(code, kind, name, format!("nearly every {what} has failed for {span}"))),
        })
    };
    let of_connector = |Connector { name, breaker, traffic, .. }: &Connector| match breaker.as_deref() {
        None | Some("closed") => rule(Code::ConnectorFailing, "connector", name, "call", traffic),
        Some(_) => Some(critical(warn(
            Code::BreakerOpen,
            "connector",
            name,
            "its breaker is open, so calls to it are held back",
        ))),
    };
    let Endpoints { services, connectors } = evidence.endpoints;
    let services =
        services.iter().filter_map(|it| rule(Code::ServiceFailing, "service", &it.name, "request", &it.traffic));
    connectors.iter().filter_map(of_connector).chain(services).collect()
}

fn slow(evidence: &Evidence<'_>) -> Vec<Warning> {
    let limit = evidence.limits.slow.0.as_secs_f64();
    let rule = |kind, name: &str, traffic: &Traffic| {
        let seconds = traffic.p99_ms.map(|ms| ms / 1000.0).filter(|seconds| *seconds > limit)?;
        Some(warn(Code::Slow, kind, name, format!("is slow: its 99th percentile is {}", span(seconds))))
    };
    let Endpoints { services, connectors } = evidence.endpoints;
    let services = services.iter().filter_map(|service| rule("service", &service.name, &service.traffic));
    let connectors = connectors.iter().filter_map(|connector| rule("connector", &connector.name, &connector.traffic));
    services.chain(connectors).collect()
}
