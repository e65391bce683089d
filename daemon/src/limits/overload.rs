//! The record of each time that a limit turned someone away or held them up.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Long enough for a scrape, or an operator, to see it.
const REMEMBERED: Duration = Duration::from_secs(30);

static RECORDS: Mutex<[(u64, Option<Instant>); Overload::ALL.len()]> = Mutex::new([(0, None); _]);

#[derive(Clone, Copy, Debug)]
pub enum Overload {
    Connections,
    Descriptors,
    RequestMemory,
    ReplyMemory,
    ControlConnections,
}

impl Overload {
    pub const ALL: [Self; 5] =
        [Self::Connections, Self::Descriptors, Self::RequestMemory, Self::ReplyMemory, Self::ControlConnections];

    pub fn note(self) {
        let (count, last) = &mut RECORDS.lock()[self as usize];
        (*count, *last) = (*count + 1, Some(Instant::now()));
    }

    pub fn count(self) -> u64 {
        RECORDS.lock()[self as usize].0
    }

    pub fn is_recent(self) -> bool {
        RECORDS.lock()[self as usize].1.is_some_and(|last| last.elapsed() < REMEMBERED)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Connections => "connections",
            Self::Descriptors => "descriptors",
            Self::RequestMemory => "request-memory",
            Self::ReplyMemory => "reply-memory",
            Self::ControlConnections => "control-connections",
        }
    }

    pub fn effect(self) -> &'static str {
        match self {
            Self::Connections => "is at its max_connections, so new callers get 503",
            Self::Descriptors => "is out of file descriptors, so new connections wait",
            Self::RequestMemory => "holds its max_buffered of requests, so long ones get 503",
            Self::ReplyMemory => "holds its max_buffered of backends' replies, so long ones wait",
            Self::ControlConnections => "has too many control connections, so new ones are closed",
        }
    }
}
