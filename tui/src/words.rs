//! Numbers, times and filters, as people say them.

use raincheck_common::Time;
use raincheck_common::change::{ItemAction, Job, JobState};
pub use raincheck_common::numbers::{amount, count, several, span};
use raincheck_common::overview::{Level, Overview, Store};
use raincheck_common::select::Filter;

/// `31k`, rounded down, for where room is short.
pub fn short_count(number: u64) -> String {
    match number {
        ..1_000 => number.to_string(),
        1_000..1_000_000 => format!("{}k", number / 1_000),
        _ => format!("{}M", number / 1_000_000),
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

/// That the counts are old, if they are.
pub fn staleness(overview: &Overview) -> Option<String> {
    let since = overview.store.stale_since?;
    let (age, why) =
        (span((overview.at - since).as_seconds_f64()), overview.store.error.as_deref().unwrap_or_default());
    Some(format!("These figures are {age} old, because the store cannot be read: {why}"))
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
