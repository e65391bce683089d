//! The keys that only look: moving, sorting, marking and copying.

use clap::ValueEnum;
use raincheck_common::text::visible;

use super::listing::Listing;
use super::prompt::Purpose;
use super::{Page, Place, State, sheets};
use crate::cli::Screen;
use crate::console::keys::{Action, Key, Motion};
use crate::console::message::Effect;
use crate::console::pane::Pane;
use crate::table::{Shape, Sort};
use crate::{document, words};

impl State {
    /// The screen that the way here began on.
    pub fn screen(&self) -> Screen {
        let screen = |page: &Page| if let Place::Screen(screen) = page.place { Some(screen) } else { None };
        self.behind.iter().chain([&self.page]).rev().find_map(screen).unwrap_or_default()
    }

    pub(super) fn on_page(&mut self, action: Action, key: Key) {
        let pane = self.page.focus(&self.overview);
        self.page.focused = Some(pane);
        if !matches!(action, Action::Freeze | Action::Help | Action::Redraw | Action::Suspend) {
            let follows = action == Action::Move(Motion::Top) && self.page.marks.is_empty() && !self.page.all_marked;
            self.page.listing.is_held = !follows && !self.page.listing.rows.is_empty();
        }
        let screens = Screen::value_variants();
        match action {
            Action::Move(motion) => self.move_cursor(pane, motion),
            Action::Open => self.open(pane),
            Action::Back => self.back(),
            Action::Screen => {
                let chosen = screens.iter().zip('1'..).find(|&(_, digit)| key == Key::Char(digit));
                self.switch(Page::of(chosen.map_or(self.screen(), |(&screen, _)| screen)));
            }
            Action::NextScreen => self.switch(Page::of(screens[(self.screen() as usize + 1) % screens.len()])),
            Action::PreviousScreen => {
                self.switch(Page::of(screens[(self.screen() as usize + screens.len() - 1) % screens.len()]));
            }
            Action::NextPane => self.page.focused = self.panes_after(pane).first().copied(),
            Action::PreviousPane => self.page.focused = self.panes_after(pane).last().copied(),
            Action::Filter => self.ask_for(Purpose::Filter, self.page.filter.clone()),
            Action::Command => self.ask_for(Purpose::Command, String::new()),
            Action::SortLeft | Action::SortRight | Action::SortReverse => self.sort(pane, action),
            Action::Mark => self.mark(pane),
            Action::MarkAll => self.mark_all(pane),
            Action::Inspect => self.dialog = sheets::row(self, pane),
            Action::CopyRow => self.copy_row(pane),
            Action::CopyItem => self.copy("the item", self.page.document.as_deref().map(document::as_text)),
            Action::Export => self.export(pane),
            Action::Freeze => self.frozen = !self.frozen,
            Action::Help => self.dialog = Some(sheets::help(pane, self.is_read_only())),
            Action::Redraw => self.effects.push(Effect::Redraw),
            Action::Suspend => self.effects.push(Effect::Suspend),
            Action::Quit => self.effects.push(Effect::Quit),
            Action::Change(verb) => self.act(verb, pane),
            Action::Choose(_) => {}
        }
    }

    pub(super) fn switch(&mut self, page: Page) {
        self.enter(page);
        self.behind.clear();
    }

    pub(super) fn enter(&mut self, page: Page) {
        self.behind.push(std::mem::replace(&mut self.page, page));
        self.ask_afresh();
    }

    pub(super) fn list(&mut self, listing: Listing) {
        self.page.listing = listing;
        self.page.cursor_mut(Pane::Items).go_to(0);
        self.ask_afresh();
    }

    /// A new page has nothing yet, even of a query that the old one shared.
    fn ask_afresh(&mut self) {
        self.answered.clear();
        self.effects.push(Effect::Refresh);
    }

    pub fn can_go_back(&self) -> bool {
        !self.behind.is_empty() || !self.page.filter.is_empty() || !self.page.marks.is_empty() || self.page.all_marked
    }

    fn back(&mut self) {
        if self.page.drop_marks() {
            return;
        }
        if !self.page.filter.is_empty() {
            return self.set_filter("").unwrap_or_default();
        }
        self.page = self.behind.pop().unwrap_or_else(|| Page::of(Screen::Overview));
        self.ask_afresh();
    }

