//! Warnings about one queue.

use raincheck_common::numbers::{amount, count, several, span};
use raincheck_common::overview::{Agent, AgentState, Queue, Warning, WarningCode as Code};

use super::{Evidence, critical, warn};
use crate::store::CauseCount;

pub const RULES: &[fn(&Evidence<'_>, &Queue) -> Option<Warning>] =
    &[full, held_up, too_old, growing, retrying, breaking, key_blocked];

impl Evidence<'_> {
    fn agents_of(&self, queue: &Queue) -> impl Iterator<Item = &Agent> {
        self.overview.agents.iter().filter(|agent| agent.queues.contains(&queue.name))
    }

    /// Whether something should be taking its items just now.
    fn is_drained(&self, queue: &Queue) -> bool {
        let is_at_work = |agent: &Agent| agent.state == AgentState::Running && agent.schedule.is_none();
        !queue.paused && self.agents_of(queue).any(is_at_work)
    }

    fn causes_in(&self, queue: &Queue, broken: bool) -> impl Iterator<Item = &CauseCount> {
        self.causes.iter().filter(move |cause| *cause.queue == queue.name && cause.broken == broken)
    }
}

fn about(queue: &Queue, code: Code, text: String) -> Warning {
    warn(code, "queue", &queue.name, text)
}

fn caused_by(cause: &CauseCount, warning: Warning) -> Warning {
    Warning { cause: Some(cause.cause.clone()), ..warning }
}

fn full(_: &Evidence<'_>, queue: &Queue) -> Option<Warning> {
    let most = queue.max_depth.filter(|most| queue.scheduled + queue.running >= *most)?;
    let text = format!("is at its max_depth of {}, so new requests get 503", count(most));
    Some(critical(about(queue, Code::QueueFull, text)))
}

fn held_up(evidence: &Evidence<'_>, queue: &Queue) -> Option<Warning> {
    let waiting = (queue.scheduled > 0).then(|| several(queue.scheduled, "item"))?;
    if queue.paused {
        return Some(about(queue, Code::QueuePaused, format!("is paused with {waiting} waiting")));
    }
    if evidence.agents_of(queue).any(|agent| agent.state == AgentState::Running) {
        return None;
    }
    let Some(agent) = evidence.agents_of(queue).next() else {
        let text = format!("has {waiting} waiting, and its agent is on no live node");
        return Some(about(queue, Code::AgentStopped, text));
    };
    let text = format!("is stopped with {waiting} waiting in {}", queue.name);
    Some(warn(Code::AgentStopped, "agent", &agent.name, text))
}

fn too_old(evidence: &Evidence<'_>, queue: &Queue) -> Option<Warning> {
    if !evidence.is_drained(queue) || queue.oldest_seconds <= evidence.limits.oldest.0.as_secs_f64() {
        return None;
    }
    let waited = format!("its oldest item has waited {}", span(queue.oldest_seconds));
    Some(match queue.drain_seconds.map(span) {
        Some(left) => about(queue, Code::OldestTooOld, format!("{waited}; it will be empty in about {left}")),
        None => critical(about(queue, Code::OldestTooOld, format!("{waited}, and it is not shrinking"))),
    })
}

fn growing(evidence: &Evidence<'_>, queue: &Queue) -> Option<Warning> {
    let ((growing_for, rate), limits) = (*evidence.growth.get(&queue.name)?, evidence.limits);
    let failing = evidence.causes_in(queue, false).next();
    // Calls that are only waiting out their `delay` are no backlog.
    let is_behind = queue.oldest_seconds >= 1.0 || failing.is_some();
    let is_growing = rate > 0.0 && growing_for >= limits.growing.0 && queue.scheduled >= limits.backlog;
    if !(evidence.is_drained(queue) && is_behind && is_growing) {
        return None;
    }
    let (backlog, rate, growing_for) = (count(queue.scheduled), amount(rate), span(growing_for.as_secs_f64()));
    let text = format!("its backlog of {backlog} has grown by {rate}/s for {growing_for}");
    Some(match failing {
        Some(cause) => caused_by(cause, about(queue, Code::BacklogGrowing, format!("{text}: {}", cause.cause))),
        None => about(queue, Code::BacklogGrowing, text),
    })
}

fn retrying(evidence: &Evidence<'_>, queue: &Queue) -> Option<Warning> {
    let (cause, stuck_for) = evidence.causes_in(queue, false).find_map(|cause| {
        let stuck_for = evidence.retrying_for.get(&(cause.queue.clone(), cause.cause.clone()))?;
        (*stuck_for > evidence.limits.oldest.0).then(|| (cause, span(stuck_for.as_secs_f64())))
    })?;
    // One outage is one warning: a growing backlog already names the cause of its retries.
    let is_named = growing(evidence, queue).is_some_and(|growing| growing.cause.as_ref() == Some(&cause.cause));
    let text = format!("{} retrying for {stuck_for} with no headway: {}", several(cause.count, "item"), cause.cause);
    (evidence.is_drained(queue) && !is_named).then(|| caused_by(cause, about(queue, Code::ItemsRetrying, text)))
}

fn breaking(evidence: &Evidence<'_>, queue: &Queue) -> Option<Warning> {
    let top = evidence.causes_in(queue, true).next().filter(|_| queue.broken >= evidence.limits.broken)?;
    let broken = several(queue.broken, "item");
    let text = if top.count >= queue.broken {
        format!("{broken} broken: {}", top.cause)
    } else {
        format!("{broken} broken, {} of them by {}", count(top.count), top.cause)
    };
    Some(caused_by(top, about(queue, Code::ItemsBreaking, text)))
}

fn key_blocked(evidence: &Evidence<'_>, queue: &Queue) -> Option<Warning> {
    let text = match *evidence.blocking_keys.get(queue.name.as_str())? {
        1 => "a broken item is holding up later items with its key".into(),
        many => format!("{} broken items are holding up later items with their keys", count(many)),
    };
    Some(critical(about(queue, Code::KeyBlocked, text)))
}
