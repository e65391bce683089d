//! One attempt: its steps and their verdicts.
//!
//! A waiting caller and an agent run the same code. It never writes to the store: it returns an
//! [`Outcome`](crate::model::Outcome), and whoever ran it commits that whole.

mod attempt;
mod engine;
mod lookup;
mod runtime;
mod steps;
mod verdict;

pub use attempt::Attempt;
pub use engine::{Engine, Listening};
pub use lookup::Found;
pub use runtime::Runtime;
pub use steps::order_key;
pub use verdict::is_worth_retrying;
