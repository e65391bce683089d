//! `[processor.N]` and `[queue.N]`.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use raincheck_common::rate::Rate;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Config, Span, values};
use crate::expr::Expr;
use crate::model::Name;

pub const SERVICE_QUEUE: &str = "service";
pub const CONNECT_QUEUE: &str = "connect";

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Processor {
    /// The first that matches takes the item; the last has no `when`.
    pub queues: Vec<QueueRoute>,
    pub max_attempts: NonZeroU32,
    pub backoff: Backoff,
    /// What follows an attempt that may or may not have taken effect.
    pub on_unknown: OnUnknown,
    /// For cancelled items too.
    pub keep_succeeded: Keep,
    pub keep_broken: Keep,
    /// A connector that is sent each item's status document when the item ends.
    pub notify: Option<Name>,
}

impl Default for Processor {
    fn default() -> Self {
        Self {
            queues: Vec::new(),
            max_attempts: const { NonZeroU32::new(20).unwrap() },
            backoff: Backoff::default(),
            on_unknown: OnUnknown::Retry,
            keep_succeeded: Keep::For(Duration::from_hours(24)),
            keep_broken: Keep::Always,
            notify: None,
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueRoute {
    pub name: Name,
    pub when: Option<Expr>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Backoff {
    pub first: Span,
    pub factor: f64,
    pub max: Span,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { first: Span::seconds(1), factor: 2.0, max: Span::seconds(3600) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnUnknown {
    Retry,
    Break,
}

/// True, false or a duration.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenKeep")]
#[schemars(with = "WrittenKeep")]
pub enum Keep {
    Always,
    Never,
    For(Duration),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "this must be true, false or a duration such as \"24h\"")]
enum WrittenKeep {
    Flag(bool),
    Text(String),
}

impl TryFrom<WrittenKeep> for Keep {
    type Error = String;

    fn try_from(written: WrittenKeep) -> Result<Self, String> {
        Ok(match written {
            WrittenKeep::Flag(true) => Self::Always,
            WrittenKeep::Flag(false) => Self::Never,
            WrittenKeep::Text(text) => Self::For(Span::try_from(toml::Value::from(text))?.0),
        })
    }
}

/// The two standard queues, and those that processors name.
pub(super) fn add_implied_queues(config: &mut Config) {
    let routed = config.processors.values().flat_map(|processor| &processor.queues).map(|route| route.name.clone());
    for name in routed.chain([SERVICE_QUEUE.into(), CONNECT_QUEUE.into()]) {
        config.queues.entry(name).or_default();
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Queue {
    /// Attempts at once, on each node. If it is not set, it is 32 for each connector.
    pub concurrency: Option<NonZeroU32>,
    /// Attempts started, such as `50/s`, for the whole cluster.
    #[serde(deserialize_with = "values::rate")]
    #[schemars(with = "Option<String>")]
    pub rate: Option<Rate>,
    /// With this many scheduled and running, a request that would be queued gets 503.
    pub max_depth: Option<NonZeroU64>,
}

impl Queue {
    pub fn concurrency(&self) -> u32 {
        self.concurrency.map_or(32, NonZeroU32::get)
    }
}
