//! Why a filter may have matched less than its author meant. Matching nothing is not a failure, so these only advise.

use std::collections::BTreeSet;

use raincheck_common::api::Answer;
use raincheck_common::item::Status;
use raincheck_common::select::{Filter, Selection};

use super::Controller;
use super::names::require_known;
use crate::model::TargetKind;
use crate::store::Scan;

const NOT_BROKEN: &str = "there are matching items that are retrying or waiting, not broken; \
                          use --status scheduled to take those";

impl Controller {
    /// For a list that has come to its end with nothing more.
    pub(super) async fn list_hint(&self, selection: &Selection, scan: &Scan) -> Answer<Option<String>> {
        match selection {
            Selection::Filter(filter) if scan.seqs.is_empty() && scan.next.is_none() => self.misspelt(filter).await,
            _ => Ok(None),
        }
    }

    /// For an action, by the filter as it was given and how many items that took.
    pub(super) async fn action_hint(&self, filter: &Filter, taken: usize) -> Answer<Option<String>> {
        if taken == 0
            && let Some(hint) = self.misspelt(filter).await?
        {
            return Ok(Some(hint));
        }
        // One cause is often shared by broken and retrying items, and whoever names it may mean both.
        let names_a_cause = filter.cause.is_some() || filter.exact_cause.is_some();
        let may_mean_scheduled = match filter.status {
            None => taken == 0 || names_a_cause,
            Some(status) => taken == 0 && status == Status::Broken,
        };
        let scheduled = Filter { status: Some(Status::Scheduled), ..filter.clone() };
        Ok((may_mean_scheduled && !self.matching(&scheduled, 1).await?.is_empty()).then(|| NOT_BROKEN.into()))
    }

    /// A name that is not configured, and that no stored item has either.
    async fn misspelt(&self, filter: &Filter) -> Answer<Option<String>> {
        if [&filter.queue, &filter.service, &filter.connector].iter().all(|name| name.is_none()) {
            return Ok(None);
        }
        let (counts, runtime) = (self.engine.queue.store.counts().await?, self.engine.runtime.load());
        let stored = || counts.iter().filter(|(_, count)| count.total() > 0).map(|(lane, _)| lane);
        let queues = runtime.config.queues.keys().chain(stored().map(|lane| &lane.queue)).map(|name| &**name);
        let targets = |kind| -> BTreeSet<&str> {
            let all = runtime.config.plans.keys().chain(stored().map(|lane| &lane.target));
            all.filter(|target| target.kind() == kind).map(|target| target.name()).collect()
        };
        let names = [
            ("queue", &filter.queue, queues.collect()),
            ("service", &filter.service, targets(TargetKind::Service)),
            ("connector", &filter.connector, targets(TargetKind::Connector)),
        ];
        let unknown = names
            .iter()
            .find_map(|(kind, name, known)| require_known(kind, name.as_ref()?, known.iter().copied()).err());
        Ok(unknown.map(|refusal| refusal.text))
    }
}
