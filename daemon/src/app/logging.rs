//! The log: text or JSON on standard error, or fields in the journal.

use std::collections::HashMap;
use std::io::stderr;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::{Event, Level, Subscriber};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

#[derive(clap::Args)]
pub struct Logging {
    /// The least severe lines to log: error, warn, info or debug
    #[arg(long, env = "RAINCHECK_LOG", value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    /// How to log [default: journal under systemd, else text]
    #[arg(long, env = "RAINCHECK_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Journal,
}

impl Logging {
    /// Libraries are left out: they log what they are sent, which may be a secret.
    pub fn start(self) -> anyhow::Result<()> {
        let lines = || tracing_subscriber::fmt::layer().with_writer(stderr).with_ansi(false).with_target(false);
        let journal = || {
            let priorities = PriorityMappings { info: Priority::Informational, ..PriorityMappings::new() };
            let layer = tracing_journald::layer()?.with_field_prefix(Some("RAINCHECK".into()));
            std::io::Result::Ok(layer.with_priority_mappings(priorities).boxed())
        };
        let output = match self.log_format {
            Some(Format::Json) => lines().json().flatten_event(true).boxed(),
            Some(Format::Journal) => journal().context("cannot reach the journal")?,
            None if stderr_is_the_journal() => journal().unwrap_or_else(|_| lines().boxed()),
            Some(Format::Text) | None => lines().boxed(),
        };
        let ours = Targets::new().with_target("raincheckd", self.log_level);
        tracing_subscriber::registry().with(output).with(ours).with(Damper::default()).init();
        Ok(())
    }
}

/// The variable alone may have been inherited by a daemon whose output goes elsewhere.
fn stderr_is_the_journal() -> bool {
    let stream = nix::sys::stat::fstat(stderr()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// Keeps a fault that strikes every request from flooding the log. Lines that only inform, such as the audit trail,
/// always pass.
#[derive(Default)]
struct Damper(Mutex<HashMap<Identifier, (Instant, u32)>>);

impl Damper {
    /// From one place in the code, in a minute.
    const MOST: u32 = 30;
}

impl<S: Subscriber> Layer<S> for Damper {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        if *event.metadata().level() > Level::WARN {
            return true;
        }
        let (mut places, now) = (self.0.lock(), Instant::now());
        let (since, count) = places.entry(event.metadata().callsite()).or_insert((now, 0));
        if now - *since >= Duration::from_secs(60) {
            (*since, *count) = (now, 0);
        }
        *count = count.saturating_add(1);
        *count <= Self::MOST
    }
}
