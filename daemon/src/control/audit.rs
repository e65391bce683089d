//! The record of who changed what. Observers read it, so it holds no ID and no text that was searched for.

use raincheck_common::change::{AuditEntry, Change};
use raincheck_common::select::{Filter, Selection};
use raincheck_common::text::visible;

use super::Controller;
use crate::model::{ItemId, time};
use crate::store;

/// A selection may name thousands of items.
const MAX_TARGET_CHARS: usize = 500;

impl Controller {
    /// In the log whatever happens, and in the store if that can be written.
    pub async fn audit(&self, who: &str, action: &str, target: &str) -> store::Result<()> {
        let queue = &self.engine.queue;
        tracing::info!(who = %visible(who), "{action} {}", visible(target));
        let entry = AuditEntry {
            at: time(queue.now()),
            who: who.into(),
            node: queue.node.clone(),
            action: action.into(),
            target: target.chars().take(MAX_TARGET_CHARS).collect(),
        };
        queue.store.record(&entry).await
    }
}

/// An ID lets its holder look the item up, so the audit log and observers get its handle.
pub fn handle(id: &str) -> String {
    id.parse::<ItemId>().map_or_else(|()| id.to_owned(), |id| ItemId::handle(id.seq))
}

pub fn of_selection(selection: &Selection) -> String {
    let words: Vec<_> = match selection {
        Selection::Ids(ids) => ids.iter().map(|id| handle(id)).collect(),
        Selection::Filter(filter) if **filter == Filter::default() => return "all".into(),
        Selection::Filter(filter) => {
            let hidden = |text: &Option<String>| text.as_ref().map(|_| "***".to_owned());
            let shown = Filter { search: hidden(&filter.search), key: hidden(&filter.key), ..*filter.clone() };
            let shown = serde_json::json!(shown);
            let fields = shown.as_object().into_iter().flatten();
            fields.filter_map(|(name, value)| Some(format!("{name}={}", value.as_str()?))).collect()
        }
    };
    words.join(" ")
}

/// Its action and target.
pub fn of_change(change: &Change) -> (&'static str, String) {
    let on = |name: &str, node: &Option<String>| {
        node.as_ref().map_or_else(|| name.to_owned(), |node| format!("{name} on {node}"))
    };
    match change {
        Change::PauseQueue { name } => ("queues pause", name.clone()),
        Change::ResumeQueue { name } => ("queues resume", name.clone()),
        Change::LimitQueue { name, rate, concurrency, reset } => {
            let limits = [
                reset.then(|| " reset".into()),
                rate.map(|rate| format!(" rate={rate}")),
                concurrency.map(|n| format!(" concurrency={n}")),
            ];
            ("queues limit", name.clone() + &limits.into_iter().flatten().collect::<String>())
        }
        Change::StartAgent { name, node } => ("agents start", on(name, node)),
        Change::StopAgent { name, node } => ("agents stop", on(name, node)),
        Change::RunAgent { name, node } => ("agents run", on(name, node)),
        Change::StartListener { name, node } => ("listeners start", on(name, node)),
        Change::StopListener { name, node } => ("listeners stop", on(name, node)),
        Change::ClearPool { package, node } => ("pools clear", on(package, node)),
        Change::StopRequestor { id } => ("requestors stop", id.clone()),
        Change::Reload => ("reload", "configuration".into()),
        Change::Drain => ("drain", "node".into()),
        Change::Undrain => ("drain --undo", "node".into()),
        Change::Backup { path } => ("backup", path.display().to_string()),
    }
}
