//! One attempt: its steps and their verdicts.
//!
//! It never writes to the store. It returns an [`Outcome`](crate::model::Outcome), which the runner commits whole.

mod attempt;
mod context;
mod engine;
mod identify;
mod judge;
mod lookup;
mod retry_after;
mod runtime;
mod send;
mod steps;
mod verdict;

pub use attempt::Attempt;
pub use context::{Setting, Waiting};
pub use engine::{Engine, Listening};
pub use runtime::Runtime;
pub use steps::order_key;
pub use verdict::{fate_of, is_worth_retrying};
