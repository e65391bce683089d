//! The keys that change something. Each fixes its targets and asks; only an answer in the dialog acts.

use raincheck_common::change::{Change, ItemAction};
use raincheck_common::item::Status;
use raincheck_common::overview::AgentState;
use raincheck_common::select::{Filter, Selection};

use super::page::{items_behind, items_of};
use super::prompt::Purpose;
use super::{Dialog, Place, State};
use crate::console::keys::Verb;
use crate::console::message::{Order, Task};
use crate::console::pane::Pane;
use crate::table::Row;

/// Each cause is a job of its own, and the daemon keeps only so many that have not started.
const MOST_CAUSES: usize = 32;

impl State {
    pub(super) fn act(&mut self, verb: Verb, pane: Pane) {
        if !self.may_change() {
            return;
        }
        let id = self.chosen_id(pane);
        match (verb, id) {
            (Verb::Requeue, _) => self.order(ItemAction::Requeue { rate: None, force: false }, self.targets(pane)),
            (Verb::Cancel, _) => self.order(ItemAction::Cancel, self.targets(pane)),
            (Verb::Delete, _) => self.order(ItemAction::Delete, self.targets(pane)),
            (Verb::Edit, Some(id)) => self.run(Task::FetchBody(id)),
            (Verb::Limit, Some(queue)) => self.ask_for(Purpose::Limit(queue), String::new()),
            (Verb::Stop, Some(id)) if pane == Pane::Jobs => self.dialog = id.parse().ok().map(Dialog::StopJob),
            _ => self.dialog = self.change(verb, pane).map(Dialog::Change),
        }
    }

    pub(super) fn export(&mut self, pane: Pane) {
        let selections = self.targets(pane);
        if !selections.is_empty() && self.is_connected() {
            let name = self.clock.format("items-%Y%m%d-%H%M%S.jsonl").to_string();
            self.ask_for(Purpose::Export(selections), name);
        }
    }

    /// Has the daemon fix and count the items, which the question then names.
    pub(super) fn order(&mut self, action: ItemAction, selections: Vec<Selection>) {
        if selections.is_empty() {
            return self.say(format!("There is nothing here to {}", action.verb()));
        }
        if selections.len() > MOST_CAUSES {
            return self.complain(format!(
                "Mark no more than {MOST_CAUSES} causes, or use a filter with `:items {}`",
                action.verb()
            ));
        }
        let order = Order { action, selections: selections.iter().map(Selection::as_taken).collect() };
        self.run(Task::Prepare(order.clone()));
        self.dialog = Some(Dialog::Items { order, count: None });
    }

    fn chosen_id(&self, pane: Pane) -> Option<String> {
        match &self.page.place {
            Place::Item(id) => Some(id.clone()),
            _ => self.page.selected_id(pane, &self.overview).map(str::to_owned),
        }
    }

    /// The marked items or causes, else those that the cursor stands for.
    fn targets(&self, pane: Pane) -> Vec<Selection> {
        let (page, overview, id) = (&self.page, &self.overview, self.chosen_id(pane));
        let broken_in =
            |queue: &str| Filter { queue: Some(queue.into()), status: Some(Status::Broken), ..Filter::default() };
        match pane {
            Pane::Queues => id.iter().map(|queue| broken_in(queue).into()).collect(),
            Pane::Warnings => {
                let warning = page.selected(pane, overview, &overview.warnings);
                warning.and_then(items_behind).into_iter().map(Selection::from).collect()
            }
            Pane::Causes => {
                let is_taken =
                    |row: String| if page.marks.is_empty() { id == Some(row) } else { page.marks.contains(&row) };
                page.causes
                    .iter()
                    .flatten()
                    .filter(|cause| is_taken(cause.id()))
                    .map(|cause| items_of(cause).into())
                    .collect()
            }
            _ if page.all_marked => vec![page.listing.selection.clone()],
            _ if !page.marks.is_empty() => vec![Selection::Ids(page.marks.iter().cloned().collect())],
            _ => id.into_iter().map(|id| Selection::Ids(vec![id])).collect(),
        }
    }

    fn change(&self, verb: Verb, pane: Pane) -> Option<Change> {
        let (page, overview) = (&self.page, &self.overview);
        Some(match verb {
            Verb::Reload => Change::Reload,
            Verb::Stop => Change::StopRequestor { id: self.chosen_id(pane)? },
            Verb::Pause => {
                let queue = page.selected(pane, overview, &overview.queues)?;
                let name = queue.name.clone();
                if queue.paused { Change::ResumeQueue { name } } else { Change::PauseQueue { name } }
            }
            Verb::Clear => {
                let pool = page.selected(pane, overview, &overview.pools)?;
                Change::ClearPool { package: pool.package.clone(), node: self.only_on(&pool.node) }
            }
            Verb::Toggle | Verb::Run => {
                let rows = if pane == Pane::Agents { &overview.agents } else { &overview.listeners };
                let agent = page.selected(pane, overview, rows)?;
                let (name, node) = (agent.name.clone(), self.only_on(&agent.node));
                match (verb, pane, agent.state) {
                    (Verb::Run, ..) => Change::RunAgent { name, node },
                    (_, Pane::Agents, AgentState::Running) => Change::StopAgent { name, node },
                    (_, Pane::Agents, AgentState::Stopped) => Change::StartAgent { name, node },
                    (_, _, AgentState::Running) => Change::StopListener { name, node },
                    (_, _, AgentState::Stopped) => Change::StartListener { name, node },
                }
            }
            Verb::Requeue | Verb::Cancel | Verb::Delete | Verb::Edit | Verb::Limit => return None,
        })
    }

    /// A lone node stands for the cluster, so that a stop still holds if its host is renamed.
    fn only_on(&self, node: &str) -> Option<String> {
        (self.overview.nodes.len() > 1).then(|| node.to_owned())
    }
}
