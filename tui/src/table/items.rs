//! Items, their causes, and what operators have done.

use raincheck_common::change::{AuditEntry, Job, JobState};
use raincheck_common::item::{Cause, Item, Status};

use super::Shape::{Gauge, Id, Number, Prose, Word};
use super::{Cell, Column, Row, column, id_of};
use crate::style::{self, ACCENT, BAD, CAUTION, FAINT, GOOD, STRONG};
use crate::words;

impl Row for Item {
    const COLUMNS: &[Column<Self>] = &[
        column("ID", Id, 0, |i, _| Cell::text(&i.id)),
        column("STATUS", Word, 0, |i, _| Cell::text(i.status).styled(style::of_status(i.status))),
        column("SERVICE", Word, 0, |i, _| Cell::text(i.target())),
        column("QUEUE", Word, 5, |i, _| Cell::text(&i.queue)),
        column("KEY", Word, 6, |i, _| Cell::maybe(i.key.as_ref())),
        column("TRIES", Number, 3, |i, _| Cell::count(i.attempts.into())),
        column("ACCEPTED", Number, 2, |i, now| Cell::relative(Some(i.created_at), now)),
        column("NEXT", Number, 4, |i, now| match (&i.blocked_by, i.next_attempt_at) {
            (Some(_), _) => Cell::text("blocked").styled(CAUTION),
            (_, Some(due)) if due <= now => Cell::text("due"),
            (_, due) => Cell::relative(due, now),
        }),
        column("ERROR", Prose, 1, |i, _| Cell::maybe(i.error.as_ref())),
    ];

    fn id(&self) -> String {
        self.id.clone()
    }
}

impl Row for Cause {
    const COLUMNS: &[Column<Self>] = &[
        column("ITEMS", Number, 0, |c, _| Cell::count(c.count).styled(STRONG)),
        column("STATUS", Word, 0, |c, _| match c.status {
            Status::Scheduled => Cell::text("retrying").styled(CAUTION),
            other => Cell::text(other).styled(style::of_status(other)),
        }),
        column("QUEUE", Word, 0, |c, _| Cell::text(&c.queue)),
        column("FIRST", Number, 2, |c, now| Cell::relative(Some(c.first_at), now)),
        column("LAST", Number, 1, |c, now| Cell::relative(Some(c.last_at), now)),
        column("CAUSE", Prose, 0, |c, _| Cell::text(&c.cause)),
    ];

    fn id(&self) -> String {
        id_of(&[&self.queue, &self.status.to_string(), &self.cause])
    }
}

impl Row for Job {
    const COLUMNS: &[Column<Self>] = &[
        column("ID", Word, 2, |j, _| Cell::text(j.id)),
        column("ACTION", Word, 0, |j, _| Cell::text(j.action.verb())),
        column("WHO", Word, 1, |j, _| Cell::text(&j.who)),
        column("STATE", Word, 0, |j, _| match j.state {
            JobState::Prepared => Cell::text("prepared").styled(FAINT),
            JobState::Running => Cell::text("running").styled(ACCENT),
            JobState::Finished => Cell::text("finished").styled(GOOD),
            JobState::Stopped => Cell::text("stopped").styled(CAUTION),
            JobState::Failed => Cell::text("FAILED").styled(BAD.bold()),
        }),
        column("PROGRESS", Gauge, 3, |j, _| Cell::gauge(j.done + j.skipped, j.total)),
        column("DONE", Number, 0, |j, _| Cell::out_of(j.done, Some(j.total))),
        column("SKIPPED", Number, 1, |j, _| Cell::count(j.skipped)),
        column("ERROR", Prose, 1, |j, _| Cell::maybe(j.error.as_ref()).styled(BAD)),
    ];

    fn id(&self) -> String {
        self.id.to_string()
    }
}

impl Row for AuditEntry {
    const COLUMNS: &[Column<Self>] = &[
        column("AT", Word, 0, |a, _| Cell::text(words::moment(a.at))),
        column("WHO", Word, 0, |a, _| Cell::text(&a.who)),
        column("NODE", Word, 1, |a, _| Cell::text(&a.node).styled(FAINT)),
        column("ACTION", Word, 0, |a, _| Cell::text(&a.action).styled(ACCENT)),
        column("TARGET", Prose, 0, |a, _| Cell::text(&a.target)),
    ];

    fn id(&self) -> String {
        id_of(&[&self.at.to_rfc3339(), &self.who, &self.action, &self.target])
    }
}
