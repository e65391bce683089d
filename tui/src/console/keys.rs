//! The one key table. Dispatch, the hint bar, the choices in a dialog and the help all come from it.

use crossterm::event::KeyCode;

use self::Action::*;
use self::Key::{Char, Ctrl, Named};
use super::pane::Pane::{
    self, Agents, Audit, Causes, Detail, Items, Jobs, Listeners, Nodes, Pools, Queues, Requestors, Warnings,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Char(char),
    Ctrl(char),
    Named(KeyCode),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Move(Motion),
    Open,
    Back,
    /// The key's digit says which.
    Screen,
    NextScreen,
    PreviousScreen,
    NextPane,
    PreviousPane,
    Filter,
    Command,
    SortLeft,
    SortRight,
    SortReverse,
    Mark,
    MarkAll,
    Inspect,
    CopyRow,
    CopyItem,
    Export,
    Freeze,
    Help,
    Redraw,
    Suspend,
    Quit,
    Change(Verb),
    Choose(Choice),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    Up,
    Down,
    PageUp,
    PageDown,
    Top,
    Bottom,
}

/// All that a read-only or disconnected console refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Requeue,
    Cancel,
    Delete,
    Edit,
    Pause,
    Limit,
    Toggle,
    Run,
    Clear,
    Stop,
    Reload,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Yes,
    No,
    Pace,
    Force,
    SaveOnly,
}

/// What has the keyboard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    Page(Pane),
    Sheet,
    Counting,
    Question,
    Requeue,
    Edited,
}

