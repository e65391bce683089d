//! What a command asks for, in the terms of the control API.

use std::path::PathBuf;
use std::time::Duration;

use raincheck_common::change::{Change, ItemAction};
use raincheck_common::select::{Filter, Selection};

use super::command::{Agents, Command, Jobs, Listeners, Message, Only, Placed, Pools, Queues, Requestors, Services};
use super::items::{Chosen, Items, Targets};
use super::usage;

pub enum Intent {
    Status { check: bool },
    List(List),
    Change(Change),
    Items { filter: Filter, limit: u64, oldest_first: bool },
    Show { id: String },
    Wait { id: String, timeout: Option<Duration> },
    Act(Act),
    StopJob { id: u64 },
    Edit { id: String, body: PathBuf },
    Export { selection: Selection, output: Option<PathBuf> },
    Import { file: PathBuf },
    Call { connector: String, message: Message, delay: Duration },
    Try { service: String, message: Message },
    Rpc { method: String, arguments: String },
    Completions(clap_complete::Shell),
    Man(PathBuf),
}

/// A list that comes whole, in one answer.
pub enum List {
    Causes,
    Queues,
    Pools,
    Requestors,
    Agents,
    Listeners,
    Services { package: Option<String> },
    Connectors,
    Nodes,
    Jobs,
    Audit { limit: u32 },
}

pub struct Act {
    pub action: ItemAction,
    pub selection: Selection,
    pub yes: bool,
    pub dry_run: bool,
}

impl Command {
    pub fn intent(self) -> anyhow::Result<Intent> {
        let (list, change) = (Intent::List, Intent::Change);
        Ok(match self {
            Self::Status { check } => Intent::Status { check },
            Self::Causes => list(List::Causes),
            Self::Items(items) => items.intent()?,
            Self::Queues(Queues::List) => list(List::Queues),
            Self::Queues(Queues::Pause { name }) => change(Change::PauseQueue { name }),
            Self::Queues(Queues::Resume { name }) => change(Change::ResumeQueue { name }),
            Self::Queues(Queues::Limit { name, rate, concurrency, reset }) => {
                change(Change::LimitQueue { name, rate, concurrency, reset })
            }
            Self::Pools(Pools::List) => list(List::Pools),
            Self::Pools(Pools::Clear { package, node }) => change(Change::ClearPool { package, node }),
            Self::Requestors(Requestors::List) => list(List::Requestors),
            Self::Requestors(Requestors::Stop { id }) => change(Change::StopRequestor { id }),
            Self::Agents(Agents::List) => list(List::Agents),
            Self::Agents(Agents::Start(Placed { name, node })) => change(Change::StartAgent { name, node }),
            Self::Agents(Agents::Stop(Placed { name, node })) => change(Change::StopAgent { name, node }),
            Self::Agents(Agents::Run(Placed { name, node })) => change(Change::RunAgent { name, node }),
            Self::Listeners(Listeners::List) => list(List::Listeners),
            Self::Listeners(Listeners::Start(Placed { name, node })) => change(Change::StartListener { name, node }),
            Self::Listeners(Listeners::Stop(Placed { name, node })) => change(Change::StopListener { name, node }),
            Self::Services(Services::List { package }) => list(List::Services { package }),
            Self::Connectors(Only::List) => list(List::Connectors),
            Self::Nodes(Only::List) => list(List::Nodes),
            Self::Jobs(Jobs::List) => list(List::Jobs),
            Self::Jobs(Jobs::Stop { id }) => Intent::StopJob { id },
            Self::Call { connector, message, delay } => {
                Intent::Call { connector, message, delay: delay.unwrap_or_default() }
            }
            Self::Try { service, message } => Intent::Try { service, message },
            Self::Reload => change(Change::Reload),
            Self::Drain { undo } => change(if undo { Change::Undrain } else { Change::Drain }),
            Self::Backup { file } => change(Change::Backup { path: file }),
            Self::Audit { limit } => list(List::Audit { limit }),
            Self::Rpc { method, arguments } => Intent::Rpc { method, arguments },
            Self::Completions { shell } => Intent::Completions(shell),
            Self::Man { dir } => Intent::Man(dir),
        })
    }
}

impl Items {
    fn intent(self) -> anyhow::Result<Intent> {
        Ok(match self {
            Self::List { filter, limit, oldest_first } => Intent::Items { filter, limit, oldest_first },
            Self::Show { id } => Intent::Show { id },
            Self::Wait { id, timeout } => Intent::Wait { id, timeout },
            Self::Requeue { rate, force, targets } => targets.act(ItemAction::Requeue { rate, force })?,
            Self::Cancel(targets) => targets.act(ItemAction::Cancel)?,
            Self::Delete(targets) => targets.act(ItemAction::Delete)?,
            Self::Edit { id, body } => Intent::Edit { id, body },
            Self::Export { chosen, output } => Intent::Export { selection: chosen.selection(), output },
            Self::Import { file } => Intent::Import { file },
        })
    }
}

impl Targets {
    fn act(self, action: ItemAction) -> anyhow::Result<Intent> {
        let selection = self.chosen.selection();
        // `items delete --yes $IDS` must not take every broken item on the day that the variable is empty.
        if selection == Filter::default().into() {
            return Err(usage(format!(
                "name the items to {}: IDs, or a filter such as --status broken",
                action.verb()
            )));
        }
        Ok(Intent::Act(Act { action, selection, yes: self.yes, dry_run: self.dry_run }))
    }
}

impl Chosen {
    fn selection(self) -> Selection {
        if self.ids.is_empty() { self.filter.into() } else { Selection::Ids(self.ids) }
    }
}
