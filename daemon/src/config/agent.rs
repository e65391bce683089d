//! `[agent.N]`.

use std::num::NonZeroU64;

use chrono_tz::Tz;
use croner::parser::{CronParser, FixedTimeRule};
use raincheck_common::Time;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{CONNECT_QUEUE, Config, SERVICE_QUEUE, Step};
use crate::model::{Name, TargetKind};

pub const SERVICE_AGENT: &str = "process-service-queue";
pub const CONNECT_AGENT: &str = "process-connect-queue";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// The queues that it drains.
    pub queues: Vec<Name>,
    /// Run as an item at each scheduled time.
    #[serde(deserialize_with = "super::values::each_in_its_place")]
    pub steps: Vec<Step>,
    /// The package whose worker and batch pool its steps use.
    pub package: Option<Name>,
    /// For the items that run its steps.
    pub processor: Option<Name>,
    pub schedule: Option<Schedule>,
    /// Such as `America/New_York`; UTC by default.
    pub timezone: Option<Timezone>,
    /// The most items that one scheduled run takes.
    pub max_items: Option<NonZeroU64>,
    /// The nodes that it runs on; all by default.
    pub nodes: Vec<String>,
}

impl Agent {
    pub fn runs_on(&self, node: &str) -> bool {
        self.nodes.is_empty() || self.nodes.iter().any(|name| name == node)
    }

    /// The first scheduled time after `after`.
    pub fn next_run(&self, after: Time) -> Option<Time> {
        let after = after.with_timezone(&self.timezone.map_or(Tz::UTC, |zone| zone.0));
        let whole_second =
            chrono::Timelike::with_nanosecond(&after.fixed_offset(), 0)?.with_timezone(&after.timezone());
        Some(self.schedule.as_ref()?.0.find_next_occurrence(&whole_second, false).ok()?.to_utc())
    }
}

/// They take every queue that no other agent names: the connect agent those that only calls are routed to.
pub(super) fn add_standard_agents(config: &mut Config) {
    for queue in config.queues.keys() {
        if config.agents.values().any(|agent| agent.queues.contains(queue)) {
            continue;
        }
        let mut users = config.plans.values().filter(|plan| plan.queues().any(|name| name == queue)).peekable();
        let only_calls = users.peek().is_some() && users.all(|plan| plan.target.kind() == TargetKind::Connector);
        let for_calls = &**queue == CONNECT_QUEUE || (only_calls && &**queue != SERVICE_QUEUE);
        let agent = config.agents.entry(if for_calls { CONNECT_AGENT } else { SERVICE_AGENT }.into()).or_default();
        agent.queues.push(queue.clone());
    }
    for name in [SERVICE_AGENT, CONNECT_AGENT] {
        config.agents.entry(name.into()).or_default();
    }
}

/// A cron expression of five fields, or six with seconds first.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Schedule(croner::Cron);

impl Schedule {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl TryFrom<String> for Schedule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // As in Vixie cron, "30 1,2 * * *" runs once for each time when the clocks change.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).sloppy_ranges(true).build();
        parser.parse(&text).map(Self).map_err(|cause| format!("this is not a cron schedule: {cause}"))
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Timezone(Tz);

impl TryFrom<String> for Timezone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let known = chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name());
        name.parse().map(Self).map_err(|_| format!("unknown time zone{}", crate::expr::suggest(&name, known)))
    }
}
