//! What operators have set, as it is named and read in the store.

use std::collections::BTreeMap;
use std::fmt;

use raincheck_common::rate::Rate;

use crate::model::Millis;
use crate::store::Setting;

/// The value of [`Key::Paused`] that `restore` sets, in place of `true`.
pub const PAUSED_BY_RESTORE: &str = "restored";

/// Something that can be stopped and started, on every node or on one.
#[derive(Clone, Copy, Debug)]
pub enum Switch {
    Agent,
    Listener,
}

/// The names are stored.
#[derive(Clone, Copy, Debug)]
pub enum Key<'a> {
    Paused(&'a str),
    Rate(&'a str),
    Concurrency(&'a str),
    /// With an empty node it is for every node, and is also the start of each node's own key.
    Stopped {
        switch: Switch,
        name: &'a str,
        node: &'a str,
    },
    LastRun(&'a str),
    /// Something for nodes to do once.
    NodeCommand(&'a str),
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused(queue) => write!(f, "paused/{queue}"),
            Self::Rate(queue) => write!(f, "rate/{queue}"),
            Self::Concurrency(queue) => write!(f, "concurrency/{queue}"),
            Self::Stopped { switch: Switch::Agent, name, node } => write!(f, "agent-stopped/{name}/{node}"),
            Self::Stopped { switch: Switch::Listener, name, node } => write!(f, "listener-stopped/{name}/{node}"),
            Self::LastRun(agent) => write!(f, "ran/{agent}"),
            Self::NodeCommand(id) => write!(f, "order/{id}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings(pub BTreeMap<String, Setting>);

impl Settings {
    fn get<T: std::str::FromStr>(&self, key: Key<'_>) -> Option<T> {
        self.0.get(&key.to_string())?.value.parse().ok()
    }

    pub fn is_paused(&self, queue: &str) -> bool {
        self.get(Key::Paused(queue)).unwrap_or_else(|| self.is_paused_by_restore(queue))
    }

    pub fn is_paused_by_restore(&self, queue: &str) -> bool {
        self.get::<String>(Key::Paused(queue)).is_some_and(|value| value == PAUSED_BY_RESTORE)
    }

    pub fn rate(&self, queue: &str) -> Option<Rate> {
        self.get(Key::Rate(queue))
    }

    pub fn concurrency(&self, queue: &str) -> Option<u32> {
        self.get(Key::Concurrency(queue))
    }

    pub fn is_stopped(&self, switch: Switch, name: &str, node: &str) -> bool {
        [node, ""].into_iter().find_map(|node| self.get(Key::Stopped { switch, name, node })).unwrap_or(false)
    }

    /// The nodes that have a stop or a start of their own.
    pub fn nodes_told_apart(&self, switch: Switch, name: &str) -> Vec<String> {
        let every_node = Key::Stopped { switch, name, node: "" }.to_string();
        let nodes = self.0.keys().filter_map(|key| key.strip_prefix(&every_node));
        nodes.filter(|node| !node.is_empty()).map(Into::into).collect()
    }

    pub fn last_run(&self, agent: &str) -> Option<Millis> {
        self.0.get(&Key::LastRun(agent).to_string()).map(|setting| setting.at)
    }

    /// The queues that have a pause or a limit, which need not be configured.
    pub fn queues(&self) -> impl Iterator<Item = &str> {
        let names = self.0.keys().filter_map(|key| key.split_once('/'));
        names.filter(|(kind, _)| ["paused", "rate", "concurrency"].contains(kind)).map(|(_, queue)| queue)
    }

    pub fn node_commands(&self) -> impl Iterator<Item = (&String, &Setting)> {
        let prefix = Key::NodeCommand("").to_string();
        self.0.range(prefix.clone()..).take_while(move |(name, _)| name.starts_with(&prefix))
    }
}
