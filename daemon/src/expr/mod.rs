//! CEL expressions and the templates made of them.

mod convert;
mod expression;
mod fields;
mod functions;
mod numbers;
mod patterns;
mod reads;
mod rewrite;
mod scope;
mod template;
mod types;
mod values;

#[cfg(test)]
mod tests;

pub use expression::{Decision, Expr, ExprError};
pub use scope::{Scope, reply_document, request_document};
pub use template::{CatchAll, Escape, Template};

/// `"; did you mean `x`?"` for the candidate nearest to `name`, or nothing if there are none.
pub fn suggest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let name = name.to_lowercase();
    let likeness = |candidate: &&str| strsim::jaro_winkler(&name, &candidate.to_lowercase());
    let nearest = candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    nearest.map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default()
}
