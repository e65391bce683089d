//! Where Enter leads from each kind of row.

use raincheck_common::overview::{PoolKind, Warning};
use raincheck_common::select::Filter;

use super::page::{items_behind, items_of};
use super::{Page, Place, State, sheets};
use crate::cli::Screen;
use crate::console::pane::Pane;
use crate::table::id_of;

impl State {
    pub(super) fn open(&mut self, pane: Pane) {
        let (page, overview) = (&self.page, &self.overview);
        let id = page.selected_id(pane, overview).map(str::to_owned);
        let items = |filter| Page::at(Place::Items(Box::new(filter)));
        let deeper = match pane {
            Pane::Warnings => page.selected(pane, overview, &overview.warnings).map(source_of),
            Pane::Queues => id.map(|name| items(Filter { queue: Some(name), ..Filter::default() })),
            Pane::Services => id.map(|name| items(Filter { service: Some(name), ..Filter::default() })),
            Pane::Connectors => id.map(|name| items(Filter { connector: Some(name), ..Filter::default() })),
            Pane::Causes => page.selected(pane, overview, page.causes.iter().flatten()).map(items_of).map(items),
            Pane::Items => id.map(|id| Page::at(Place::Item(id))),
            Pane::Pools => page.selected(pane, overview, &overview.pools).map(|pool| {
                Page::at(Place::Requestors { package: pool.package.clone(), kind: pool.kind, node: pool.node.clone() })
            }),
            // A waiting caller's request has an ID, but is not stored.
            Pane::Requestors => page
                .selected(pane, overview, page.requestors.iter().flatten())
                .filter(|requestor| requestor.kind == PoolKind::Batch)
                .and_then(|requestor| Some(Page::at(Place::Item(requestor.item.clone()?)))),
            _ => None,
        };
        match deeper {
            Some(page) => self.enter(page),
            None => self.dialog = sheets::row(self, pane),
        }
    }
}

/// Where a warning's cause can be seen and mended.
fn source_of(warning: &Warning) -> Page {
    let (kind, name) = warning.target.split_once(' ').unwrap_or((&warning.target, ""));
    if let Some(Filter { status: Some(status), exact_cause, .. }) = items_behind(warning) {
        let status = status.to_string();
        let id = id_of(&[name, &status].into_iter().chain(exact_cause.as_deref()).collect::<Vec<_>>());
        return Page::of(Screen::Broken).pointing_at(Pane::Causes, Some(id));
    }
    let (screen, pane) = match kind {
        "queue" => (Screen::Queues, Pane::Queues),
        "package" => (Screen::Pools, Pane::Pools),
        "requestor" => (Screen::Pools, Pane::Requestors),
        "agent" => (Screen::Agents, Pane::Agents),
        "listener" => (Screen::Agents, Pane::Listeners),
        "service" => (Screen::Services, Pane::Services),
        "connector" => (Screen::Services, Pane::Connectors),
        _ => (Screen::Audit, Pane::Nodes),
    };
    Page::of(screen).pointing_at(pane, Some(name.to_owned()))
}
