//! The state and the view together, with the daemon's answers made by hand.

mod acting;
mod browsing;
mod incident;
mod screens;

use crossterm::event::KeyCode;
use raincheck_common::api::{Role, Welcome};
use raincheck_common::change::{Job, JobState};
use raincheck_common::item::Item;
use raincheck_common::overview::Overview;
use raincheck_common::select::{Filter, Page, Selection};

use self::incident::now;
use super::keys::Key;
use super::message::{Effect, Event, PAGE, Query, Reply, Task};
use super::state::State;
use super::view::{self, Look};
use crate::cli::Screen;
use crate::document;

const LOOK: Look = Look { ascii: false, colour: true, interactive: true };

struct Scene {
    state: State,
    size: (u16, u16),
    /// What the daemon holds, newest first.
    items: Vec<Item>,
    /// Every effect so far, but for refreshes.
    effects: Vec<Effect>,
}

impl Scene {
    fn new() -> Self {
        Self::of(incident::overview(), Role::Administrator, false)
    }

    fn of(overview: Overview, role: Role, read_only: bool) -> Self {
        let welcome = Welcome { protocol: 1, version: "1.0.0".into(), node: "node-a".into(), user: "ana".into(), role };
        let state = State::new(welcome, overview, Screen::Overview, read_only);
        Self { state, size: (80, 24), items: (0..500).rev().map(incident::item).collect(), effects: Vec::new() }
    }

    /// Delivers the event, draws, and answers whatever is then asked for the first time.
    fn send(&mut self, event: Event) -> &mut Self {
        let effects = self.state.update(event, now());
        self.effects.extend(effects.into_iter().filter(|effect| *effect != Effect::Refresh));
        self.text();
        match self.state.unanswered() {
            Some(query) => self.send(Event::Answer(query.clone(), Ok(self.reply(&query)))),
            None => self,
        }
    }

    /// A second goes by, and every query is answered again.
    fn poll(&mut self) -> &mut Self {
        for query in self.state.queries() {
            self.send(Event::Answer(query.clone(), Ok(self.reply(&query))));
        }
        self
    }

    /// A line end is Enter, a tab is Tab, and `⎋` is Esc.
    fn press(&mut self, keys: &str) -> &mut Self {
        for c in keys.chars() {
            self.send(Event::Key(match c {
                '\n' => Key::Named(KeyCode::Enter),
                '\t' => Key::Named(KeyCode::Tab),
                '⎋' => Key::Named(KeyCode::Esc),
                _ => Key::Char(c),
            }));
        }
        self
    }

    /// Answers the latest request to count items. The jobs are numbered from 7.
    fn count(&mut self, total: u64) -> &mut Self {
        let Some(Effect::Run(Task::Prepare(order))) = self.effects.pop() else { panic!("nothing is being counted") };
        let (action, state) = (order.action, JobState::Prepared);
        let job =
            |id| Job { id, action, who: "ana".into(), state, total, done: 0, skipped: 0, error: None, hint: None };
        let jobs = (7..).take(order.selections.len()).map(job).collect();
        self.send(Event::Prepared(order, Ok(jobs)))
    }

    fn tasks(&mut self) -> Vec<Task> {
        let task = |effect| if let Effect::Run(task) = effect { Some(task) } else { None };
        self.effects.drain(..).filter_map(task).collect()
    }

    fn text(&self) -> String {
        view::as_text(&self.state, LOOK, self.size)
    }

    #[track_caller]
    fn shows(&mut self, wanted: &str) -> &mut Self {
        assert!(self.text().contains(wanted), "no {wanted:?} in:\n{}", self.text());
        self
    }

    #[track_caller]
    fn hides(&mut self, unwanted: &str) -> &mut Self {
        assert!(!self.text().contains(unwanted), "{unwanted:?} in:\n{}", self.text());
        self
    }

    #[track_caller]
    fn selects(&mut self, wanted: &str) -> &mut Self {
        let text = self.text();
        assert!(text.lines().any(|line| line.starts_with(" >") && line.contains(wanted)), "not on {wanted:?}:\n{text}");
        self
    }

    fn reply(&self, query: &Query) -> Reply {
        let sections = |item: Option<&Item>| {
            Reply::Document(
                item.map(|item| document::item::sections(&incident::detail(item), now())).unwrap_or_default(),
            )
        };
        match query {
            Query::Endpoints => Reply::Endpoints(incident::endpoints()),
            Query::Requestors => Reply::Requestors(incident::requestors()),
            Query::Causes => Reply::Causes(incident::causes()),
            Query::Audit => Reply::Audit(incident::audit()),
            Query::Items { selection, cursor, oldest_first } => {
                Reply::Items(self.page(selection, cursor.as_deref(), *oldest_first))
            }
            Query::Recheck(ids) => Reply::Items(self.page(&Selection::Ids(ids.clone()), None, false)),
            Query::Item(id) => sections(self.items.iter().find(|item| item.id == *id)),
            Query::Example(filter) => sections(self.items.iter().find(|item| matches(filter, item))),
        }
    }

    fn page(&self, selection: &Selection, after: Option<&str>, oldest_first: bool) -> Page<Item> {
        let is_chosen = |item: &&Item| match selection {
            Selection::Ids(ids) => ids.contains(&item.id),
            Selection::Filter(filter) => matches(filter, item),
        };
        let mut rows: Vec<_> = self.items.iter().filter(is_chosen).cloned().collect();
        if oldest_first {
            rows.reverse();
        }
        rows.drain(..rows.iter().position(|item| Some(item.id.as_str()) == after).map_or(0, |last| last + 1));
        rows.truncate(PAGE);
        Page { next: rows.get(PAGE - 1).map(|last| last.id.clone()), rows, hint: None }
    }
}

fn matches(filter: &Filter, item: &Item) -> bool {
    filter.status.is_none_or(|status| status == item.status)
        && filter.queue.as_ref().is_none_or(|queue| *queue == item.queue)
        && (filter.exact_cause.is_none() || filter.exact_cause == item.cause)
        && (filter.key.is_none() || filter.key == item.key)
        && filter.search.as_ref().is_none_or(|text| item.error.as_ref().is_some_and(|error| error.contains(text)))
}
