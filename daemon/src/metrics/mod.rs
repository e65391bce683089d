//! Counting and timing. Recording is a lock and a few additions, so watching never slows the work.

mod meter;
mod prometheus;

pub use meter::{Mark, Meter, Totals};
pub use prometheus::Snapshot;
