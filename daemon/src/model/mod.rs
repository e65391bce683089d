//! The plain data that every other module passes around. Nothing here does I/O.

mod body;
pub mod clipboard;
pub mod coding;
mod data;
mod fill;
pub mod form;
pub mod header;
pub mod headers_as_pairs;
mod id;
mod journal;
pub mod json;
mod message;
pub mod multipart;
pub mod number;
mod outcome;
mod parsed;
pub mod path;
mod request;
pub mod secret;
pub mod soap;
mod spelling;
mod target;
mod unreadable;
pub mod xml;

pub use body::{Body, Frames};
pub use clipboard::Clipboard;
pub use coding::MAX_DECODED;
pub use fill::fill;
pub use id::{Digest, ItemId, Minter, digest};
pub use journal::{CallSummary, Journal, JournalEntry, QueuedCall, ReplySummary, StepId};
pub use message::Message;
pub use outcome::{Ending, Failure, Outcome};
pub use parsed::{Data, Root, parsed_bytes};
pub use path::has_dot_segment;
pub use request::{Caller, Reply, Request};
pub use secret::is_credential;
pub use spelling::Spelling;
pub use target::{Lane, Name, Target, TargetKind};
pub use unreadable::{MAX_VALUES, Unreadable};

/// Milliseconds since the Unix epoch, on the store's clock.
pub type Millis = i64;

pub fn millis(span: std::time::Duration) -> Millis {
    // Far enough from the end of the range that sums of times cannot overflow, and still a date.
    const THOUSAND_YEARS: Millis = 1000 * 366 * 86_400_000;
    Millis::try_from(span.as_millis()).map_or(THOUSAND_YEARS, |span| span.min(THOUSAND_YEARS))
}

/// A span that is not positive is zero.
pub fn duration(span: Millis) -> std::time::Duration {
    std::time::Duration::from_millis(span.try_into().unwrap_or(0))
}

pub fn time(at: Millis) -> raincheck_common::Time {
    chrono::DateTime::from_timestamp_millis(at).unwrap_or_default()
}
