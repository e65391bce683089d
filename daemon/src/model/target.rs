//! What an item is for, and where it waits.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The name of something in the configuration. Most are held inline, so threads that copy one share no count.
pub type Name = smol_str::SmolStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetKind {
    Service,
    Connector,
    Agent,
}

/// A service, connector or agent, held as it is stored and shown: `service update-loan`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Target(pub Name);

impl Target {
    pub fn new(kind: TargetKind, name: &str) -> Self {
        let kind = match kind {
            TargetKind::Service => "service",
            TargetKind::Connector => "connector",
            TargetKind::Agent => "agent",
        };
        Self(format!("{kind} {name}").into())
    }

    pub fn kind(&self) -> TargetKind {
        match self.0.split_once(' ') {
            Some(("connector", _)) => TargetKind::Connector,
            Some(("agent", _)) => TargetKind::Agent,
            _ => TargetKind::Service,
        }
    }

    pub fn name(&self) -> &str {
        self.0.split_once(' ').map_or(&self.0, |(_, name)| name)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One target's part of a queue. Items are claimed a lane at a time, so one that is stuck holds up no other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane {
    pub queue: Name,
    pub target: Target,
    /// The connector that the items need next, if the target's other items may not need it.
    pub waits_for: Option<Name>,
}

impl Lane {
    pub fn new(queue: Name, target: Target) -> Self {
        Self { queue, target, waits_for: None }
    }
}