    /// The other panes that have rows, going down from `pane` and round.
    fn panes_after(&self, pane: Pane) -> Vec<Pane> {
        let round = self.page.panes().iter().copied().cycle().skip_while(|&other| other != pane).skip(1);
        round
            .take_while(|&other| other != pane)
            .filter(|&other| self.page.table(other, &self.overview).count() > 0)
            .collect()
    }

    /// Up and down run on into the table above or below.
    fn move_cursor(&mut self, pane: Pane, motion: Motion) {
        let cursor = self.page.cursor(pane);
        if pane == Pane::Detail {
            return cursor.window.scroll(motion);
        }
        let place = |pane| self.page.panes().iter().position(|&other| other == pane);
        let others = self.panes_after(pane);
        let is_last = cursor.index + 1 >= self.page.table(pane, &self.overview).count();
        let next = match motion {
            Motion::Down if is_last => others.first().filter(|&&next| place(next) > place(pane)).zip(Some(0)),
            Motion::Up if cursor.index == 0 => {
                others.last().filter(|&&next| place(next) < place(pane)).zip(Some(usize::MAX))
            }
            _ => None,
        };
        let (&pane, index) = next.unwrap_or((&pane, cursor.window.moved(cursor.index, motion)));
        self.page.focused = Some(pane);
        self.page.cursor_mut(pane).go_to(index);
    }

    /// Steps through the columns, with the table's own order before the first and after the last.
    fn sort(&mut self, pane: Pane, action: Action) {
        if pane == Pane::Items {
            // The daemon pages through them, which it can do only in the order in which they were accepted.
            return self.list(self.page.listing.ordered(!self.page.listing.oldest_first));
        }
        let headings = self.page.table(pane, &self.overview).headings();
        let cursor = self.page.cursor_mut(pane);
        let by = |column: usize| {
            Some(Sort { column, descending: !matches!(headings.get(column)?.shape, Shape::Word | Shape::Prose) })
        };
        cursor.sort = match (action, cursor.sort) {
            (Action::SortReverse, Some(sort)) => Some(Sort { descending: !sort.descending, ..sort }),
            (Action::SortLeft, sort) => sort.map_or(headings.len(), |sort| sort.column).checked_sub(1).and_then(by),
            (_, sort) => by(sort.map_or(0, |sort| sort.column + 1)),
        };
    }

    fn mark(&mut self, pane: Pane) {
        let Some(id) = self.page.selected_id(pane, &self.overview).map(str::to_owned) else { return };
        if self.page.all_marked {
            return self.say("All that match are marked; Esc drops the marks");
        }
        if !self.page.marks.remove(&id) {
            self.page.marks.insert(id);
        }
        self.move_cursor(pane, Motion::Down);
    }

    fn mark_all(&mut self, pane: Pane) {
        if pane == Pane::Items {
            self.page.marks.clear();
            self.page.all_marked = !self.page.all_marked && !self.page.listing.rows.is_empty();
            return;
        }
        let table = self.page.table(pane, &self.overview);
        let all = (0..table.count()).map(|row| table.id(row)).collect();
        drop(table);
        self.page.marks = if self.page.marks == all { Default::default() } else { all };
    }

    fn copy_row(&mut self, pane: Pane) {
        let (page, overview) = (&self.page, &self.overview);
        let (what, text) = match (&page.place, pane) {
            (Place::Item(id), _) => ("the ID".into(), Some(id.clone())),
            (_, Pane::Items) if !page.marks.is_empty() => {
                (words::several(page.marks.len() as u64, "ID"), Some(Vec::from_iter(page.marks.clone()).join(" ")))
            }
            (_, Pane::Items) => ("the ID".into(), page.selected_id(pane, overview).map(str::to_owned)),
            _ => {
                let fields = sheets::fields(self, pane).into_iter().map(|(_, cell)| cell.text);
                ("the row".into(), fields.reduce(|line, field| format!("{line}  {field}")))
            }
        };
        self.copy(&what, text.map(|text| visible(&text).into_owned()));
    }

    fn copy(&mut self, what: &str, text: Option<String>) {
        if let Some(text) = text {
            self.effects.push(Effect::Copy(text));
            self.say(format!("Sent {what} to the terminal's clipboard"));
        }
    }
}
