//! One place in the console: its tables, what has been fetched for them, and what is selected and marked.

use std::collections::BTreeSet;

use raincheck_common::change::AuditEntry;
use raincheck_common::item::{Cause, Status};
use raincheck_common::overview::{Endpoints, Overview, PoolKind, Requestor, Warning, WarningCode};
use raincheck_common::select::Filter;

use super::Cursor;
use super::listing::Listing;
use crate::cli::Screen;
use crate::console::message::{Query, Reply};
use crate::console::pane::Pane;
use crate::document::Section;
use crate::table::{Row, Table, arrange};

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Screen(Screen),
    /// Those of one pool.
    Requestors {
        package: String,
        kind: PoolKind,
        node: String,
    },
    Items(Box<Filter>),
    Item(String),
}

pub struct Page {
    pub place: Place,
    /// As typed.
    pub filter: String,
    pub marks: BTreeSet<String>,
    /// Every item that matches is marked, listed or not.
    pub all_marked: bool,
    pub listing: Listing,
    pub endpoints: Option<Endpoints>,
    pub requestors: Option<Vec<Requestor>>,
    pub causes: Option<Vec<Cause>>,
    pub audit: Option<Vec<AuditEntry>>,
    /// The open item, or the preview of the selected one.
    pub document: Option<Vec<Section>>,
    pub(super) focused: Option<Pane>,
    cursors: [Cursor; Pane::ALL.len()],
}

impl Page {
    pub fn of(screen: Screen) -> Self {
        Self { focused: (screen == Screen::Audit).then_some(Pane::Audit), ..Self::at(Place::Screen(screen)) }
    }

    pub fn at(place: Place) -> Self {
        let mut page = Self {
            place,
            filter: String::new(),
            marks: BTreeSet::new(),
            all_marked: false,
            listing: Listing::new(Filter::default()),
            endpoints: None,
            requestors: None,
            causes: None,
            audit: None,
            document: None,
            focused: None,
            cursors: Default::default(),
        };
        page.listing = Listing::new(page.scope());
        page
    }

    /// With the cursor on the row whose ID is, or begins with, `id`.
    pub fn pointing_at(mut self, pane: Pane, id: Option<String>) -> Self {
        (self.focused, self.cursor_mut(pane).id) = (Some(pane), id);
        self
    }

    /// The items that a search here looks through.
    pub fn scope(&self) -> Filter {
        if let Place::Items(filter) = &self.place { *filter.clone() } else { Filter::default() }
    }

