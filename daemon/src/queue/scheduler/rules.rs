//! What the scheduler is told of the configuration, the operators' settings and the other nodes.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use crate::flow::Gate;
use crate::model::{Name, Target};

#[derive(Clone, Default)]
pub struct Rules {
    pub queues: HashMap<Name, QueueRule>,
    /// For a queue that still holds items, but that is no longer configured.
    pub other_queues: QueueRule,
    /// The targets that this node knows. No other target's items are claimed.
    pub targets: HashMap<Target, TargetRule>,
    /// The connectors that have a rate or a breaker.
    pub gates: HashMap<Name, Arc<Gate>>,
    /// The batch pool of each package.
    pub pools: HashMap<Name, Slots>,
}

impl Rules {
    pub fn queue(&self, name: &str) -> &QueueRule {
        self.queues.get(name).unwrap_or(&self.other_queues)
    }
}

#[derive(Clone, Debug, Default)]
pub struct QueueRule {
    pub opening: Opening,
    pub slots: Slots,
    /// Each connector has that many slots to itself, so one that hangs takes none from another.
    pub slots_are_per_connector: bool,
    /// The time between two starts on this node.
    pub interval: Option<Duration>,
    pub max_depth: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Opening {
    #[default]
    Closed,
    Open,
    /// It is open only during a scheduled run.
    DuringRuns,
}

/// How many attempts may run at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slots {
    pub limit: usize,
    /// Up to a quarter of them go only to lanes with nothing running, so that a lane which hangs cannot take them all.
    pub keeps_reserve: bool,
}

#[derive(Clone, Debug, Default)]
pub struct TargetRule {
    /// The queues that its items can be put in.
    pub queues: Vec<Name>,
    pub package: Option<Name>,
    /// Every connector that it may call and wait for.
    pub connectors: Vec<Name>,
    /// Those of them that have a gate, and that every item calls.
    pub always_gated_by: Vec<Name>,
    /// Those that have a gate, and that only some items call.
    pub sometimes_gated_by: Vec<Name>,
    /// A crash counts as an unknown outcome for every claimed item. This is set if such an item is simply tried again.
    pub may_claim_ahead: bool,
}
