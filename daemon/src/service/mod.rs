//! A request's life, whatever protocol brought it: admitted, then run now or stored, then answered.
//!
//! A protocol only translates. It hands [`submit`] a [`Submission`], and writes the [`Answered`] in its own way.

mod admit;
mod answer;
mod repeat;
mod submit;
mod trial;

pub use answer::{Answer, Answered, Problem, Row, refuse, stored_answer};
pub use submit::{Submission, submit};
pub use trial::{Tried, trial};
