//! The program: its command line, and the daemon's start and end.

mod allocator;
mod listeners;
mod logging;
mod repair;
mod run;
mod systemd;

use std::io::{BufRead, BufReader, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::{CommandFactory, Parser, Subcommand};
use raincheck_common::file;
use raincheck_common::text::visible;

use crate::activity::Runtime;
use crate::artifact::Export;
use crate::config::{self, Config, Secrets};
use crate::init::Init;

const SIGNALS: &str = "SIGHUP reloads the configuration. SIGTERM and SIGINT let attempts finish, then end the daemon. \
    The manual, with every key of the configuration, is in /usr/share/doc/raincheck.";

/// Hosts services in front of backends that lock, stall and go down.
#[derive(Parser)]
#[command(name = "raincheckd", version, after_long_help = SIGNALS)]
struct Arguments {
    /// The configuration
    #[arg(long, global = true, value_name = "FILE", default_value = "/etc/raincheck/raincheck.toml")]
    config: PathBuf,
    #[command(flatten)]
    logging: logging::Logging,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Validates the configuration, and exits 0 or 1
    Check {
        /// Reads no secret, key or certificate, for a machine that does not have them
        #[arg(long)]
        no_secrets: bool,
    },
    /// Prints a commented configuration that fronts a backend
    Init(Init),
    /// Writes what a package's callers build their clients from
    Export(Export),
    /// Checks the store and every item's checksum, and exits 0 or 1
    Verify,
    /// Copies all that can be read of a damaged SQLite store, and lists what cannot
    Salvage {
        /// The new store
        #[arg(long, value_name = "NEW")]
        output: PathBuf,
    },
    /// Puts a backup in place of the SQLite store, which is kept beside it. Its queues start paused
    Restore { file: PathBuf },
    /// Reads a password, one line, on standard input, and prints its Argon2id hash
    HashPassword,
    /// Prints a JSON Schema of the configuration, for editors
    Schema,
    /// Writes the manual pages into a folder
    #[command(hide = true)]
    Man { folder: PathBuf },
    /// Prints a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    allocator::tune();
    let Arguments { config, logging, command } = Arguments::parse();
    let done = match command {
        None => logging.start().and_then(|()| run::daemon(&config)),
        Some(Command::Man { folder }) => clap_mangen::generate_to(Arguments::command(), &folder)
            .with_context(|| format!("cannot write to {}", folder.display())),
        Some(Command::Completions { shell }) => print(&completions(shell)),
        Some(Command::Check { no_secrets }) => check(&config, no_secrets),
        Some(Command::Init(init)) => init.configuration().and_then(|written| {
            written.notes.iter().for_each(|note| tell(note));
            print(&written.text)
        }),
        Some(Command::Export(export)) => export.run(&config).and_then(|text| print(&text)),
        Some(Command::Verify) => on_store(&config, async |config| repair::verify(config).await),
        Some(Command::Salvage { output }) => on_store(&config, async |config| repair::salvage(config, &output).await),
        Some(Command::Restore { file }) => on_store(&config, async |config| repair::restore(config, &file).await),
        Some(Command::HashPassword) => hash_password(),
        Some(Command::Schema) => print(&format!("{:#}\n", schemars::schema_for!(config::Config).as_value())),
    };
    let Err(error) = done else { return ExitCode::SUCCESS };
    tell(&format!("{error:#}"));
    ExitCode::FAILURE
}

/// On standard error.
fn tell(text: &str) {
    for line in format!("raincheckd: {text}").lines() {
        _ = writeln!(std::io::stderr(), "{}", visible(line));
    }
}

/// A closed pipe is not an error.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "raincheckd", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

fn check(path: &std::path::Path, no_secrets: bool) -> anyhow::Result<()> {
    let config = config::load(path, if no_secrets { Secrets::Skip } else { Secrets::Read })?;
    let summary = format!(
        "{} is valid: services {}, connectors {}\n",
        path.display(),
        config.services.len(),
        config.connectors.len()
    );
    config.advice.iter().for_each(|advice| tell(&format!("advice: {advice}")));
    if !no_secrets {
        block_on(async { Runtime::new(config, "check", None) })?;
    }
    print(&summary)
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

fn on_store(path: &std::path::Path, command: impl AsyncFnOnce(&Config) -> anyhow::Result<()>) -> anyhow::Result<()> {
    block_on(command(&config::load_for_store(path)?))
}

fn hash_password() -> anyhow::Result<()> {
    use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
    let input = std::io::stdin();
    let echoing = input.is_terminal().then(|| tcgetattr(&input)).transpose()?;
    if let Some(mut silent) = echoing.clone() {
        silent.local_flags = (silent.local_flags - LocalFlags::ECHO) | LocalFlags::ECHONL;
        tcsetattr(&input, SetArg::TCSANOW, &silent)?;
        eprint!("Password: ");
    }
    let line = match echoing {
        Some(_) => input.lines().next(),
        None => BufReader::new(file::decoded(input)).lines().next(),
    };
    echoing.map(|echoing| tcsetattr(std::io::stdin(), SetArg::TCSANOW, &echoing)).transpose()?;
    let line = line.transpose().context("cannot read the password")?.unwrap_or_default();
    let password = line.trim();
    ensure!(!password.is_empty(), "the password is empty");
    print(&format!("{}\n", crate::auth::hash_password(password)?))
}
