//! The plain data that every other module passes around. Nothing here does I/O.

mod fill;
pub mod header;
mod id;
pub mod json;
mod message;
mod outcome;
mod parsed;
mod request;
pub mod soap;
mod target;
pub mod xml;

pub use fill::fill;
pub use id::{Digest, ItemId, Minter, digest};
pub use message::{MAX_DECODED, Message, Unreadable, headers_as_pairs};
pub use outcome::{Checkpoint, Clipboard, Ending, Failure, Outcome, QueuedCall};
pub use parsed::{Data, MAX_VALUES, parsed_bytes};
pub use request::{Caller, Reply, Request, has_dot_segment, is_credential};
pub use target::{Lane, Name, Target, TargetKind};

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
