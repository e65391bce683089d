//! Lays out a page: its tables from the top, and a preview or charts in the room that is left.

use raincheck_common::select::Selection;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::widgets::Widget;

use super::paint::{self, GUTTER, inset, safe, take_bottom, take_left, take_top};
use super::{chart, document, table, warnings};
use crate::cli::Screen;
use crate::console::pane::Pane;
use crate::console::state::{Place, State};
use crate::style::{BAD, FAINT, GOOD, PLAIN};
use crate::words;

/// The least terminal that has room for a preview beside, or else below, a list of items.
const PREVIEW_BESIDE: u16 = 150;
const PREVIEW_BELOW: u16 = 32;
/// From this height, there is a blank line between tables.
const AIRY: u16 = 28;
const LEAST_EXTRA: u16 = 6;

pub fn draw(buffer: &mut Buffer, mut area: Rect, state: &State) {
    let (page, overview) = (&state.page, &state.overview);
    let gap = usize::from(area.height >= AIRY);
    take_top(&mut area, gap);
    if let Place::Item(id) = &page.place {
        return document::whole(buffer, area, id, state);
    }
    if page.place == Place::Screen(Screen::Audit) {
        store(buffer, take_top(&mut area, 2 + gap), state);
    }
    let preview = page.document.as_deref().filter(|_| page.selected_id(page.focus(overview), overview).is_some());
    if page.panes() == [Pane::Items] && !page.listing.rows.is_empty() {
        let aside = if area.width >= PREVIEW_BESIDE {
            let wide = usize::from(area.width) * 3 / 5;
            let list = take_left(&mut area, wide);
            std::mem::replace(&mut area, list)
        } else {
            let rows = if area.height >= PREVIEW_BELOW { usize::from(area.height) * 2 / 5 } else { 0 };
            take_bottom(&mut area, rows)
        };
        document::preview(buffer, aside, "Item", preview.unwrap_or_default());
    }
    let rest = tables(buffer, area, gap, state);
    if rest.height < LEAST_EXTRA {
        return;
    }
    match page.place {
        Place::Screen(Screen::Broken) => {
            document::preview(buffer, rest, "Its newest item", preview.unwrap_or_default())
        }
        Place::Screen(Screen::Overview) => chart::draw(buffer, rest, "All queues", &overview.queues),
        Place::Screen(Screen::Queues) => {
            if let Some(queue) = page.selected(Pane::Queues, overview, &overview.queues) {
                chart::draw(buffer, rest, &format!("Queue {}", queue.name), std::slice::from_ref(queue));
            }
        }
        _ => {}
    }
}

/// Returns the room that they leave.
fn tables(buffer: &mut Buffer, mut area: Rect, gap: usize, state: &State) -> Rect {
    let (page, focus) = (&state.page, state.page.focus(&state.overview));
    let count = |pane| page.table(pane, &state.overview).count();
    let is_shown = |&pane: &Pane| count(pane) > 0 || !matches!(pane, Pane::Jobs | Pane::Listeners);
    let panes: Vec<_> = page.panes().iter().copied().filter(is_shown).collect();
    let wanted = |&pane: &Pane| match (pane, count(pane)) {
        (_, 0) => 2,
        (Pane::Warnings, _) => 1 + warnings::height(state, area.width),
        (_, count) => 2 + count,
    };
    let room = usize::from(area.height).saturating_sub(gap * panes.len().saturating_sub(1));
    let heights =
        share(&panes.iter().map(wanted).collect::<Vec<_>>(), panes.iter().position(|&pane| pane == focus), room);
    for (pane, height) in panes.into_iter().zip(heights).filter(|&(_, height)| height > 0) {
        let mut rows = take_top(&mut area, height);
        let title = take_top(&mut rows, 1);
        let shown = match (pane, count(pane)) {
            (_, 0) => nothing(buffer, rows, pane, state),
            (Pane::Warnings, _) => warnings::draw(buffer, rows, pane == focus, state),
            _ => table::draw(buffer, rows, pane, pane == focus, state),
        };
        let note = notes(pane, paint::position(&shown, count(pane)), state).join(" · ");
        paint::rule(buffer, title, &title_of(pane, state), &note, pane == focus);
        take_top(&mut area, gap);
    }
    area
}

