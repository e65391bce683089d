//! `raincheck`: the console and the scripted commands, over one client.
//!
//! A module imports only from the groups below its own.

mod console;

mod commands;

mod cli;
mod job;
mod transfer;

mod calls;
mod document;
mod input;
mod table;

mod json;
mod style;
mod words;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use raincheck_common::client;
use raincheck_common::text::visible;

use crate::cli::{Cli, Usage, usage};

pub fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|error| {
        // The message may have come from the daemon, and quote a request.
        for (number, line) in format!("{error:#}").lines().enumerate() {
            let lead = if number == 0 { "raincheck: " } else { "" };
            let _ = writeln!(io::stderr(), "{lead}{}", visible(line));
        }
        ExitCode::from(exit_status(&error))
    })
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match cli.command {
        Some(_) if cli.console != cli::Console::default() => {
            Err(usage("--screen, --read-only, --ascii, --once and --size are for the console, not for a command"))
        }
        Some(command) => runtime.block_on(commands::run(command, &cli.daemon, cli.json)),
        None if cli.json => Err(usage("--json needs a command, such as `raincheck status --json`")),
        None => runtime.block_on(console::run(cli.daemon.address()?, &cli.console)).map(|()| ExitCode::SUCCESS),
    }
}

fn exit_status(error: &anyhow::Error) -> u8 {
    match error.downcast_ref() {
        Some(client::Error::NoDaemon { .. }) => 3,
        _ if error.is::<Usage>() => 2,
        _ => 1,
    }
}
