//! Things to read in a dialog: the help, one row in full, a long error.

use super::{Dialog, State};
use crate::console::keys::{self, Action, Binding, Context};
use crate::console::pane::Pane;
use crate::document::Paragraph;
use crate::style::{KEY, PLAIN, STRONG};
use crate::table::Cell;

fn sheet(title: &str, paragraphs: Vec<Paragraph>) -> Dialog {
    Dialog::Sheet { title: title.into(), paragraphs, window: Default::default() }
}

pub fn text(title: &str, text: &str) -> Dialog {
    sheet(title, text.lines().map(|line| Paragraph::new(line, PLAIN)).collect())
}

pub fn help(pane: Pane, read_only: bool) -> Dialog {
    let usable =
        keys::bindings(Context::Page(pane)).filter(|key| !(read_only && matches!(key.action, Action::Change(_))));
    let (here, everywhere): (Vec<_>, Vec<_>) = usable.partition(|key| key.is_local());
    let line = |key: &Binding| Paragraph::new(format!("{:<11}", key.label), KEY).hanging().and(key.help, PLAIN);
    let groups = [("Here", here), ("Everywhere", everywhere)].into_iter().filter(|(_, keys)| !keys.is_empty());
    let groups = groups.flat_map(|(title, keys)| {
        [Paragraph::default(), Paragraph::new(title, STRONG)].into_iter().chain(keys.into_iter().map(line))
    });
    sheet("Keys", groups.skip(1).collect())
}

/// The selected row's cells that say something, each with its column's title.
pub fn fields(state: &State, pane: Pane) -> Vec<(&'static str, Cell)> {
    let table = state.page.table(pane, &state.overview);
    if table.count() == 0 {
        return Vec::new();
    }
    let cells = table.headings().into_iter().zip(table.cells(state.page.cursor(pane).index, state.overview.at));
    let said = cells.filter(|(heading, cell)| !heading.is_picture() && !cell.text.is_empty());
    said.map(|(heading, cell)| (heading.title, cell)).collect()
}

pub fn row(state: &State, pane: Pane) -> Option<Dialog> {
    let lines =
        fields(state, pane).into_iter().map(|(title, cell)| Paragraph::labelled(title).and(cell.text, cell.style));
    let lines: Vec<_> = lines.collect();
    (!lines.is_empty()).then(|| sheet("In full", lines))
}
