//! Numbers, times and filters, as people say them.

use raincheck_common::Time;
use raincheck_common::change::{ItemAction, Job, JobState};
use raincheck_common::overview::{Level, Store};
use raincheck_common::select::Filter;

/// `31,904`
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `31k`, rounded down, for where room is short.
pub fn short_count(number: u64) -> String {
    match number {
        ..1_000 => number.to_string(),
        1_000..1_000_000 => format!("{}k", number / 1_000),
        _ => format!("{}M", number / 1_000_000),
    }
}

/// `1 item`, `187 items`
pub fn several(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A rate or a share, with a decimal only while it is small.
pub fn amount(value: f64) -> String {
    if (0.05..9.95).contains(&value) { format!("{value:.1}") } else { count(value.round() as u64) }
}

/// A length of time in its one largest unit.
pub fn span(seconds: f64) -> String {
    let whole = seconds as u64;
    match seconds {
        ..=0.0 => "0s".into(),
        ..0.9995 => format!("{}ms", amount(seconds * 1000.0).trim_end_matches(".0")),
        ..9.95 => format!("{}s", amount(seconds).trim_end_matches(".0")),
        ..120.0 => format!("{}s", whole.max(10)),
        ..7_200.0 => format!("{}m", whole / 60),
        ..172_800.0 => format!("{}h", whole / 3_600),
        _ => format!("{}d", whole / 86_400),
    }
}

/// `14m ago`, `in 9h`
pub fn relative(time: Time, now: Time) -> String {
    match (time - now).num_seconds() {
        0 => "now".into(),
        ahead @ 1.. => format!("in {}", span(ahead as f64)),
        behind => format!("{} ago", span(-behind as f64)),
    }
}

pub fn moment(time: Time) -> String {
    time.format("%Y-%m-%d %H:%M:%SZ").to_string()
}

pub fn time_of_day(time: Time) -> String {
    time.format("%H:%M:%SZ").to_string()
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

pub fn capitalised(text: &str) -> String {
    let mut rest = text.chars();
    rest.next().into_iter().flat_map(char::to_uppercase).chain(rest).collect()
}

pub fn level(level: Level) -> &'static str {
    match level {
        Level::Critical => "CRIT",
        Level::Warning => "WARN",
    }
}

/// `sqlite raincheck.db, 1,204 items in 3.1 MiB, 40.0 GiB free`
pub fn store(store: &Store) -> String {
    let free = store.free_bytes.map(|free| format!(", {} free", size(free))).unwrap_or_default();
    format!("{} {}, {} in {}{free}", store.kind, store.location, several(store.items, "item"), size(store.bytes))
}

/// Each condition of a filter, such as `queue invoices`.
pub fn conditions(filter: &Filter) -> Vec<String> {
    filter_parts(filter).map(|(name, value)| format!("{name} {value}")).collect()
}

/// The most telling first, for where only the start is shown.
pub fn filter_parts(filter: &Filter) -> impl Iterator<Item = (&'static str, String)> {
    let named = [
        ("text", filter.search.clone()),
        ("key", filter.key.clone()),
        ("cause", filter.exact_cause.clone()),
        ("cause with", filter.cause.clone()),
        ("service", filter.service.clone()),
        ("connector", filter.connector.clone()),
        ("queue", filter.queue.clone()),
        ("status", filter.status.map(|status| status.to_string())),
        ("reason", filter.reason.map(|reason| reason.to_string())),
        ("since", filter.since.map(moment)),
        ("until", filter.until.map(moment)),
    ];
    named.into_iter().filter_map(|(name, value)| Some((name, value?)))
}

/// `Requeue 187 items at 50/s?`
pub fn question(action: ItemAction, total: u64) -> String {
    let pace = match action {
        ItemAction::Requeue { rate: Some(rate), .. } => format!(" at {rate}"),
        _ => String::new(),
    };
    format!("{} {}{pace}?", capitalised(action.verb()), several(total, "item"))
}

/// How far a job has got, or how it ended.
pub fn progress(job: &Job) -> String {
    let (doing, did) = match job.action {
        ItemAction::Requeue { .. } => ("Requeueing", "Requeued"),
        ItemAction::Cancel => ("Cancelling", "Cancelled"),
        ItemAction::Delete => ("Deleting", "Deleted"),
    };
    let skipped = match job.skipped {
        0 => String::new(),
        some if matches!(job.action, ItemAction::Requeue { force: false, .. }) => {
            format!("; skipped {} (gone, in no state for it, or overtaken and in need of --force)", count(some))
        }
        some => format!("; skipped {} (gone, or in no state for it)", count(some)),
    };
    let part = format!("{} of {}{skipped}", count(job.done), several(job.total, "item"));
    match job.state {
        JobState::Prepared | JobState::Running => format!("{doing}: {part}"),
        JobState::Finished => format!("{did} {}{skipped}", several(job.done, "item")),
        JobState::Stopped => format!("{did} {part}, and was then stopped"),
        JobState::Failed => format!("{did} {part}, and then failed: {}", job.error.as_deref().unwrap_or_default()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_grouped() {
        assert_eq!([0, 999, 1_000, 31_904_000].map(count), ["0", "999", "1,000", "31,904,000"]);
    }

    #[test]
    fn a_span_has_one_unit() {
        let seconds = [0.0, 0.0004, 0.018, 0.9999, 2.5, 9.96, 119.0, 840.0, 7_200.0, 1_036_800.0];
        assert_eq!(seconds.map(span), ["0s", "0.4ms", "18ms", "1s", "2.5s", "10s", "119s", "14m", "2h", "12d"]);
    }
}
