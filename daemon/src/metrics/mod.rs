//! Counting and timing. Recording is a lock and a few additions, so watching never slows the work.

mod health;
mod meter;
mod prometheus;

pub use health::{Fate, Health};
pub use meter::{Mark, Meter, Totals};
pub use prometheus::Snapshot;
