//! One attempt: its steps and their verdicts.
//!
//! A waiting caller and an agent run the same code. It never writes to the store: it returns an
//! [`Outcome`](crate::model::Outcome), and whoever ran it commits that whole.

mod attempt;
mod engine;
mod forward;
mod identify;
mod location;
mod lookup;
mod retry_after;
mod runtime;
mod steps;
mod verdict;

pub use attempt::{Attempt, Waiting};
pub use engine::{Engine, Listening};
pub use lookup::Found;
pub use runtime::Runtime;
pub use steps::order_key;
pub use verdict::{fate_of, is_worth_retrying};
