//! Outcomes as Markdown.

use std::collections::HashMap;
use std::thread::available_parallelism;

use crate::outcome::{Figure, Flow, Outcome, in_mebibytes, in_millis};
use crate::scenario::Bench;
use crate::usage::Usage;

pub struct Row {
    pub name: &'static str,
    pub about: &'static str,
    pub baseline: Option<&'static str>,
}

/// A column's heading, and the cell under it. A column of empty cells is left out.
type Cell = (&'static str, Option<String>);

pub fn preamble(bench: &Bench) {
    let store = if bench.postgres.is_some() { "PostgreSQL" } else { "SQLite" };
    let cores = available_parallelism().map_or(1, usize::from);
    println!("{store}, {:?} a load, on {cores} cores shared with the load and the backend.", bench.span);
    println!("CPU and disk are for each item. A ratio is the figure on its left over the baseline's.");
    if bench.shrink > 1 {
        println!("Every filled store is 1/{} of its stated size.", bench.shrink);
    }
    if cfg!(debug_assertions) {
        println!("This is a debug build.");
    }
}

pub fn topic(topic: &str, rows: &[Row], outcomes: &HashMap<&str, Outcome>) {
    println!("\n## {topic}");
    let (mut flows, mut figures) = (Vec::new(), Vec::new());
    for row in rows {
        let (outcome, baseline) = (&outcomes[row.name], row.baseline.and_then(|name| outcomes.get(name)));
        let beside = outcome.alongside.as_ref().or(baseline.and_then(|baseline| baseline.flow.as_ref()));
        flows.extend(outcome.flow.iter().map(|flow| flow_cells(row, flow, beside)));
        figures.extend(outcome.figures.iter().map(|figure| figure_cells(row, figure, baseline)));
    }
    table(&flows);
    table(&figures);
}

fn flow_cells(row: &Row, flow: &Flow, baseline: Option<&Flow>) -> Vec<Cell> {
    let micros = |usage: Option<Usage>, flow: &Flow| Some(usage?.cpu.as_secs_f64() * 1e6 / flow.items as f64);
    let cpu = |flow: &Flow| micros(flow.daemon, flow);
    let written = flow.database.or(flow.daemon).map(|usage| usage.written as f64 / 1024.0 / flow.items as f64);
    vec![
        ("Scenario", Some(row.name.into())),
        ("What", Some(row.about.into())),
        ("Baseline", row.baseline.map(String::from)),
        ("Items/s", Some(number(flow.per_second()))),
        ("Ratio", ratio(Some(flow.per_second()), baseline.map(Flow::per_second))),
        ("CPU µs", cpu(flow).map(number)),
        ("Ratio", ratio(cpu(flow), baseline.and_then(cpu))),
        ("Database CPU µs", micros(flow.database, flow).map(number)),
        ("Disk KiB", written.filter(|written| *written >= 0.01).map(number)),
        ("p50 ms", flow.percentile(50).map(in_millis).map(number)),
        ("p99 ms", flow.percentile(99).map(in_millis).map(number)),
        ("Peak MiB", flow.peak_memory.map(in_mebibytes).map(number)),
    ]
}

fn figure_cells(row: &Row, figure: &Figure, baseline: Option<&Outcome>) -> Vec<Cell> {
    let namesake = baseline.and_then(|outcome| outcome.figures.iter().find(|other| other.what == figure.what));
    let baseline = figure.baseline.or(row.baseline.zip(namesake.map(|other| other.value)));
    let amount = |value| format!("{} {}", number(value), figure.unit);
    vec![
        ("Scenario", Some(row.name.into())),
        ("What", Some(figure.what.clone())),
        ("Baseline", baseline.map(|(name, value)| format!("{name}: {}", amount(value)))),
        ("Figure", Some(amount(figure.value))),
        ("Ratio", ratio(Some(figure.value), baseline.map(|(_, value)| value))),
    ]
}

fn ratio(figure: Option<f64>, baseline: Option<f64>) -> Option<String> {
    Some(figure? / baseline?).filter(|ratio| ratio.is_finite()).map(|ratio| format!("{}x", number(ratio)))
}

fn number(value: f64) -> String {
    let decimals = match value {
        100.0.. => 0,
        10.0.. => 1,
        0.1.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

fn table(rows: &[Vec<Cell>]) {
    let Some(first) = rows.first() else { return };
    let mut lines = vec![String::from("|"); rows.len() + 2];
    for column in (0..first.len()).filter(|column| rows.iter().any(|row| row[*column].1.is_some())) {
        let cells = rows.iter().map(|row| row[column].1.as_deref().unwrap_or_default());
        let texts: Vec<_> = [first[column].0, "---"].into_iter().chain(cells).collect();
        let width = texts.iter().map(|text| text.chars().count()).max().unwrap_or_default();
        lines.iter_mut().zip(texts).for_each(|(line, text)| *line += &format!(" {text:width$} |"));
    }
    println!("\n{}", lines.join("\n"));
}