#[derive(Clone, Copy)]
enum Scope {
    /// Pages and sheets.
    Scrolling,
    Pages,
    Tables,
    Panes(&'static [Pane]),
    Dialogs(&'static [Context]),
}

pub struct Binding {
    keys: &'static [Key],
    pub label: &'static str,
    pub action: Action,
    scope: Scope,
    /// For the hint bar; without one the key is only in the help.
    pub hint: &'static str,
    pub help: &'static str,
}

const fn bind(
    keys: &'static [Key],
    label: &'static str,
    action: Action,
    scope: Scope,
    hint: &'static str,
    help: &'static str,
) -> Binding {
    Binding { keys, label, action, scope, hint, help }
}

const ITEMS: Scope = Scope::Panes(&[Causes, Items, Detail]);
const LISTS: Scope = Scope::Panes(&[Causes, Items]);
const QUESTIONS: &[Context] = &[Context::Question, Context::Requeue];
const DIGITS: &[Key] = &[Char('1'), Char('2'), Char('3'), Char('4'), Char('5'), Char('6'), Char('7'), Char('8')];
const ENTER: Key = Named(KeyCode::Enter);
const ESC: Key = Named(KeyCode::Esc);

/// In the order of the hint bar, which drops from the end but keeps `?` and `q`.
#[rustfmt::skip]
const BINDINGS: &[Binding] = {
    use Scope::{Dialogs, Pages, Panes, Scrolling, Tables};
    &[
    bind(&[ENTER], "Enter", Open, Tables, "open", "Open the row, or go to a warning's cause"),
    bind(&[ESC], "Esc", Back, Pages, "back", "Drop the marks, then the filter, then go back"),
    bind(&[Char('R')], "R", Change(Verb::Requeue), Panes(&[Warnings, Queues, Causes, Items, Detail]), "requeue", "Requeue the item, the marked, or all of a cause"),
    bind(&[Char('e')], "e", Change(Verb::Edit), Panes(&[Items, Detail]), "edit", "Edit the item's body in $EDITOR"),
    bind(&[Char('X')], "X", Change(Verb::Cancel), ITEMS, "cancel", "Cancel items"),
    bind(&[Char('D')], "D", Change(Verb::Delete), ITEMS, "delete", "Delete items"),
    bind(&[Char('p')], "p", Change(Verb::Pause), Panes(&[Queues]), "pause/resume", "Pause or resume the queue"),
    bind(&[Char('l')], "l", Change(Verb::Limit), Panes(&[Queues]), "limit", "Limit the queue's rate or concurrency"),
    bind(&[Char('s')], "s", Change(Verb::Toggle), Panes(&[Agents, Listeners]), "stop/start", "Stop or start the agent or listener"),
    bind(&[Char('r')], "r", Change(Verb::Run), Panes(&[Agents]), "run now", "Run the agent now"),
    bind(&[Char('X')], "X", Change(Verb::Clear), Panes(&[Pools]), "clear", "Clear the package's pools on that node"),
    bind(&[Char('X')], "X", Change(Verb::Stop), Panes(&[Requestors, Jobs]), "stop", "Stop the requestor, or the running action"),
    bind(&[Char('L')], "L", Change(Verb::Reload), Panes(&[Audit, Nodes]), "reload", "Reload this node's configuration"),
    bind(&[Char('/')], "/", Filter, Tables, "filter", "Filter; on items, find an ID, a key or text"),
    bind(&[Char(':')], ":", Command, Pages, "command", "Type a command, as in the shell; Tab completes"),
    bind(&[Char(' ')], "Space", Mark, LISTS, "mark", "Mark the row"),
    bind(&[Char('A')], "A", MarkAll, LISTS, "mark all", "Mark all that match, even those not yet listed"),
    bind(&[Char('E')], "E", Export, ITEMS, "export", "Export items to a file"),
    bind(&[Char('c')], "c", CopyRow, Pages, "copy", "Copy the ID, or else the row"),
    bind(&[Char('C')], "C", CopyItem, Panes(&[Detail]), "copy all", "Copy the whole item, as shown"),
    bind(&[Char('i')], "i", Inspect, Tables, "inspect", "Show every column of the row, uncut"),
    bind(&[Char('z')], "z", Freeze, Pages, "freeze", "Freeze or thaw the picture"),
    bind(&[Named(KeyCode::Up), Char('k')], "Up k", Move(Motion::Up), Scrolling, "", "Move up"),
    bind(&[Named(KeyCode::Down), Char('j')], "Down j", Move(Motion::Down), Scrolling, "", "Move down"),
    bind(&[Named(KeyCode::PageUp), Ctrl('b')], "PgUp ^B", Move(Motion::PageUp), Scrolling, "", "Move up a page"),
    bind(&[Named(KeyCode::PageDown), Ctrl('f')], "PgDn ^F", Move(Motion::PageDown), Scrolling, "", "Move down a page"),
    bind(&[Named(KeyCode::Home), Char('g')], "Home g", Move(Motion::Top), Scrolling, "", "Go to the top, and follow new items"),
    bind(&[Named(KeyCode::End), Char('G')], "End G", Move(Motion::Bottom), Scrolling, "", "Go to the bottom"),
    bind(DIGITS, "1-8", Screen, Pages, "", "Go to a screen"),
    bind(&[Named(KeyCode::Left)], "Left", PreviousScreen, Pages, "", "Go to the screen before"),
    bind(&[Named(KeyCode::Right)], "Right", NextScreen, Pages, "", "Go to the next screen"),
    bind(&[Named(KeyCode::Tab)], "Tab", NextPane, Pages, "", "Go to the next table"),
    bind(&[Named(KeyCode::BackTab)], "Shift-Tab", PreviousPane, Pages, "", "Go to the table before"),
    bind(&[Char('>')], ">", SortRight, Tables, "", "Sort by the next column"),
    bind(&[Char('<')], "<", SortLeft, Tables, "", "Sort by the column before"),
    bind(&[Char('-')], "-", SortReverse, Tables, "", "Reverse the sort; on items, list the oldest or newest first"),
    bind(&[Ctrl('l')], "^L", Redraw, Pages, "", "Draw the screen afresh"),
    bind(&[Ctrl('z')], "^Z", Suspend, Pages, "", "Suspend"),
    bind(&[Char('?')], "?", Help, Pages, "help", "Show these keys"),
    bind(&[Char('q'), Ctrl('c')], "q", Quit, Pages, "quit", "Quit; actions that have started go on"),

    bind(&[Char('y'), Char('Y')], "y", Choose(Choice::Yes), Dialogs(QUESTIONS), "yes", ""),
    bind(&[Char('n'), Char('N'), Char('q'), ENTER, ESC, Ctrl('c')], "n", Choose(Choice::No), Dialogs(QUESTIONS), "no (default)", ""),
    bind(&[Char('p')], "p", Choose(Choice::Pace), Dialogs(&[Context::Requeue]), "set a pace", ""),
    bind(&[Char('f')], "f", Choose(Choice::Force), Dialogs(&[Context::Requeue]), "force", ""),
    bind(&[Char('y'), Char('Y')], "y", Choose(Choice::Yes), Dialogs(&[Context::Edited]), "save and requeue", ""),
    bind(&[Char('s')], "s", Choose(Choice::SaveOnly), Dialogs(&[Context::Edited]), "only save", ""),
    bind(&[Char('n'), Char('N'), ESC, Ctrl('c')], "n", Choose(Choice::No), Dialogs(&[Context::Edited]), "discard", ""),
    bind(&[ESC, ENTER, Char('q'), Char('n'), Char('?'), Char('i'), Ctrl('c')], "Esc", Choose(Choice::No), Dialogs(&[Context::Sheet, Context::Counting]), "close", ""),
    ]
};

impl Binding {
    pub fn applies(&self, context: Context) -> bool {
        match (self.scope, context) {
            (Scope::Scrolling, Context::Page(_) | Context::Sheet) | (Scope::Pages, Context::Page(_)) => true,
            (Scope::Tables, Context::Page(pane)) => pane != Detail,
            (Scope::Panes(panes), Context::Page(pane)) => panes.contains(&pane),
            (Scope::Dialogs(contexts), _) => contexts.contains(&context),
            _ => false,
        }
    }

    /// Whether it belongs to certain panes only.
    pub fn is_local(&self) -> bool {
        matches!(self.scope, Scope::Panes(_))
    }
}

pub fn bindings(context: Context) -> impl Iterator<Item = &'static Binding> {
    BINDINGS.iter().filter(move |binding| binding.applies(context))
}

pub fn action(key: Key, context: Context) -> Option<Action> {
    bindings(context).find(|binding| binding.keys.contains(&key)).map(|binding| binding.action)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_hides_another() {
        let dialogs = [Context::Sheet, Context::Counting, Context::Question, Context::Requeue, Context::Edited];
        for context in Pane::ALL.map(Context::Page).into_iter().chain(dialogs) {
            for binding in bindings(context) {
                assert!(
                    binding.keys.iter().all(|&key| action(key, context) == Some(binding.action)),
                    "{}",
                    binding.label
                );
            }
        }
    }

    #[test]
    fn the_manual_has_every_key() {
        let manual = include_str!("../../../docs/console.md");
        for binding in BINDINGS.iter().filter(|binding| !binding.help.is_empty()) {
            let keys: Vec<_> = binding.label.split(' ').map(|key| format!("`{key}`")).collect();
            let row = format!("| {} | {} |", keys.join(" "), binding.help);
            assert!(manual.contains(&row), "{row}");
        }
    }
}
