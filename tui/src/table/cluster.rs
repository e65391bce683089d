//! The rows of an overview.

use chrono::TimeDelta;
use raincheck_common::overview::{Agent, AgentState, Node, NodeState, Pool, Queue, Requestor, Warning};

use super::Shape::{Gauge, History, Id, Number, Prose, Word};
use super::{Cell, Column, Row, column, id_of};
use crate::style::{self, ACCENT, BAD, CAUTION, FAINT, GOOD};
use crate::words;

/// An agent's last error stays listed, but is alarming only for this long.
const RECENT: TimeDelta = TimeDelta::minutes(5);

impl Row for Warning {
    const COLUMNS: &[Column<Self>] = &[
        column("LEVEL", Word, 0, |w, _| Cell::text(words::level(w.level)).styled(style::of_level(w.level))),
        column("TARGET", Word, 0, |w, _| Cell::text(&w.target)),
        column("WARNING", Prose, 0, |w, _| Cell::text(&w.text)),
    ];

    fn id(&self) -> String {
        id_of(&[&self.target, &format!("{:?}", self.code), self.cause.as_deref().unwrap_or_default()])
    }
}

impl Row for Queue {
    const COLUMNS: &[Column<Self>] = &[
        column("NAME", Word, 0, |q, _| Cell::text(&q.name)),
        column("STATE", Word, 0, |q, _| match (q.paused, q.limited) {
            (true, _) => Cell::text("PAUSED").styled(CAUTION.bold()),
            (_, true) => Cell::text("limited").styled(CAUTION),
            _ => Cell::text("running").styled(GOOD),
        }),
        column("SCHEDULED", Number, 0, |q, _| Cell::out_of(q.scheduled, q.max_depth)),
        column("BLOCKED", Number, 7, |q, _| Cell::count(q.blocked).alarming(CAUTION)),
        column("RUNNING", Number, 4, |q, _| Cell::count(q.running)),
        column("BROKEN", Number, 0, |q, _| Cell::count(q.broken).alarming(BAD)),
        column("IN/s", Number, 2, |q, _| Cell::amount(q.in_per_second)),
        column("OUT/s", Number, 2, |q, _| Cell::amount(q.out_per_second)),
        column("OLDEST", Number, 1, |q, _| Cell::span(q.oldest_seconds)),
        column("DRAINS IN", Number, 5, |q, _| q.drain_seconds.map(Cell::span).unwrap_or_default()),
        column("LIMITS", Word, 6, |q, _| {
            let rate = q.rate.map(|rate| format!(", {rate}")).unwrap_or_default();
            Cell::text(format!("{} at once{rate}", q.concurrency)).styled(if q.limited { CAUTION } else { FAINT })
        }),
        column("DEPTH 5m", History, 3, |q, _| Cell::history(q.history.iter().map(|at| at.depth as f64).collect())),
    ];

    fn id(&self) -> String {
        self.name.clone()
    }
}

impl Row for Pool {
    const COLUMNS: &[Column<Self>] = &[
        column("PACKAGE", Word, 0, |p, _| Cell::text(&p.package)),
        column("KIND", Word, 0, |p, _| Cell::text(p.kind.name())),
        column("NODE", Word, 1, |p, _| Cell::text(&p.node).styled(FAINT)),
        column("IN USE", Gauge, 3, |p, _| {
            p.max_active.map(|most| Cell::gauge(p.active, most).styled_if(p.active >= most, BAD)).unwrap_or_default()
        }),
        column("ACTIVE", Number, 0, |p, _| Cell::out_of(p.active, p.max_active)),
        column("IDLE", Number, 1, |p, _| Cell::count(p.idle)),
        column("WAITING", Number, 0, |p, _| Cell::count(p.waiting).alarming(BAD)),
        column("TIMEOUTS", Number, 2, |p, _| Cell::count(p.timeouts).alarming(CAUTION)),
        column("MAX WAIT", Number, 4, |p, _| Cell::millis(Some(p.longest_wait_ms as f64))),
        column("REQ/s", Number, 5, |p, _| Cell::amount(p.per_second)),
        column("CREATED", Number, 6, |p, _| Cell::count(p.created)),
        column("SERVED", Number, 7, |p, _| Cell::count(p.served)),
        column("SESSIONS", Number, 8, |p, _| Cell::count(p.sessions)),
        column("REFUSED", Number, 8, |p, _| Cell::count(p.refused).alarming(CAUTION)),
    ];

