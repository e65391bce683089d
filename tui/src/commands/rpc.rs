//! `rpc`: any method of the control API, by name.

use std::collections::BTreeMap;

use raincheck_common::api::{Answer, ControlRequest};
use raincheck_common::client::Client;
use serde_json::value::RawValue;

use super::Output;
use crate::calls::UNHURRIED;
use crate::cli::usage;
use crate::{input, words};

/// Checks the call here, because the daemon can only hang up on one that it cannot read.
pub fn request(method: &str, arguments: String) -> anyhow::Result<ControlRequest> {
    let arguments = if arguments == "-" { input::text(arguments.as_ref())? } else { arguments };
    let arguments: &RawValue =
        serde_json::from_str(&arguments).map_err(|cause| usage(format!("the arguments are not JSON: {cause}")))?;
    let tagged = serde_json::to_string(&BTreeMap::from([(words::capitalised(&method.to_lowercase()), arguments)]))?;
    serde_json::from_str(&tagged).map_err(|cause| usage(format!("cannot call {method}: {cause}")))
}

pub async fn send(client: &Client, request: ControlRequest, out: &mut Output) -> anyhow::Result<()> {
    let tagged = serde_json::to_string(&client.send(UNHURRIED, request).await?)?;
    let answers: BTreeMap<&str, Answer<&RawValue>> = serde_json::from_str(&tagged)?;
    answers.into_values().try_for_each(|answer| Ok(out.value(&answer?)?))
}
