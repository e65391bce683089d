//! Questions, and what their answers do. A question holds its own targets, so nothing behind it can change them.

use raincheck_common::change::{Change, ItemAction, Job};
use raincheck_common::data::Data;

use super::State;
use super::cursor::Window;
use super::prompt::Purpose;
use crate::console::keys::{Choice, Context, Motion};
use crate::console::message::{Order, Task};
use crate::document::Paragraph;

#[derive(Debug)]
pub enum Dialog {
    /// There is no count until the daemon has fixed the items.
    Items {
        order: Order,
        count: Option<Count>,
    },
    Change(Change),
    StopJob(u64),
    Edited {
        id: String,
        body: Data,
    },
    /// Something to read.
    Sheet {
        title: String,
        paragraphs: Vec<Paragraph>,
        window: Window,
    },
}

#[derive(Debug)]
pub struct Count {
    pub total: u64,
    jobs: Vec<u64>,
}

impl Dialog {
    pub fn context(&self) -> Context {
        match self {
            Self::Items { count: None, .. } => Context::Counting,
            Self::Items { order: Order { action: ItemAction::Requeue { .. }, .. }, .. } => Context::Requeue,
            Self::Items { .. } | Self::Change(_) | Self::StopJob(_) => Context::Question,
            Self::Edited { .. } => Context::Edited,
            Self::Sheet { .. } => Context::Sheet,
        }
    }

    pub fn names_a_job(&self) -> bool {
        matches!(self, Self::Items { .. } | Self::StopJob(_))
    }
}

impl State {
    pub(super) fn take_count(&mut self, counted: Order, jobs: Result<Vec<Job>, String>) {
        let is_awaited =
            |dialog: &mut Dialog| matches!(dialog, Dialog::Items { order, count: None } if *order == counted);
        let was_awaited = self.dialog.take_if(is_awaited).is_some();
        let jobs = match jobs {
            Ok(jobs) => jobs,
            Err(why) => return self.complain(why),
        };
        let count =
            Count { total: jobs.iter().map(|job| job.total).sum(), jobs: jobs.iter().map(|job| job.id).collect() };
        if was_awaited && count.total > 0 {
            self.dialog = Some(Dialog::Items { order: counted, count: Some(count) });
            return;
        }
        self.run(Task::Discard(count.jobs));
        if was_awaited {
            let nothing = format!("There is nothing here to {}", counted.action.verb());
            match jobs.into_iter().find_map(|job| job.hint) {
                Some(hint) => self.complain(format!("{nothing}: {hint}")),
                None => self.say(nothing),
            }
        }
    }

    pub(super) fn choose(&mut self, choice: Choice) {
        if choice == Choice::Pace {
            return self.ask_for(Purpose::Pace, String::new());
        }
        if choice != Choice::No && !self.may_change() {
            return;
        }
        let Some(dialog) = self.dialog.take() else { return };
        match (dialog, choice) {
            (Dialog::Items { order, count: Some(count) }, Choice::Yes) => {
                self.page.drop_marks();
                self.run(Task::Start { jobs: count.jobs, action: order.action });
            }
            (Dialog::Items { order, count: Some(count) }, _) => {
                self.run(Task::Discard(count.jobs));
                if let (Choice::Force, ItemAction::Requeue { rate, force }) = (choice, order.action) {
                    self.order(ItemAction::Requeue { rate, force: !force }, order.selections);
                }
            }
            (Dialog::Change(change), Choice::Yes) => {
                self.say("Waiting for the daemon…");
                self.run(Task::Change(change));
            }
            (Dialog::StopJob(id), Choice::Yes) => self.run(Task::StopJob(id)),
            (Dialog::Edited { id, body }, Choice::Yes | Choice::SaveOnly) => {
                self.run(Task::ReplaceBody { id, body, requeue: choice == Choice::Yes });
            }
            _ => {}
        }
    }

    pub(super) fn scroll_sheet(&self, motion: Motion) {
        if let Some(Dialog::Sheet { window, .. }) = &self.dialog {
            window.scroll(motion);
        }
    }
}
