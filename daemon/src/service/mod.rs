//! A request's life, whatever protocol brought it. `request` tells it from top to bottom.
//!
//! A protocol only translates. It hands [`submit`] a [`Submission`], and writes the [`Answered`] in its own way.

mod admit;
mod answer;
mod dry_run;
mod keys;
mod message_order;
mod origin;
mod repeat;
mod request;

pub use answer::{Answer, Answered, Problem, Row, Untaken, note_refusal, refuse, stored_answer};
pub use dry_run::{DryRun, dry_run};
pub use message_order::MessageOrder;
pub use origin::Origin;
pub use request::{Submission, submit};
