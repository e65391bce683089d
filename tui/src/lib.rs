//! `raincheck`: the console and the scripted commands, over one client.
//!
//! A module imports only from the lines below it:
//!
//! ```text
//! console/                  the live screens
//! commands/                 one command, then exit
//! cli/  job  transfer       the grammar of both; actions on items; export and import
//! table/  document/         the columns of each kind of row; one item, laid out to be read
//! words  style  json        numbers, times and filters as people say them; colours; safe JSON
//! ```

mod cli;
mod commands;
mod console;
mod document;
mod input;
mod job;
mod json;
mod style;
mod table;
mod transfer;
mod words;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use raincheck_common::client;
use raincheck_common::text::visible;

use crate::cli::{Cli, Usage, usage};

/// How long a call may take, unless it is one that waits for something.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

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
