//! The last five minutes, as a sparkline or as charts.

use raincheck_common::overview::{HISTORY_POINTS, Point, Queue};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use super::paint::{self, GUTTER, inset, take_bottom, take_left, take_top};
use crate::style::{ACCENT, FAINT, GOOD, INFLOW, STRONG};
use crate::words;

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MOST_ROWS: usize = 12;
/// The scale runs this far past the peak, so that no bar runs into the line above it.
const HEADROOM: f64 = 1.2;
const BETWEEN: usize = 3;

/// The highest value in each of `width` equal slices of the five minutes. Before the daemon started there is none.
fn slices(series: &[f64], width: usize) -> Vec<Option<f64>> {
    let at = |point: usize| series.get((point + series.len()).checked_sub(HISTORY_POINTS)?).copied();
    let slice = |column: usize| {
        let (from, to) = (column * HISTORY_POINTS / width, (column + 1) * HISTORY_POINTS / width);
        (from..to.max(from + 1)).filter_map(at).reduce(f64::max)
    };
    (0..width).map(slice).collect()
}

fn peak(series: &[f64]) -> f64 {
    series.iter().copied().fold(0.0, f64::max)
}

/// Row `row` of `rows`, counted from the bottom. Zero is a base line, and anything more stands above it.
fn bars(values: &[Option<f64>], top: f64, row: usize, rows: usize) -> String {
    let eighths = |value: f64| 1 + (value / (top.max(1.0) * HEADROOM) * (rows * 8 - 1) as f64).ceil() as usize;
    values.iter().map(|value| BARS[value.map_or(0, eighths).saturating_sub(row * 8).min(8)]).collect()
}

pub fn sparkline(series: &[f64], width: usize) -> String {
    bars(&slices(series, width), peak(series), 0, 1)
}

/// The queues added together.
pub fn draw(buffer: &mut Buffer, mut area: Rect, title: &str, queues: &[Queue]) {
    paint::rule(buffer, take_top(&mut area, 1), title, "", false);
    let mut area = inset(take_top(&mut area, MOST_ROWS), GUTTER);
    let length = queues.iter().map(|queue| queue.history.len()).max().unwrap_or(0);
    let series = |part: fn(&Point) -> f64| -> Vec<f64> {
        let sum = |back| queues.iter().filter_map(|queue| queue.history.iter().nth_back(back)).map(part).sum();
        (0..length).rev().map(sum).collect()
    };
    let depth = series(|point| point.depth as f64);
    let (arrivals, departures) =
        (series(|point| point.in_per_second.into()), series(|point| point.out_per_second.into()));
    // In and out share a scale, since the point is to compare them.
    let busiest = peak(&arrivals).max(peak(&departures));
    let width = usize::from(area.width).saturating_sub(2 * BETWEEN) / 3;
    let charts = [
        ("Depth", &depth, peak(&depth), ACCENT),
        ("In/s", &arrivals, busiest, INFLOW),
        ("Out/s", &departures, busiest, GOOD),
    ];
    for (name, series, top, style) in charts {
        one(buffer, take_left(&mut area, width), name, series, top, style);
        take_left(&mut area, BETWEEN);
    }
}

fn one(buffer: &mut Buffer, mut area: Rect, name: &str, series: &[f64], top: f64, style: Style) {
    let (heading, axis) = (take_top(&mut area, 1), take_bottom(&mut area, 1));
    let highest = words::amount(peak(series));
    let highest = format!("  peak {}", highest.trim_end_matches(".0"));
    Line::from(vec![Span::styled(name, STRONG), Span::styled(highest, FAINT)]).render(heading, buffer);
    Span::styled("5m ago", FAINT).render(axis, buffer);
    Line::from(Span::styled("now", FAINT)).right_aligned().render(axis, buffer);
    let (values, rows) = (slices(series, area.width.into()), usize::from(area.height));
    for (row, area) in area.rows().rev().enumerate() {
        Span::styled(bars(&values, top, row, rows), style.dim()).render(area, buffer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_history_ends_at_the_right() {
        assert_eq!(sparkline(&[0.0; 12], 10), "        ▁▁");
    }

    #[test]
    fn a_spike_survives_being_narrowed() {
        let mut series = [0.0; HISTORY_POINTS];
        (series[7], series[59]) = (1000.0, 1.0);
        assert_eq!(sparkline(&series, 10), "▁▇▁▁▁▁▁▁▁▂");
    }
}
