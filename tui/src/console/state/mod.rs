//! All that the console knows, and how each event changes it. Nothing here does I/O: it returns effects.

mod act;
mod command;
mod cursor;
mod dialog;
mod listing;
mod navigate;
mod open;
mod page;
mod prompt;
mod sheets;

use chrono::TimeDelta;
use raincheck_common::Time;
use raincheck_common::api::{Role, Welcome};
use raincheck_common::overview::Overview;

pub use self::cursor::Cursor;
pub use self::dialog::Dialog;
pub use self::page::{Page, Place};
pub use self::prompt::Prompt;
use super::keys::{self, Action, Context, Key};
use super::message::{Effect, Event, Query, Reply, Task};
use crate::cli::Screen;
use crate::table::gauge;
use crate::words;

/// How long good news stays. Bad news stays until the next key.
const NEWS_STAYS: TimeDelta = TimeDelta::seconds(8);

pub struct State {
    pub welcome: Welcome,
    pub overview: Overview,
    pub page: Page,
    /// Where Esc goes back to, nearest last.
    pub behind: Vec<Page>,
    pub dialog: Option<Dialog>,
    pub prompt: Option<Prompt>,
    pub notice: Option<Notice>,
    pub lost: Option<Lost>,
    pub frozen: bool,
    /// This machine's time. Ages of the daemon's data use the daemon's, `overview.at`.
    pub clock: Time,
    read_only: bool,
    /// The wanted queries that have been answered, each with its failure if it failed.
    answered: Vec<(Query, Option<String>)>,
    effects: Vec<Effect>,
}

pub struct Notice {
    pub text: String,
    pub is_bad: bool,
    at: Time,
}

pub struct Lost {
    pub since: Time,
    pub why: String,
}

impl State {
    pub fn new(welcome: Welcome, overview: Overview, screen: Screen, read_only: bool) -> Self {
        let mut state = Self {
            clock: overview.at,
            welcome,
            overview,
            page: Page::of(screen),
            behind: Vec::new(),
            dialog: None,
            prompt: None,
            notice: None,
            lost: None,
            frozen: false,
            read_only,
            answered: Vec::new(),
            effects: Vec::new(),
        };
        state.page.settle(&state.overview);
        state
    }

    pub fn update(&mut self, event: Event, clock: Time) -> Vec<Effect> {
        self.clock = clock;
        self.notice.take_if(|notice| !notice.is_bad && clock - notice.at > NEWS_STAYS);
        match event {
            Event::Key(key) => self.press(key),
            Event::Paste(text) => self.paste(&text),
            Event::Tick => {}
            Event::Connected(welcome) => (self.welcome, self.lost) = (welcome, None),
            Event::Lost(why) => self.lose(why),
            Event::Overview(_) if self.frozen => {}
            Event::Overview(overview) => self.overview = *overview,
            Event::Answer(query, reply) => self.take_answer(query, reply),
            Event::Prepared(order, jobs) => self.take_count(order, jobs),
            Event::Progress(job) => {
                self.say(format!("{}  {}", gauge(job.done + job.skipped, job.total), words::progress(&job)));
            }
            Event::Editable { id, body } => self.effects.push(Effect::Edit { id, body }),
            Event::Edited { id, body: Ok(Some(body)) } => self.dialog = Some(Dialog::Edited { id, body }),
            Event::Edited { body: Ok(None), .. } => self.say("The body is as it was"),
            Event::Edited { body: Err(why), .. } => self.complain(why),
            Event::Done(outcome) => {
                self.effects.push(Effect::Refresh);
                match outcome {
                    Ok(sentence) => self.say(sentence),
                    Err(why) => self.complain(why),
                }
            }
        }
        self.page.settle(&self.overview);
        let wanted = self.page.queries(&self.overview);
        self.answered.retain(|(query, _)| wanted.contains(query));
        std::mem::take(&mut self.effects)
    }

    /// What should be fetched, and kept fresh, from now on.
    pub fn queries(&self) -> Vec<Query> {
        let mut wanted = self.page.queries(&self.overview);
        let is_needed = |query: &Query| !self.is_answered(query) && !matches!(query, Query::Recheck(_));
        wanted.retain(|query| self.lost.is_none() && (!self.frozen || is_needed(query)));
        wanted
    }

    pub fn unanswered(&self) -> Option<Query> {
        self.queries().into_iter().find(|query| !self.is_answered(query))
    }

    /// Whether an answer is on its way that will change the picture.
    pub fn is_awaiting(&self) -> bool {
        self.unanswered().is_some() || self.context() == Context::Counting
    }

    /// Why something on the page could not be fetched.
    pub fn trouble(&self) -> Option<&str> {
        self.answered.iter().find_map(|(_, failure)| failure.as_deref())
    }

    pub fn is_read_only(&self) -> bool {
        self.read_only || self.welcome.role == Role::Observer
    }

    pub fn context(&self) -> Context {
        self.dialog.as_ref().map_or_else(|| Context::Page(self.page.focus(&self.overview)), Dialog::context)
    }

    fn is_answered(&self, query: &Query) -> bool {
        self.answered.iter().any(|(answered, _)| answered == query)
    }

    fn take_answer(&mut self, query: Query, reply: Result<Reply, String>) {
        // It may have been on its way when the page changed.
        if self.queries().contains(&query) {
            let failure = reply.map(|reply| self.page.take(&query, reply)).err();
            self.answered.retain(|(answered, _)| *answered != query);
            self.answered.push((query, failure));
        }
    }

    fn lose(&mut self, why: String) {
        // A job's number means something else, or nothing, to a daemon that has restarted.
        self.dialog.take_if(|dialog| dialog.names_a_job());
        self.lost = Some(Lost { since: self.lost.as_ref().map_or(self.clock, |lost| lost.since), why });
    }

    fn press(&mut self, key: Key) {
        self.notice = None;
        if self.prompt.is_some() {
            return self.type_key(key);
        }
        match keys::action(key, self.context()) {
            None => {}
            Some(Action::Choose(choice)) => self.choose(choice),
            Some(Action::Move(motion)) if self.dialog.is_some() => self.scroll_sheet(motion),
            Some(action) => self.on_page(action, key),
        }
    }

    fn run(&mut self, task: Task) {
        self.effects.push(Effect::Run(task));
    }

    fn say(&mut self, text: impl Into<String>) {
        self.notice = Some(Notice { text: text.into(), is_bad: false, at: self.clock });
    }

    fn complain(&mut self, text: impl AsRef<str>) {
        let text = text.as_ref().trim_end();
        if text.contains('\n') && self.dialog.is_none() {
            self.dialog = Some(sheets::text("Not done", text));
        } else {
            self.notice = Some(Notice { text: words::capitalised(text), is_bad: true, at: self.clock });
        }
    }

    /// Says why not, if not.
    fn is_connected(&mut self) -> bool {
        if self.lost.is_some() {
            self.complain("That has to wait until the daemon is back");
        }
        self.lost.is_none()
    }

    /// Says why not, if not.
    fn may_change(&mut self) -> bool {
        if self.is_read_only() {
            self.complain(if self.read_only { "This console is read-only" } else { "An observer can change nothing" });
        }
        !self.is_read_only() && self.is_connected()
    }
}