/// Each pane gets enough for one row, the focused one first; then the rest goes round, with more for the higher.
fn share(wanted: &[usize], focus: Option<usize>, mut room: usize) -> Vec<usize> {
    let mut given = vec![0; wanted.len()];
    let turns: Vec<_> = focus.into_iter().chain(0..wanted.len()).collect();
    for &pane in &turns {
        let least = wanted[pane].min(3);
        if given[pane] == 0 && (least <= room || Some(pane) == focus) {
            given[pane] = least.min(room);
            room -= given[pane];
        }
    }
    while room > 0 && (0..wanted.len()).any(|pane| (1..wanted[pane]).contains(&given[pane])) {
        for &pane in &turns {
            let more =
                if given[pane] > 0 { (wanted[pane] - given[pane]).min(wanted.len() - pane).min(room) } else { 0 };
            given[pane] += more;
            room -= more;
        }
    }
    given
}

fn title_of(pane: Pane, state: &State) -> String {
    match (pane, &state.page.place, &state.page.listing.selection) {
        (Pane::Warnings, ..) => "Needs attention".into(),
        (Pane::Jobs, ..) => "Actions on items".into(),
        (Pane::Pools, ..) => "Requestor pools".into(),
        (Pane::Causes, ..) => "Broken and retrying, by cause".into(),
        (Pane::Requestors, Place::Requestors { package, kind, node }, _) => {
            format!("Requestors › {package} › {} pool on {node}", kind.name())
        }
        (Pane::Items, _, Selection::Ids(_)) => "Items › by ID".into(),
        (Pane::Items, _, Selection::Filter(filter)) => {
            words::conditions(filter).iter().fold("Items".into(), |title, condition| format!("{title} › {condition}"))
        }
        _ => format!("{pane:?}"),
    }
}

fn notes(pane: Pane, position: Option<String>, state: &State) -> Vec<String> {
    let (page, listing) = (&state.page, &state.page.listing);
    let marked = match page.marks.len() {
        _ if page.all_marked => Some("all marked".into()),
        0 => None,
        some => Some(format!("{some} marked")),
    };
    if pane != Pane::Items {
        let filter = (!page.filter.is_empty()).then(|| format!("/{}", page.filter));
        return [marked, filter, position].into_iter().flatten().collect();
    }
    let activity = match () {
        () if listing.rows.is_empty() => None,
        () if page.is_loading(pane) => Some("looking further…"),
        () if listing.is_following() => Some("following"),
        () => listing.can_follow().then_some("held, g follows"),
    };
    let position = position.map(|position| position + if listing.is_complete() { "" } else { "+" });
    let order = listing.oldest_first.then_some("oldest first");
    [marked, order.map(str::to_owned), activity.map(str::to_owned), position].into_iter().flatten().collect()
}

fn nothing(buffer: &mut Buffer, area: Rect, pane: Pane, state: &State) -> std::ops::Range<usize> {
    let is_filtered = !state.page.filter.is_empty();
    let hint = state.page.listing.hint.as_deref().map(words::capitalised);
    let (text, style) = match pane {
        _ if state.page.is_loading(pane) && state.lost.is_some() => ("This will load when the daemon is back.", FAINT),
        Pane::Items if state.page.is_loading(pane) && is_filtered => ("Searching… Esc stops.", FAINT),
        _ if state.page.is_loading(pane) => ("Loading…", FAINT),
        Pane::Items if let Some(hint) = &hint => (hint.as_str(), BAD),
        _ if is_filtered => ("Nothing matches. Esc drops the filter.", FAINT),
        Pane::Warnings => ("Nothing. All is well.", GOOD),
        Pane::Causes => ("Nothing is broken, and nothing is being retried.", GOOD),
        Pane::Items => ("No items. A request is stored only if it is queued or has a key.", FAINT),
        Pane::Audit => ("Nobody has changed anything.", FAINT),
        _ => ("None.", FAINT),
    };
    safe(text, style).render(inset(area, GUTTER), buffer);
    0..0
}

fn store(buffer: &mut Buffer, mut area: Rect, state: &State) {
    let store = &state.overview.store;
    paint::rule(buffer, take_top(&mut area, 1), "Store", "", false);
    let line = store.error.as_ref().map_or_else(|| safe(&words::store(store), PLAIN), |error| safe(error, BAD));
    line.render(inset(area, GUTTER), buffer);
}
