//! The kinds of step, one in each file.
//!
//! To add a kind, give it a variant of `config::Action`, a file here, and an arm in [`run`].

mod call;
mod forward;
mod item;
mod location;
mod set;
mod worker;

pub use call::order_key;

use super::context::{StepContext, StepFailure, StepOutput};
use crate::config::Action;
use crate::package::Requestor;

/// The rarer kinds are boxed, to keep small the future that every request carries.
pub async fn run(context: &StepContext<'_>, requestor: Option<&mut Requestor>) -> Result<StepOutput, StepFailure> {
    match &context.step.action {
        Action::Forward { connector, path, headers } => forward::run(context, connector, path.as_ref(), headers).await,
        Action::Call(call) => Box::pin(call::run(context, call)).await,
        Action::Worker { activity } => Box::pin(worker::run(context, activity, requestor)).await,
        Action::Set(values) => set::run(context, values),
        Action::Item(id) => Box::pin(item::run(context, id)).await,
    }
}
