//! A list of items, of which the daemon may hold millions.
//!
//! It follows the newest items, or the oldest, until the operator touches it. From then on it is held: no row is added above the
//! cursor, further pages are fetched as the cursor nears them, and the rows in view are kept up to date in place.

use clap::{Args, Command, FromArgMatches};
use raincheck_common::item::Item;
use raincheck_common::select::{Filter, Page, Selection};

use super::Cursor;
use crate::console::message::{PAGE, Query};

/// The rows to recheck are rounded out to this many, so that moving by one row is not a new query.
const RECHECK_STEP: usize = 32;

pub struct Listing {
    pub selection: Selection,
    pub rows: Vec<Item>,
    pub is_held: bool,
    pub oldest_first: bool,
    /// From the daemon, when nothing matches.
    pub hint: Option<String>,
    /// What to try, last first, if `selection` matches nothing.
    fallbacks: Vec<Selection>,
    progress: Progress,
    /// A search, or a filter that has to scan far, is too costly to repeat every second.
    is_cheap: bool,
}

#[derive(PartialEq)]
enum Progress {
    NotStarted,
    MoreAt(String),
    Complete,
}

impl Listing {
    pub fn new(filter: Filter) -> Self {
        Self::trying(filter.into(), Vec::new())
    }

    fn trying(selection: Selection, fallbacks: Vec<Selection>) -> Self {
        Self {
            selection,
            fallbacks,
            rows: Vec::new(),
            is_held: false,
            oldest_first: false,
            hint: None,
            progress: Progress::NotStarted,
            is_cheap: false,
        }
    }

    /// The same items in this order, from the start.
    pub fn ordered(&self, oldest_first: bool) -> Self {
        Self { oldest_first, ..Self::trying(self.selection.clone(), self.fallbacks.clone()) }
    }

    /// Words such as `status:broken` are the filter flags of the commands. The rest is an ID, else an ordering key,
    /// else text to search for.
    pub fn search(mut scope: Filter, typed: &str) -> Result<Self, clap::Error> {
        let grammar = Filter::augment_args(Command::new("filter").no_binary_name(true).args_override_self(true));
        let is_flag = |name: &str| grammar.get_arguments().any(|flag| flag.get_long() == Some(name));
        let (flags, text): (Vec<_>, Vec<_>) =
            typed.trim().split(' ').partition(|word| word.split_once(':').is_some_and(|(name, _)| is_flag(name)));
        let flags = flags.into_iter().map(|word| format!("--{}", word.replacen(':', "=", 1)));
        scope.update_from_arg_matches(&grammar.try_get_matches_from(flags)?)?;
        let text = text.join(" ").trim().to_owned();
        if text.is_empty() {
            return Ok(Self::new(scope));
        }
        let mut fallbacks = vec![Filter { search: Some(text.clone()), ..scope.clone() }.into()];
        fallbacks.extend(scope.key.is_none().then(|| Filter { key: Some(text.clone()), ..scope }.into()));
        Ok(Self::trying(Selection::Ids(vec![text]), fallbacks))
    }

    pub fn can_follow(&self) -> bool {
        self.is_cheap
    }

    pub fn is_following(&self) -> bool {
        self.is_cheap && !self.is_held
    }

    pub fn is_complete(&self) -> bool {
        self.progress == Progress::Complete
    }

    /// Whether it is still looking for rows to fill the view.
    pub fn is_looking(&self, cursor: &Cursor) -> bool {
        !self.is_complete() && cursor.index + PAGE / 2 > self.rows.len()
    }

    pub fn queries(&self, cursor: &Cursor) -> Vec<Query> {
        let page = |cursor| Query::Items { selection: self.selection.clone(), cursor, oldest_first: self.oldest_first };
        if self.is_following() || self.progress == Progress::NotStarted {
            return vec![page(None)];
        }
        let reach = cursor.window.height().clamp(1, PAGE);
        let from = cursor.index.saturating_sub(reach) / RECHECK_STEP * RECHECK_STEP;
        let to = (cursor.index + reach).next_multiple_of(RECHECK_STEP);
        let ids: Vec<_> = self.rows.iter().take(to).skip(from).map(|item| item.id.clone()).collect();
        let more = match &self.progress {
            Progress::MoreAt(next) if self.is_looking(cursor) => Some(page(Some(next.clone()))),
            _ => None,
        };
        more.into_iter().chain((!ids.is_empty()).then_some(Query::Recheck(ids))).collect()
    }

    pub fn take(&mut self, query: &Query, mut page: Page<Item>) {
        match query {
            Query::Recheck(ids) => return self.recheck(ids, page),
            Query::Items { cursor: None, .. } => {
                let is_search = matches!(&self.selection, Selection::Filter(filter) if filter.search.is_some());
                self.is_cheap = !is_search && (page.next.is_none() || page.rows.len() >= PAGE / 2);
                self.rows = page.rows;
            }
            _ => self.rows.append(&mut page.rows),
        }
        self.progress = page.next.map_or(Progress::Complete, Progress::MoreAt);
        self.hint = page.hint;
        if !self.rows.is_empty() {
            self.fallbacks.clear();
        } else if let Some(next) = self.is_complete().then(|| self.fallbacks.pop()).flatten() {
            self.selection = next;
            *self = self.ordered(self.oldest_first);
        }
    }

    fn recheck(&mut self, ids: &[String], mut page: Page<Item>) {
        self.rows.retain_mut(|row| {
            if !ids.contains(&row.id) {
                return true;
            }
            let fresh = page.rows.iter().position(|fresh| fresh.id == row.id).map(|at| page.rows.swap_remove(at));
            fresh.map(|fresh| *row = fresh).is_some() || page.next.is_some()
        });
    }
}
