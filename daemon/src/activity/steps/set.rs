//! The `set` step, which writes values to the clipboard.

use std::collections::BTreeMap;

use crate::activity::context::{StepContext, StepFailure, StepOutput};
use crate::expr::{Expr, ExprError};
use crate::model::Clipboard;

pub fn run(context: &StepContext<'_>, values: &BTreeMap<String, Expr>) -> Result<StepOutput, StepFailure> {
    let scope = context.scope();
    let set = values.iter().map(|(name, expr)| Ok((name.clone(), expr.value("set", &scope)?)));
    let set = set.collect::<Result<Clipboard, ExprError>>()?;
    let saved = context.step.save.is_some().then(|| set.clone().into());
    let clipboard = Some(context.journal.clipboard.clone().into_iter().chain(set).collect());
    Ok(StepOutput { clipboard, saved, ..StepOutput::default() })
}
