//! Checking the names that operators type.

use raincheck_common::api::{Answer, RefusalCode};
use raincheck_common::overview::Agent;

use crate::expr::suggest;

/// Refuses a name that is not among `known`, with the nearest that is.
pub fn require_known<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a str> + Clone) -> Answer<()> {
    if known.clone().any(|known| known == name) {
        return Ok(());
    }
    Err(RefusalCode::NotFound.because(format!("there is no {kind} `{name}`{}", suggest(name, known))))
}

/// Checks the name of an agent or a listener, and that `node` has it.
pub fn require_on(kind: &str, rows: &[Agent], name: &str, node: Option<&str>) -> Answer<()> {
    require_known(kind, name, rows.iter().map(|row| row.name.as_str()))?;
    let nodes = rows.iter().filter(|row| row.name == name).map(|row| row.node.as_str());
    node.map_or(Ok(()), |node| require_known(&format!("live node with this {kind} named"), node, nodes))
}
