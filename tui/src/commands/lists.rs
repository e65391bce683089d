//! `status`, and the lists that come whole.

use std::collections::BTreeSet;
use std::io;

use chrono::Utc;
use raincheck_common::client::{Client, answer, within};
use raincheck_common::item::Status;
use raincheck_common::overview::Overview;
use raincheck_common::text::visible;
use serde::Serialize;

use super::Output;
use crate::calls::{self, PATIENCE};
use crate::cli::List;
use crate::table::Row;
use crate::words;

const RETRYING: &str = "To list those that are retrying: raincheck items list --status scheduled --cause TEXT";

/// Returns whether there is no warning.
pub async fn status(client: &Client, out: &mut Output) -> anyhow::Result<bool> {
    let overview = calls::overview(client).await?;
    let is_well = overview.warnings.is_empty();
    if out.json {
        out.value(&overview)?;
        return Ok(is_well);
    }
    // Warnings come first and uncut, since a monitor shows the first line.
    for warning in &overview.warnings {
        out.line(visible(&format!("{}  {}: {}", words::level(warning.level), warning.target, warning.text)))?;
    }
    if is_well {
        out.line("OK  nothing needs attention")?;
    }
    let up = words::span((overview.at - overview.started_at).as_seconds_f64());
    out.line("")?;
    out.line(visible(&format!("Node   {}, version {}, up {up}", overview.node, overview.version)))?;
    out.line(visible(&format!("Store  {}", words::store(&overview.store))))?;
    out.line("")?;
    out.table(&overview.queues, overview.at)?;
    out.note(words::staleness(&overview))?;
    Ok(is_well)
}

pub async fn print(client: &Client, list: List, out: &mut Output) -> anyhow::Result<()> {
    let (rpc, context, now) = (&client.rpc, within(PATIENCE), Utc::now());
    let overview = || calls::overview(client);
    let endpoints = async || answer(rpc.endpoints(context).await);
    match list {
        List::Causes => {
            let causes = answer(rpc.causes(context).await)?;
            let is_any_retrying = causes.iter().any(|cause| cause.status == Status::Scheduled);
            out.table(&causes, now)?;
            out.note((is_any_retrying && !out.json).then_some(RETRYING))
        }
        List::Requestors => out.table(&answer(rpc.requestors(context).await)?, now),
        List::Audit { limit } => out.table(&answer(rpc.audit(context, limit).await)?, now),
        List::Queues => part_of(&overview().await?, |all| &all.queues, out),
        List::Pools => part_of(&overview().await?, |all| &all.pools, out),
        List::Agents => part_of(&overview().await?, |all| &all.agents, out),
        List::Listeners => part_of(&overview().await?, |all| &all.listeners, out),
        List::Nodes => part_of(&overview().await?, |all| &all.nodes, out),
        List::Jobs => out.table(&overview().await?.jobs, now),
        List::Connectors => out.table(&endpoints().await?.connectors, now),
        List::Services { package } => {
            let mut services = endpoints().await?.services;
            let packages: BTreeSet<_> = services.iter().map(|service| service.package.clone()).collect();
            services.retain(|service| package.as_ref().is_none_or(|package| service.package == *package));
            out.table(&services, now)?;
            let packages = Vec::from_iter(packages).join(", ");
            let unknown = package.filter(|_| services.is_empty());
            out.note(unknown.map(|name| format!("No service is in a package `{name}`; the packages are: {packages}")))
        }
    }?;
    Ok(())
}

/// Rows that rest on the store.
fn part_of<R: Row + Serialize>(overview: &Overview, part: fn(&Overview) -> &[R], out: &mut Output) -> io::Result<()> {
    out.table(part(overview), overview.at)?;
    out.note(words::staleness(overview))
}
