//! A rig that drives the real programs from outside, on loopback.
//!
//! Everything blocks, panics with the cause when it cannot go on, and cleans up when dropped, so a test is a plain
//! `#[test]` function:
//!
//! ```text
//! let backend = Backend::start();
//! backend.script([423, 200]);
//! let daemon = Daemon::start(Front::new(&backend, "queue-on-error"));
//! let id = daemon.submit("/loans/7", json!({ "status": "closed" }));
//! assert_eq!(daemon.succeeded(&id).attempts, 2);
//! ```
//!
//! | Variable | Effect |
//! | --- | --- |
//! | `RAINCHECK_STORE=postgres` | Each daemon that names no store gets a database on one throwaway PostgreSQL |
//! | `RAINCHECK_BIN=FOLDER` | Tests the `raincheckd` and `raincheck` in that folder |

#![allow(clippy::unwrap_used, reason = "a panic is how the rig fails a test")]

mod access;
mod backend;
mod bank;
mod certificates;
mod client;
mod clock;
mod control;
mod daemon;
mod disk;
mod front;
mod link;
mod message;
mod outside;
mod pooler;
mod port;
mod postgres;
mod programs;
mod rabbit;
mod raw;
mod soap;
mod terminal;
mod wait;

pub use access::operator;
pub use backend::{Answer, Backend, Gate};
pub use bank::Bank;
pub use certificates::{Authority, Identity};
pub use client::{Client, Request};
pub use clock::Clock;
pub use daemon::Daemon;
pub use disk::{Disk, LOG, STORE};
pub use front::Front;
pub use link::Link;
pub use message::{Call, Content, Reply};
pub use nix::sys::signal::Signal;
pub use outside::{Server, in_venv};
pub use pooler::Pooler;
pub use port::{Port, free_port};
pub use postgres::{Database, Postgres, on_postgres};
pub use programs::{Ran, Words, build_programs, in_shell, raincheck, raincheckd, run, run_within};
pub use rabbit::{Mailbox, Rabbit};
pub use raw::{Raw, RawBackend, Wire};
pub use soap::Soap;
pub use terminal::Terminal;
pub use wait::{PATIENCE, block_on, in_parallel, millis, runtime, stays, until, until_equal, until_within};

/// What nearly every test wants.
pub mod prelude {
    pub use raincheck_common::item::{Reason, Status, Verdict};
    pub use raincheck_common::overview::WarningCode;
    pub use serde_json::{Value, json};

    pub use crate::*;
}