    fn id(&self) -> String {
        id_of(&[&self.package, self.kind.name(), &self.node])
    }
}

impl Row for Requestor {
    const COLUMNS: &[Column<Self>] = &[
        column("ID", Word, 0, |r, _| Cell::text(&r.id)),
        column("PACKAGE", Word, 1, |r, _| Cell::text(&r.package)),
        column("KIND", Word, 4, |r, _| Cell::text(r.kind.name())),
        column("NODE", Word, 5, |r, _| Cell::text(&r.node).styled(FAINT)),
        column("STATE", Word, 0, |r, _| Cell::text(&r.state).styled(if r.state == "idle" { FAINT } else { ACCENT })),
        column("FOR", Number, 0, |r, _| Cell::span(r.seconds)),
        column("SERVICE", Word, 1, |r, _| Cell::maybe(r.service.as_ref())),
        column("STEP", Word, 2, |r, _| Cell::maybe(r.step.as_ref())),
        column("ITEM", Id, 3, |r, _| Cell::maybe(r.item.as_ref())),
        column("WORKER", Number, 6, |r, _| Cell::maybe(r.worker_pid)),
        column("SERVED", Number, 6, |r, _| Cell::count(r.served)),
    ];

    fn id(&self) -> String {
        self.id.clone()
    }
}

impl Row for Agent {
    const COLUMNS: &[Column<Self>] = &[
        column("NAME", Word, 0, |a, _| Cell::text(&a.name)),
        column("NODE", Word, 1, |a, _| Cell::text(&a.node).styled(FAINT)),
        column("STATE", Word, 0, |a, _| match a.state {
            AgentState::Running => Cell::text("running").styled(GOOD),
            AgentState::Stopped => Cell::text("STOPPED").styled(CAUTION.bold()),
        }),
        column("TAKES FROM", Word, 4, |a, _| Cell::text(a.queues.join(","))),
        column("SCHEDULE", Word, 5, |a, _| Cell::maybe(a.schedule.as_ref())),
        column("LAST RUN", Number, 3, |a, now| Cell::relative(a.last_run_at, now)),
        column("NEXT RUN", Number, 2, |a, now| Cell::relative(a.next_run_at, now)),
        column("LAST ERROR", Prose, 1, |a, now| match (&a.last_error, a.last_error_at) {
            (Some(error), Some(at)) => Cell::text(format!("{}: {error}", words::relative(at, now)))
                .styled(if now - at < RECENT { BAD } else { FAINT }),
            (error, _) => Cell::maybe(error.as_ref()).styled(BAD),
        }),
    ];

    fn id(&self) -> String {
        id_of(&[&self.name, &self.node])
    }
}

impl Row for Node {
    const COLUMNS: &[Column<Self>] = &[
        column("NAME", Word, 0, |n, _| Cell::text(&n.name)),
        column("STATE", Word, 0, |n, _| match n.state {
            NodeState::Live => Cell::text("live").styled(GOOD),
            NodeState::Draining => Cell::text("DRAINING").styled(CAUTION.bold()),
            NodeState::Lost => Cell::text("LOST").styled(BAD.bold()),
        }),
        column("VERSION", Word, 1, |n, _| Cell::text(&n.version)),
        column("CONFIG", Word, 2, |n, _| Cell::text(&n.config_hash)),
        column("STARTED", Number, 3, |n, now| Cell::relative(Some(n.started_at), now)),
        column("SEEN", Number, 3, |n, now| Cell::relative(Some(n.seen_at), now)),
    ];

    fn id(&self) -> String {
        self.name.clone()
    }
}
