//! How each dialog is worded. A question names what it will touch, and says what will come of it.

use raincheck_common::change::{Change, ItemAction};
use raincheck_common::select::Selection;
use ratatui::style::Style;

use crate::console::message::Order;
use crate::console::state::{Dialog, State};
use crate::document::Paragraph;
use crate::document::body::Syntax;
use crate::style::{self, ACCENT, BAD, CAUTION, FAINT, PLAIN};
use crate::words;

/// How many IDs or causes a question lists.
const MOST_NAMED: usize = 8;

pub struct Wording {
    pub title: String,
    pub paragraphs: Vec<Paragraph>,
    pub tone: Style,
}

pub fn wording(dialog: &Dialog, state: &State) -> Wording {
    let plain = |text: &str| vec![Paragraph::new(text, PLAIN)];
    let (title, paragraphs, tone) = match dialog {
        Dialog::Sheet { title, paragraphs, .. } => (title.clone(), paragraphs.clone(), ACCENT),
        Dialog::Items { order, count } => {
            let title = count.as_ref().map_or("Counting…".into(), |count| words::question(order.action, count.total));
            (title, of_order(order, state), if order.action == ItemAction::Delete { BAD } else { ACCENT })
        }
        Dialog::Change(change) => {
            let (question, effect) = of_change(change, &state.overview.node);
            (format!("{question}?"), plain(effect), CAUTION)
        }
        Dialog::StopJob(id) => (format!("Stop action {id}?"), plain("What it has done so far stays done."), CAUTION),
        Dialog::Edited { id, body } => ("Save the edited body?".into(), of_edit(id, &body.0), ACCENT),
    };
    Wording { title, paragraphs, tone }
}

/// The body is not masked, so it is described and not shown.
fn of_edit(id: &str, body: &[u8]) -> Vec<Paragraph> {
    let (kind, tone) = match Syntax::of(body) {
        Syntax::Json(_) => ("JSON", PLAIN),
        Syntax::Xml(_) => ("XML", PLAIN),
        Syntax::Text(text) if text.trim_start().starts_with(['{', '[']) => ("text that is not valid JSON", BAD),
        Syntax::Text(_) => ("text", PLAIN),
        Syntax::Binary => ("binary data", PLAIN),
    };
    vec![
        Paragraph::labelled("Item").and(id, PLAIN),
        Paragraph::labelled("New body").and(format!("{} of {kind}", words::size(body.len() as u64)), tone),
        Paragraph::default(),
        Paragraph::new("The old body stays in the item's history.", FAINT),
    ]
}

fn at_most(mut lines: Vec<Paragraph>, what: &str) -> Vec<Paragraph> {
    if lines.len() > MOST_NAMED {
        let more = lines.drain(MOST_NAMED - 1..).count();
        lines.push(Paragraph::new(format!("and {} more {what}", words::count(more as u64)), FAINT));
    }
    lines
}

fn of_order(order: &Order, state: &State) -> Vec<Paragraph> {
    let item = |id: &String| {
        let listed =
            state.behind.iter().chain([&state.page]).flat_map(|page| &page.listing.rows).rfind(|item| item.id == *id);
        listed.into_iter().fold(Paragraph::new(id, PLAIN), |line, item| {
            line.and(format!("  {}", item.status), style::of_status(item.status))
                .and(format!("  {}", item.target()), PLAIN)
        })
    };
    let mut lines = match order.selections.as_slice() {
        [Selection::Ids(ids)] => at_most(ids.iter().map(item).collect(), "items"),
        [Selection::Filter(filter)] => words::filter_parts(filter)
            .map(|(name, value)| Paragraph::labelled(&words::capitalised(name)).and(value, PLAIN))
            .collect(),
        causes => {
            let cause = |selection: &Selection| match selection {
                Selection::Filter(filter) => {
                    words::filter_parts(filter).map(|(_, value)| value).collect::<Vec<_>>().join("  ")
                }
                Selection::Ids(ids) => ids.join(" "),
            };
            at_most(causes.iter().map(|selection| Paragraph::new(cause(selection), PLAIN)).collect(), "causes")
        }
    };
    let effect = match order.action {
        ItemAction::Requeue { rate: None, .. } => "Each becomes due at once, with a fresh set of attempts.",
        ItemAction::Requeue { .. } if order.selections.len() > 1 => "Each cause's items become due at that pace.",
        ItemAction::Requeue { .. } => "Each becomes due at that pace, with a fresh set of attempts.",
        ItemAction::Cancel => "What is cancelled will not run, and is kept as long as a success is.",
        ItemAction::Delete => "Each is removed for good, and its receipt stops resolving.",
    };
    lines.extend([Paragraph::default(), Paragraph::new(effect, FAINT)]);
    if let ItemAction::Requeue { force: true, .. } = order.action {
        let forced =
            "Forced: an item whose steps have changed starts over, and one that was overtaken runs out of order.";
        lines.push(Paragraph::new(forced, BAD));
    }
    lines
}

fn of_change(change: &Change, here: &str) -> (String, &'static str) {
    let on = |node: &Option<String>| node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    match change {
        Change::PauseQueue { name } => {
            (format!("Pause queue {name}"), "It still accepts items, and none starts on any node until it is resumed.")
        }
        Change::ResumeQueue { name } => (format!("Resume queue {name}"), "Its waiting items start, within its limits."),
        Change::LimitQueue { name, rate: None, concurrency: None, .. } => {
            (format!("Reset the limits of queue {name}"), "It goes back to those in the configuration.")
        }
        Change::LimitQueue { name, rate, concurrency, .. } => {
            let limits = [rate.map(|rate| rate.to_string()), concurrency.map(|most| format!("{most} at once"))];
            let limits = limits.into_iter().flatten().collect::<Vec<_>>().join(" and ");
            (
                format!("Limit queue {name} to {limits}"),
                "This holds on every node and across restarts, until it is reset.",
            )
        }
        Change::StartAgent { name, node } => (format!("Start agent {name}{}", on(node)), "It takes up its work again."),
        Change::StopAgent { name, node } => {
            (format!("Stop agent {name}{}", on(node)), "Its work waits until it is started, even across restarts.")
        }
        Change::RunAgent { name, node } => {
            (format!("Run agent {name}{} now", on(node)), "Its schedule is not changed.")
        }
        Change::StartListener { name, node } => {
            (format!("Start listener {name}{}", on(node)), "It takes messages again.")
        }
        Change::StopListener { name, node } => {
            (format!("Stop listener {name}{}", on(node)), "Messages wait at the broker until it is started.")
        }
        Change::ClearPool { package, node } => (
            format!("Clear the pools of {package}{}", on(node)),
            "Idle requestors go now, and busy ones when they finish.",
        ),
        Change::StopRequestor { id } => {
            (format!("Stop requestor {id}"), "What it is doing is cut short. The backend may have acted on it already.")
        }
        Change::Reload => (format!("Reload {here}"), "It reads its configuration again. A bad file changes nothing."),
        Change::Drain => (format!("Drain {here}"), "It fails /_ready and claims nothing more, until `drain --undo`."),
        Change::Undrain => (format!("Put {here} back to work"), "It passes /_ready and claims items again."),
        Change::Backup { path } => {
            (format!("Back up to {}", path.display()), "The daemon writes the file, on its machine.")
        }
    }
}
