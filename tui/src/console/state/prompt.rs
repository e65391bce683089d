//! A line being typed, and what it is for.

use crossterm::event::KeyCode;
use raincheck_common::change::{Change, ItemAction};
use raincheck_common::select::Selection;

use super::listing::Listing;
use super::{Dialog, State, command};
use crate::console::keys::Key;
use crate::console::message::{Order, Task};
use crate::console::pane::Pane;

pub struct Prompt {
    pub text: String,
    purpose: Purpose,
}

#[derive(PartialEq)]
pub enum Purpose {
    Filter,
    Command,
    /// Of the requeue that is being asked about.
    Pace,
    Limit(String),
    Export(Vec<Selection>),
}

impl Prompt {
    pub fn label(&self) -> String {
        match &self.purpose {
            Purpose::Filter => "/".into(),
            Purpose::Command => ":".into(),
            Purpose::Pace => "Pace: ".into(),
            Purpose::Limit(queue) => format!("Limit {queue} to: "),
            Purpose::Export(_) => "Export to: ".into(),
        }
    }

    /// What can be typed.
    pub fn advice(&self, state: &State) -> String {
        match &self.purpose {
            Purpose::Filter if state.lists_items() => {
                "An ID, a key or text; also status:broken queue:NAME since:2h".into()
            }
            Purpose::Filter => "Keeps the rows that show every word".into(),
            Purpose::Command => command::completions(&self.text, &state.overview).join("  "),
            Purpose::Pace => "Such as 50/s or 100/m; nothing for all at once".into(),
            Purpose::Limit(_) => "A rate such as 50/s, a number to run at once, both, or reset".into(),
            Purpose::Export(_) => "A new file on the machine where this console runs. Nothing in it is masked".into(),
        }
    }
}

impl State {
    pub(super) fn ask_for(&mut self, purpose: Purpose, text: String) {
        self.prompt = Some(Prompt { text, purpose });
    }

    pub(super) fn paste(&mut self, pasted: &str) {
        self.edit_line(|text| text.push_str(&pasted.trim().replace(['\r', '\n'], " ")));
    }

    pub(super) fn type_key(&mut self, key: Key) {
        match key {
            Key::Char(c) => self.edit_line(|text| text.push(c)),
            Key::Named(KeyCode::Backspace) | Key::Ctrl('h') => self.edit_line(|text| _ = text.pop()),
            Key::Ctrl('u') => self.edit_line(String::clear),
            Key::Ctrl('w') => self.edit_line(|text| text.truncate(text.trim_end().rfind(' ').map_or(0, |at| at + 1))),
            Key::Named(KeyCode::Tab) => {
                if let Some(Prompt { text, purpose: Purpose::Command }) = &mut self.prompt {
                    command::complete(text, &self.overview);
                }
            }
            Key::Named(KeyCode::Esc) | Key::Ctrl('c') => {
                self.edit_line(String::clear);
                self.prompt = None;
            }
            Key::Named(KeyCode::Enter) => {
                let Some(prompt) = self.prompt.take() else { return };
                if let Err(why) = self.submit(&prompt) {
                    self.complain(why);
                    self.prompt = self.dialog.as_ref().is_none_or(Dialog::names_a_job).then_some(prompt);
                }
            }
            _ => {}
        }
    }

    fn lists_items(&self) -> bool {
        self.page.panes() == [Pane::Items]
    }

    /// A filter of what is already here applies as it is typed. One of items goes to the daemon, and waits for Enter.
    fn edit_line(&mut self, edit: impl FnOnce(&mut String)) {
        let is_local = !self.lists_items();
        let Some(prompt) = &mut self.prompt else { return };
        edit(&mut prompt.text);
        if is_local && prompt.purpose == Purpose::Filter {
            self.page.filter.clone_from(&prompt.text);
            self.page.drop_marks();
        }
    }

    pub(super) fn set_filter(&mut self, text: &str) -> Result<(), String> {
        if self.lists_items() {
            let found = Listing::search(self.page.scope(), text).map_err(|error| command::first_line(&error))?;
            self.list(found.ordered(self.page.listing.oldest_first));
        }
        self.page.filter = text.trim().to_owned();
        self.page.drop_marks();
        Ok(())
    }

    fn submit(&mut self, Prompt { text, purpose }: &Prompt) -> Result<(), String> {
        let text = text.trim();
        match purpose {
            Purpose::Filter => self.set_filter(text)?,
            Purpose::Pace => {
                if let Some(Dialog::Items { order: Order { action: ItemAction::Requeue { rate, .. }, .. }, .. }) =
                    &mut self.dialog
                {
                    *rate = (!text.is_empty()).then(|| text.parse()).transpose()?;
                }
            }
            _ if text.is_empty() => {}
            Purpose::Command => self.command(text)?,
            Purpose::Limit(queue) => self.dialog = Some(Dialog::Change(limit(queue, text)?)),
            Purpose::Export(selections) => self.export_to(selections.clone(), text.into()),
        }
        Ok(())
    }

    pub(super) fn export_to(&mut self, selections: Vec<Selection>, path: std::path::PathBuf) {
        if self.is_connected() {
            self.say("Exporting…");
            self.run(Task::Export { selections, path });
        }
    }
}

fn limit(queue: &str, text: &str) -> Result<Change, String> {
    let (mut rate, mut concurrency, mut reset) = (None, None, false);
    for word in text.split([' ', ',']).filter(|word| !word.is_empty()) {
        match word.parse() {
            Ok(number) => concurrency = Some(number),
            Err(_) if word.eq_ignore_ascii_case("reset") => reset = true,
            Err(_) => rate = Some(word.parse()?),
        }
    }
    Ok(Change::LimitQueue { name: queue.into(), rate, concurrency, reset })
}