    pub fn panes(&self) -> &'static [Pane] {
        use Pane::*;
        match self.place {
            Place::Screen(Screen::Overview) => &[Warnings, Jobs, Queues, Pools, Agents, Listeners],
            Place::Screen(Screen::Pools) => &[Pools, Requestors],
            Place::Screen(Screen::Queues) => &[Queues],
            Place::Screen(Screen::Broken) => &[Causes],
            Place::Screen(Screen::Agents) => &[Agents, Listeners],
            Place::Screen(Screen::Items) | Place::Items(_) => &[Items],
            Place::Screen(Screen::Services) => &[Services, Connectors],
            Place::Screen(Screen::Audit) => &[Nodes, Audit],
            Place::Requestors { .. } => &[Requestors],
            Place::Item(_) => &[Detail],
        }
    }

    /// The pane that was last chosen, unless it is empty and another is not.
    pub fn focus(&self, overview: &Overview) -> Pane {
        let panes = self.panes();
        let filled = self.focused.iter().chain(panes).find(|&&pane| self.table(pane, overview).count() > 0);
        filled.copied().unwrap_or(panes[0])
    }

    pub fn cursor(&self, pane: Pane) -> &Cursor {
        &self.cursors[pane as usize]
    }

    pub fn cursor_mut(&mut self, pane: Pane) -> &mut Cursor {
        &mut self.cursors[pane as usize]
    }

    pub fn table<'a>(&'a self, pane: Pane, overview: &'a Overview) -> Box<dyn Table + 'a> {
        let is_overview = self.place == Place::Screen(Screen::Overview);
        match pane {
            Pane::Warnings => self.arranged(pane, overview, &overview.warnings),
            Pane::Jobs => self.arranged(pane, overview, &overview.jobs),
            Pane::Queues => self.arranged(pane, overview, &overview.queues),
            Pane::Pools => {
                let shown = overview
                    .pools
                    .iter()
                    .filter(|pool| !is_overview || pool.kind == PoolKind::Service || pool.served > 0);
                self.arranged(pane, overview, shown)
            }
            Pane::Requestors => self.arranged(
                pane,
                overview,
                self.requestors.iter().flatten().filter(|requestor| self.holds(requestor)),
            ),
            Pane::Causes => self.arranged(pane, overview, self.causes.iter().flatten()),
            Pane::Agents => self.arranged(pane, overview, &overview.agents),
            Pane::Listeners => self.arranged(pane, overview, &overview.listeners),
            Pane::Items | Pane::Detail => Box::new(self.listing.rows.iter().collect::<Vec<_>>()),
            Pane::Services => self.arranged(pane, overview, self.endpoints.iter().flat_map(|all| &all.services)),
            Pane::Connectors => self.arranged(pane, overview, self.endpoints.iter().flat_map(|all| &all.connectors)),
            Pane::Audit => self.arranged(pane, overview, self.audit.iter().flatten()),
            Pane::Nodes => self.arranged(pane, overview, &overview.nodes),
        }
    }

    fn arranged<'a, R: Row>(
        &self,
        pane: Pane,
        overview: &Overview,
        rows: impl IntoIterator<Item = &'a R>,
    ) -> Box<dyn Table + 'a> {
        Box::new(arrange(rows, &self.filter, self.cursor(pane).sort, overview.at))
    }

    fn holds(&self, requestor: &Requestor) -> bool {
        let Place::Requestors { package, kind, node } = &self.place else { return true };
        (&requestor.package, &requestor.kind, &requestor.node) == (package, kind, node)
    }

    /// The ID under the cursor, if that row is there to be seen.
    pub fn selected_id(&self, pane: Pane, overview: &Overview) -> Option<&str> {
        self.cursor(pane).id.as_deref().filter(|_| self.table(pane, overview).count() > 0)
    }

    pub fn selected<'a, R: Row>(
        &self,
        pane: Pane,
        overview: &Overview,
        rows: impl IntoIterator<Item = &'a R>,
    ) -> Option<&'a R> {
        let id = self.selected_id(pane, overview)?;
        rows.into_iter().find(|row| row.id() == id)
    }

    pub fn is_loading(&self, pane: Pane) -> bool {
        match pane {
            Pane::Requestors => self.requestors.is_none(),
            Pane::Causes => self.causes.is_none(),
            Pane::Services | Pane::Connectors => self.endpoints.is_none(),
            Pane::Audit => self.audit.is_none(),
            Pane::Items => self.listing.is_looking(self.cursor(pane)),
            Pane::Detail => self.document.is_none(),
            _ => false,
        }
    }

    pub fn queries(&self, overview: &Overview) -> Vec<Query> {
        match &self.place {
            Place::Screen(Screen::Overview | Screen::Queues | Screen::Agents) => Vec::new(),
            Place::Screen(Screen::Pools) | Place::Requestors { .. } => vec![Query::Requestors],
            Place::Screen(Screen::Services) => vec![Query::Endpoints],
            Place::Screen(Screen::Audit) => vec![Query::Audit],
            Place::Item(id) => vec![Query::Item(id.clone())],
            Place::Screen(Screen::Broken) => {
                let cause = self.selected(Pane::Causes, overview, self.causes.iter().flatten());
                [Query::Causes].into_iter().chain(cause.map(|cause| Query::Example(items_of(cause).into()))).collect()
            }
            Place::Screen(Screen::Items) | Place::Items(_) => {
                let preview = self.selected_id(Pane::Items, overview).map(|id| Query::Item(id.to_owned()));
                self.listing.queries(self.cursor(Pane::Items)).into_iter().chain(preview).collect()
            }
        }
    }

    pub fn take(&mut self, query: &Query, reply: Reply) {
        match reply {
            Reply::Endpoints(endpoints) => self.endpoints = Some(endpoints),
            Reply::Requestors(requestors) => self.requestors = Some(requestors),
            Reply::Causes(causes) => {
                self.marks.retain(|mark| causes.iter().any(|cause| cause.id() == *mark));
                self.causes = Some(causes);
            }
            Reply::Audit(entries) => self.audit = Some(entries),
            Reply::Items(page) => self.listing.take(query, page),
            Reply::Document(sections) => self.document = Some(sections),
        }
    }

    pub fn settle(&mut self, overview: &Overview) {
        if self.listing.is_following() {
            self.cursor_mut(Pane::Items).go_to(0);
        }
        for &pane in self.panes() {
            let sort = self.cursor(pane).sort;
            let mut cursor = std::mem::replace(self.cursor_mut(pane), Cursor { sort, ..Cursor::default() });
            cursor.settle(&*self.table(pane, overview));
            *self.cursor_mut(pane) = cursor;
        }
    }

    /// Returns whether there were any.
    pub fn drop_marks(&mut self) -> bool {
        std::mem::take(&mut self.all_marked) | !std::mem::take(&mut self.marks).is_empty()
    }
}

pub fn items_of(cause: &Cause) -> Filter {
    Filter {
        queue: Some(cause.queue.clone()),
        status: Some(cause.status),
        exact_cause: Some(cause.cause.clone()),
        ..Filter::default()
    }
}

/// The items that a warning is about, if it is about some: the broken ones, or else those being retried.
pub fn items_behind(warning: &Warning) -> Option<Filter> {
    let is_broken = matches!(warning.code, WarningCode::ItemsBreaking | WarningCode::KeyBlocked);
    let queue = warning.target.strip_prefix("queue ").filter(|_| is_broken || warning.cause.is_some())?;
    Some(Filter {
        queue: Some(queue.into()),
        status: Some(if is_broken { Status::Broken } else { Status::Scheduled }),
        exact_cause: warning.cause.clone(),
        ..Filter::default()
    })
}
