//! A request's life, whatever protocol brought it: admitted, then run now or stored, then answered.
//!
//! A protocol only translates. It hands [`submit`] a [`Submission`], and writes the [`Answered`] in its own way. A
//! broker's message, which has no caller to hand a failure to, goes to [`take`] instead.

mod admit;
mod answer;
mod keys;
mod line;
mod repeat;
mod submit;
mod trial;
mod unattended;

pub use answer::{Answer, Answered, Problem, Row, note_refusal, refuse, stored_answer};
pub use line::{Line, Untaken};
pub use submit::{Submission, submit};
pub use trial::{Tried, trial};
pub use unattended::{Taken, queue_call, take};
