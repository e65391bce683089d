//! One item: where it stands, what happened to it, what was asked and what was answered.

use raincheck_common::Time;
use raincheck_common::data::Data;
use raincheck_common::item::{Detail, HistoryEntry, Item, Reason, ReplyView, RequestView, Status, Verdict};

use super::{Paragraph, Section, body};
use crate::style::{self, BAD, CAUTION, FAINT, GOOD, PLAIN, STRONG};
use crate::words;

/// The summary and the time line come first, then what an observer may not see.
pub fn sections(detail: &Detail, now: Time) -> Vec<Section> {
    let section = |title, paragraphs| Section { title, paragraphs };
    let mut sections = vec![section("Item", summary(&detail.item, now)), section("Time line", time_line(detail))];
    sections.extend(detail.request.as_ref().map(|shown| section("Request", request(shown))));
    sections.extend(detail.reply.as_ref().map(|shown| section("Result", reply(shown))));
    let original = detail.history.iter().find_map(|entry| entry.body.as_ref());
    sections.extend(original.map(|original| section("Body before it was edited", body::paragraphs(&original.0))));
    sections
}

pub fn summary(item: &Item, now: Time) -> Vec<Paragraph> {
    let when = |time| format!("{}, {}", words::moment(time), words::relative(time, now));
    let why = match item.reason {
        Some(Reason::Exhausted) => ": it ran out of attempts".into(),
        Some(Reason::Rejected) => ": trying again would not help".into(),
        Some(Reason::Unknown) => ": it may have been done, so it was not repeated".into(),
        None if item.attempts > 0 => format!(", {}", words::several(item.attempts.into(), "attempt")),
        None => String::new(),
    };
    let status = Paragraph::labelled("Status").and(item.status.to_string(), style::of_status(item.status).bold());
    let facts = [
        ("Error", item.error.clone(), if item.status == Status::Broken { BAD } else { PLAIN }),
        ("Waits for", item.blocked_by.clone(), STRONG),
        ("Service", item.service.clone(), PLAIN),
        ("Connector", item.connector.clone(), PLAIN),
        ("Agent", item.agent.clone(), PLAIN),
        ("Queue", Some(item.queue.clone()), PLAIN),
        ("Key", item.key.clone(), PLAIN),
        ("Accepted", Some(when(item.created_at)), PLAIN),
        ("Next try", item.next_attempt_at.map(when), PLAIN),
        ("Ended", item.ended_at.map(when), PLAIN),
    ];
    let facts =
        facts.into_iter().filter_map(|(label, value, style)| Some(Paragraph::labelled(label).and(value?, style)));
    [Paragraph::labelled("ID").and(&item.id, STRONG), status.and(why, PLAIN)].into_iter().chain(facts).collect()
}

fn time_line(detail: &Detail) -> Vec<Paragraph> {
    let item = &detail.item;
    let mut day = item.created_at.date_naive();
    let mut lines = Vec::new();
    let mut at = |time: Time, finish: &dyn Fn(Paragraph) -> Paragraph| {
        if std::mem::replace(&mut day, time.date_naive()) != day {
            lines.push(Paragraph::new(day.to_string(), FAINT));
        }
        lines.push(finish(Paragraph::new(format!("{:<12}", words::time_of_day(time)), FAINT).hanging()));
    };
    at(item.created_at, &|line| line.and("accepted", PLAIN));
    let mut last: Option<&HistoryEntry> = None;
    for entry in &detail.history {
        let before = last.replace(entry);
        let is_repeat = before.is_some_and(|before| before.error == entry.error);
        let attempt = |line| attempt(line, entry, before.is_none_or(|before| before.node != entry.node));
        at(entry.started_at, &|line| match &entry.error {
            Some(_) if is_repeat => attempt(line).and(", same error", FAINT),
            Some(error) => attempt(line).and(": ", FAINT).and(error, PLAIN),
            None => attempt(line),
        });
    }
    if let Some(due) = item.next_attempt_at {
        at(due, &|line| line.and(format!("#{} is due", item.attempts + 1), FAINT));
    }
    if let Some(ended) = item.ended_at {
        at(ended, &|line| line.and(item.status.to_string(), style::of_status(item.status).bold()));
    }
    lines
}

fn attempt(line: Paragraph, entry: &HistoryEntry, names_node: bool) -> Paragraph {
    let node = if names_node { format!(" on {}", entry.node) } else { String::new() };
    let tone = style::of_verdict(entry.verdict);
    match entry.verdict {
        Verdict::Edited => line.and("body edited", tone),
        verdict => line
            .and(format!("#{} ", entry.attempt), PLAIN)
            .and(if verdict == Verdict::Retry { "failed".into() } else { verdict.to_string() }, tone)
            .and(format!(" in {}{node}", words::span(entry.duration_ms as f64 / 1000.0)), FAINT),
    }
}

fn request(request: &RequestView) -> Vec<Paragraph> {
    let query = request.query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
    let mut first = Paragraph::new(format!("{} {}{query}", request.method, request.path), STRONG);
    for (label, value) in [("operation", &request.operation), ("from", &request.caller)] {
        first = value.iter().fold(first, |line, value| line.and(format!("  {label} "), FAINT).and(value, PLAIN));
    }
    message(first, &request.headers, &request.body)
}

pub fn reply(reply: &ReplyView) -> Vec<Paragraph> {
    let tone = if (200..300).contains(&reply.status) { GOOD } else { BAD };
    let note = if reply.cut { "  the body was too long to keep" } else { "" };
    let first = Paragraph::new(format!("Status {}", reply.status), tone.bold()).and(note, CAUTION);
    message(first, &reply.headers, &reply.body)
}

fn message(first: Paragraph, headers: &[(String, Data)], content: &Data) -> Vec<Paragraph> {
    let header = |(name, value): &(String, Data)| {
        Paragraph::new(format!("{name}: "), FAINT).hanging().and(String::from_utf8_lossy(&value.0), PLAIN)
    };
    let gap = (!content.0.is_empty()).then(Paragraph::default);
    [first]
        .into_iter()
        .chain(headers.iter().map(header))
        .chain(gap)
        .chain(body::paragraphs(&body::in_utf8(headers, content)))
        .collect()
}
