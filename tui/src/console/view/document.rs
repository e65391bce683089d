//! One item, on a page of its own or as a preview.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::{Clear, Widget};

use super::paint::{self, GUTTER, inset, safe, take_left, take_top};
use crate::console::pane::Pane;
use crate::console::state::State;
use crate::document::Section;
use crate::style::FAINT;

/// From this width, the request and result stand beside the summary and the time line.
const TWO_COLUMNS: u16 = 118;

enum Row<'a> {
    Title(&'a str),
    Text(Line<'a>),
}

fn columns<'a>(mut area: Rect, title: &'a str, sections: &'a [Section]) -> Vec<(Rect, Vec<Row<'a>>)> {
    let is_wide = area.width >= TWO_COLUMNS && sections.len() > 2;
    let (left, right) = sections.split_at(if is_wide { 2 } else { sections.len() });
    let width = usize::from(area.width) / if is_wide { 2 } else { 1 };
    let mut columns = Vec::new();
    for (area, sections) in [(take_left(&mut area, width), left), (area, right)] {
        let mut rows = Vec::new();
        for section in sections {
            rows.push(Row::Title(if columns.is_empty() && rows.is_empty() { title } else { section.title }));
            let lines =
                section.paragraphs.iter().flat_map(|paragraph| paragraph.wrap(inset(area, GUTTER).width.into()));
            rows.extend(lines.chain([Line::default()]).map(Row::Text));
        }
        rows.pop();
        columns.push((area, rows));
    }
    columns
}

fn paint_rows(buffer: &mut Buffer, area: Rect, rows: &[Row]) {
    for (area, row) in area.rows().zip(rows) {
        match row {
            Row::Title(title) => paint::rule(buffer, area, title, "", false),
            Row::Text(line) => line.render(inset(area, GUTTER), buffer),
        }
    }
}

pub fn preview(buffer: &mut Buffer, area: Rect, title: &str, sections: &[Section]) {
    if !area.is_empty() {
        columns(area, title, sections).iter().for_each(|(area, rows)| paint_rows(buffer, *area, rows));
    }
}

pub fn whole(buffer: &mut Buffer, mut area: Rect, id: &str, state: &State) {
    let Some(sections) = state.page.document.as_ref().filter(|sections| !sections.is_empty()) else {
        paint::rule(buffer, take_top(&mut area, 1), &format!("Item {id}"), "", true);
        let text =
            if state.page.is_loading(Pane::Detail) { "Loading…" } else { "There is no such item, or no longer." };
        return safe(text, FAINT).render(inset(area, GUTTER), buffer);
    };
    let columns = columns(area, "Item", sections);
    let (height, longest) = (usize::from(area.height), columns.iter().map(|(_, rows)| rows.len()).max().unwrap_or(0));
    let shown = state.page.cursor(Pane::Detail).window.show(longest, height, None);
    for (area, rows) in &columns {
        // The shorter column stops scrolling when its end is in view.
        paint_rows(buffer, *area, &rows[shown.start.min(rows.len().saturating_sub(height))..]);
    }
    if let Some(position) = paint::position(&shown, longest) {
        // This takes the place of the top row, which is a title until it has scrolled away.
        let top = take_top(&mut area, 1);
        if shown.start > 0 {
            Clear.render(top, buffer);
            paint::rule(buffer, top, &format!("Item {id}"), "", false);
        }
        Line::from(safe(&format!(" lines {position} ─"), FAINT)).right_aligned().render(inset(top, 1), buffer);
    }
}
