//! The command line. The console's `:` prompt reads the same grammar.

mod command;
mod intent;
mod items;

use std::env;
use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use raincheck_common::api::Login;
use raincheck_common::client::Address;

pub use self::command::{Command, Message};
pub use self::intent::{Act, Intent, List};
use crate::input;

pub const PASSWORD_VARIABLE: &str = "RAINCHECK_PASSWORD";

/// Watch and control a Raincheck daemon. With no command, opens the console.
#[derive(Debug, Parser)]
#[command(name = "raincheck", version, after_help = "Exit status: 0 done, 1 refused or failed, 2 usage, 3 no daemon.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Print one JSON value in place of a table
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(flatten)]
    pub console: Console,
    #[command(flatten)]
    pub daemon: Daemon,
}

#[derive(Debug, Default, PartialEq, Args)]
#[command(next_help_heading = "Console")]
pub struct Console {
    /// Open on this screen
    #[arg(long, value_name = "NAME", ignore_case = true)]
    pub screen: Option<Screen>,
    /// Turn off every key that changes something
    #[arg(long)]
    pub read_only: bool,
    /// Draw with ASCII only
    #[arg(long)]
    pub ascii: bool,
    /// Print one frame as plain text, for an incident note
    #[arg(long)]
    pub once: bool,
    /// The size of that frame [default: 120x40]
    #[arg(long, value_name = "COLUMNSxROWS", requires = "once", value_parser = parse_size)]
    pub size: Option<(u16, u16)>,
}

/// In the order of their number keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Screen {
    #[default]
    Overview,
    Pools,
    Queues,
    Broken,
    Agents,
    Items,
    Services,
    Audit,
}

impl Screen {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Connection")]
pub struct Daemon {
    /// The daemon's socket [default: ./raincheck.sock, then /run/raincheck/raincheck.sock]
    #[arg(long, global = true, env = "RAINCHECK_SOCKET", value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Connect over TLS to a daemon's [control] listen address, and not to a socket
    #[arg(long, global = true, value_name = "HOST:PORT")]
    server: Option<String>,
    /// The certificates to trust for --server, in PEM [default: the system's]
    #[arg(long, global = true, env = "RAINCHECK_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The operator to log in to --server as
    #[arg(long, global = true, env = "RAINCHECK_USER", value_name = "NAME")]
    user: Option<String>,
    /// A file whose first line is that operator's password [default: $RAINCHECK_PASSWORD]
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

impl Daemon {
    pub fn address(&self) -> anyhow::Result<Address> {
        let Some(server) = self.server.clone() else {
            return Ok(self.socket.clone().map_or_else(Address::usual, Address::Socket));
        };
        let user = self.user.clone().ok_or_else(|| usage("--server needs --user"))?;
        Ok(Address::Tls { server, ca: self.ca.clone(), login: Login { user, password: self.password()? } })
    }

    fn password(&self) -> anyhow::Result<String> {
        let Some(file) = &self.password_file else {
            return env::var(PASSWORD_VARIABLE)
                .map_err(|_| usage(format!("--server needs --password-file, or {PASSWORD_VARIABLE}")));
        };
        Ok(input::text(file)?.trim().lines().next().unwrap_or_default().trim_end().to_owned())
    }
}

fn parse_size(text: &str) -> Result<(u16, u16), &'static str> {
    let side = |text: &str| text.parse().ok().filter(|side| (1..=1000).contains(side));
    let size = || text.split_once(['x', 'X']).and_then(|(columns, rows)| side(columns).zip(side(rows)));
    size().ok_or("write two numbers from 1 to 1000, such as 120x40")
}

/// A mistake in the command line that its parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(String);

pub fn usage(text: impl Into<String>) -> anyhow::Error {
    Usage(text.into()).into()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_grammar_is_sound() {
        Cli::command().debug_assert();
    }

    #[test]
    fn global_flags_go_anywhere() {
        for line in ["--json --socket s items list", "items --json list --socket s", "items list --socket s --json"] {
            let cli = Cli::parse_from(["raincheck"].into_iter().chain(line.split(' ')));
            assert!(cli.json && cli.daemon.socket == Some("s".into()), "{line}");
        }
    }
}
