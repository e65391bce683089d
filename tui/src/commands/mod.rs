//! The scripted commands.

mod act;
mod items;
mod lists;
mod output;
mod rpc;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;
use raincheck_common::client::{Client, answer, within};
use raincheck_common::data::Data;
use raincheck_common::trial::{Call, TrialRequest};

pub use self::output::Output;
use crate::calls::{self, PATIENCE, UNHURRIED};
use crate::cli::{Cli, Command, Daemon, Intent, Message};
use crate::{document, input, job, words};

pub async fn run(command: Command, daemon: &Daemon, json: bool) -> anyhow::Result<ExitCode> {
    let mut out = Output::new(json);
    let passed = perform(command.intent()?, daemon, &mut out).await;
    let flushed = out.finish();
    let passed = passed?;
    flushed?;
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns false if the command ran and its answer was no.
async fn perform(intent: Intent, daemon: &Daemon, out: &mut Output) -> anyhow::Result<bool> {
    let connect = async || anyhow::Ok(Client::connect(&daemon.address()?).await?);
    match intent {
        Intent::Status { check } => return Ok(lists::status(&connect().await?, out).await? || !check),
        Intent::Wait { id, timeout } => return items::wait(&connect().await?, id, timeout, out).await,
        Intent::Act(act) => act::run(&connect().await?, act, out).await?,
        Intent::List(list) => lists::print(&connect().await?, list, out).await?,
        Intent::Items { filter, limit, oldest_first } => {
            items::list(&connect().await?, filter.into(), limit, oldest_first, out).await?
        }
        Intent::Show { id } => items::show(&connect().await?, id, out).await?,
        Intent::Edit { id, body } => items::edit(&connect().await?, id, input::bytes(&body)?, out).await?,
        Intent::Export { selection, output } => items::export(&connect().await?, selection, output, out).await?,
        Intent::Import { file } => items::import(&connect().await?, input::lines(&file)?, out).await?,
        Intent::Rpc { method, arguments } => {
            let request = rpc::request(&method, arguments)?;
            rpc::send(&connect().await?, request, out).await?;
        }
        Intent::Change(asked) => {
            let changed = calls::change(&connect().await?, asked).await?;
            out.say(&changed, &changed.text)?;
        }
        Intent::StopJob { id } => {
            let job = job::stop(&connect().await?, id).await?;
            out.say(&job, &words::progress(&job))?;
        }
        Intent::Call { connector, message: Message { method, path, headers, data }, delay } => {
            let delay_ms = delay.as_millis().try_into().context("that delay is too long")?;
            let call = Call { connector, method, path, headers, body: body(data.as_deref())?, delay_ms };
            let receipt = answer(connect().await?.rpc.call(within(PATIENCE), call).await)?;
            out.say(&receipt, &receipt.id)?;
        }
        Intent::Try { service, message: Message { method, path, headers, data } } => {
            let request = TrialRequest { service, method, path, headers, body: body(data.as_deref())? };
            let trial = answer(connect().await?.rpc.trial(within(UNHURRIED), request).await)?;
            out.document(&trial, &document::trial::sections(&trial))?;
        }
        Intent::Completions(shell) => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "raincheck", &mut script);
            out.line(String::from_utf8(script)?.trim_end())?;
        }
        Intent::Man(folder) => fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .with_context(|| format!("cannot write to {}", folder.display()))?,
    }
    Ok(true)
}

fn body(file: Option<&Path>) -> anyhow::Result<Data> {
    Ok(file.map(input::bytes).transpose()?.unwrap_or_default())
}
