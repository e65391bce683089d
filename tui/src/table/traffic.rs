//! Services and connectors.

use raincheck_common::overview::{Connector, Service};

use super::Shape::{Number, Prose, Word};
use super::{Cell, Column, Row, column};
use crate::style::{BAD, CAUTION, FAINT, GOOD};

impl Row for Service {
    const COLUMNS: &[Column<Self>] = &[
        column("NAME", Word, 0, |s, _| Cell::text(&s.name)),
        column("PACKAGE", Word, 3, |s, _| Cell::text(&s.package)),
        column("MODE", Word, 2, |s, _| Cell::text(&s.mode)),
        column("REQ/s", Number, 0, |s, _| Cell::amount(s.traffic.per_second)),
        column("P50", Number, 1, |s, _| Cell::millis(s.traffic.p50_ms)),
        column("P99", Number, 0, |s, _| Cell::millis(s.traffic.p99_ms)),
        column("ERRORS", Number, 0, |s, _| Cell::share(s.traffic.error_share).alarming(BAD)),
        column("QUEUED", Number, 1, |s, _| Cell::share(s.traffic.queued_share)),
        column("TOTAL", Number, 5, |s, _| Cell::count(s.traffic.total)),
        column("ENDPOINT", Prose, 4, |s, _| Cell::text(&s.endpoint).styled(FAINT)),
    ];

    fn id(&self) -> String {
        self.name.clone()
    }
}

impl Row for Connector {
    const COLUMNS: &[Column<Self>] = &[
        column("NAME", Word, 0, |c, _| Cell::text(&c.name)),
        column("BREAKER", Word, 0, |c, _| match c.breaker.as_deref() {
            None => Cell::default(),
            Some("closed") => Cell::text("closed").styled(GOOD),
            Some("open") => Cell::text("OPEN").styled(BAD.bold()),
            Some(other) => Cell::text(other).styled(CAUTION),
        }),
        column("MODE", Word, 3, |c, _| Cell::text(&c.mode)),
        column("CALLS/s", Number, 0, |c, _| Cell::amount(c.traffic.per_second)),
        column("P50", Number, 1, |c, _| Cell::millis(c.traffic.p50_ms)),
        column("P99", Number, 0, |c, _| Cell::millis(c.traffic.p99_ms)),
        column("ERRORS", Number, 0, |c, _| Cell::share(c.traffic.error_share).alarming(BAD)),
        column("LIMIT", Number, 2, |c, _| Cell::maybe(c.rate)),
        column("TOTAL", Number, 5, |c, _| Cell::count(c.traffic.total)),
        column("URL", Prose, 4, |c, _| Cell::text(&c.url).styled(FAINT)),
    ];

    fn id(&self) -> String {
        self.name.clone()
    }
}
