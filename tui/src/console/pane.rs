//! The parts of a page that can have the keyboard: each kind of table, and one item in full.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pane {
    Warnings,
    Jobs,
    Queues,
    Pools,
    Requestors,
    Causes,
    Agents,
    Listeners,
    Items,
    Detail,
    Services,
    Connectors,
    Audit,
    Nodes,
}

impl Pane {
    pub const ALL: [Self; 14] = {
        use Pane::*;
        [
            Warnings, Jobs, Queues, Pools, Requestors, Causes, Agents, Listeners, Items, Detail, Services, Connectors,
            Audit, Nodes,
        ]
    };
}
