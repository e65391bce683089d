//! A trial: each condition, step and verdict of one request.

use raincheck_common::trial::{Evaluation, Trial, TrialStep};

use super::{Paragraph, Section, item};
use crate::style::PLAIN;
use crate::words;

pub fn sections(trial: &Trial) -> Vec<Section> {
    let outcome = [
        ("Verdict", Some(trial.verdict.to_string())),
        ("Error", trial.error.clone()),
        ("Caller", Some(trial.outcome.clone())),
    ];
    let outcome = outcome.into_iter().filter_map(|(label, value)| Some(Paragraph::labelled(label).and(value?, PLAIN)));
    let sections: [(_, Vec<_>); 4] = [
        ("Before the first step", trial.conditions.iter().map(|condition| evaluation(0, condition)).collect()),
        ("Steps", trial.steps.iter().zip(1..).flat_map(|(shown, number)| step(number, shown)).collect()),
        ("Result", trial.result.iter().flat_map(item::reply).collect()),
        ("Outcome", outcome.collect()),
    ];
    let filled = sections.into_iter().filter(|(_, paragraphs)| !paragraphs.is_empty());
    filled.map(|(title, paragraphs)| Section { title, paragraphs }).collect()
}

fn step(number: usize, step: &TrialStep) -> Vec<Paragraph> {
    let status = step.status.map(|status| format!(", status {status}")).unwrap_or_default();
    let ending = match step.verdict {
        Some(verdict) => format!("{verdict}{status}, after {}", words::span(step.duration_ms as f64 / 1000.0)),
        None => "skipped".into(),
    };
    let mut lines = vec![Paragraph::new(format!("{number}. {}: {ending}", step.step), PLAIN)];
    lines.extend(step.conditions.iter().map(|condition| evaluation(3, condition)));
    lines.extend(step.error.iter().map(|error| Paragraph::indented(3).and(error, PLAIN)));
    lines
}

fn evaluation(indent: usize, Evaluation { name, expression, value }: &Evaluation) -> Paragraph {
    Paragraph::indented(indent).and(format!("{name}: {expression}  =>  {value}"), PLAIN)
}
