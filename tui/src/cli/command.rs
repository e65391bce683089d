//! Every command, as it is typed.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use raincheck_common::rate::Rate;

use super::items::Items;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Say what needs attention
    Status {
        /// Exit with 1 if there is any warning
        #[arg(long)]
        check: bool,
    },
    /// Group broken and retrying items by their cause
    Causes,
    /// Find, mend, export and import items
    #[command(subcommand)]
    Items(Items),
    /// List, pause, resume and limit queues
    #[command(subcommand)]
    Queues(Queues),
    /// List and clear requestor pools
    #[command(subcommand)]
    Pools(Pools),
    /// List and stop requestors
    #[command(subcommand)]
    Requestors(Requestors),
    /// List, start, stop and run agents
    #[command(subcommand)]
    Agents(Agents),
    /// List, start and stop message listeners
    #[command(subcommand)]
    Listeners(Listeners),
    /// List services, with their traffic
    #[command(subcommand)]
    Services(Services),
    /// List connectors, with their traffic
    #[command(subcommand)]
    Connectors(Only),
    /// List the daemons that share the store
    #[command(subcommand)]
    Nodes(Only),
    /// List and stop running actions on items
    #[command(subcommand)]
    Jobs(Jobs),
    /// Queue an outbound call, and print its receipt
    Call {
        connector: String,
        #[command(flatten)]
        message: Message,
        /// Make the first attempt after this long, such as 10m
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        delay: Option<Duration>,
    },
    /// Run one request against the real backends, and show each step, condition and verdict
    Try {
        service: String,
        #[command(flatten)]
        message: Message,
    },
    /// Have this node read its configuration again
    Reload,
    /// Have this node fail /_ready and claim nothing more, and wait until it is idle
    Drain {
        /// Put the node back to work
        #[arg(long)]
        undo: bool,
    },
    /// Have the daemon write a copy of its SQLite store
    Backup {
        #[arg(value_parser = |text: &str| std::path::absolute(text))]
        file: PathBuf,
    },
    /// Show who changed what, newest first
    Audit {
        /// The most entries to show
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: u32,
    },
    /// Call any method of the control API, and print its answer as JSON
    Rpc {
        method: String,
        /// An object with the method's arguments, or - for standard input
        #[arg(value_name = "JSON", default_value = "{}")]
        arguments: String,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    #[command(hide = true)]
    Man { dir: PathBuf },
}

#[derive(Debug, Subcommand)]
pub enum Only {
    /// List them
    List,
}

#[derive(Debug, Subcommand)]
pub enum Services {
    /// List them
    List {
        /// Only those of this package
        #[arg(long, value_name = "NAME")]
        package: Option<String>,
    },
}

#[derive(Debug, Subcommand)]
pub enum Queues {
    /// Show each queue's depth, rates and limits
    List,
    /// Start no more of a queue's items, on any node
    Pause { name: String },
    /// Undo a pause
    Resume { name: String },
    /// Override a queue's configured limits, on every node
    #[command(group = clap::ArgGroup::new("limits").required(true).multiple(true))]
    Limit {
        name: String,
        /// Starts in the whole cluster, such as 50/s
        #[arg(long, group = "limits")]
        rate: Option<Rate>,
        /// Attempts at once on each node
        #[arg(long, value_name = "N", group = "limits")]
        concurrency: Option<u32>,
        /// Go back to the configured limits
        #[arg(long, group = "limits")]
        reset: bool,
    },
}

#[derive(Debug, Subcommand)]
pub enum Pools {
    /// Show each package's pools on each node
    List,
    /// Discard a package's requestors; busy ones finish first
    Clear {
        package: String,
        /// Only on this node
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
    },
}

#[derive(Debug, Subcommand)]
pub enum Requestors {
    /// Show what each requestor is doing, and for how long
    List,
    /// Cut short what one requestor is doing
    Stop { id: String },
}

#[derive(Debug, Subcommand)]
pub enum Agents {
    /// Show each agent on each node
    List,
    /// Undo a stop
    Start(Placed),
    /// Stop an agent until it is started, even across restarts
    Stop(Placed),
    /// Run an agent once, now
    Run(Placed),
}

#[derive(Debug, Subcommand)]
pub enum Listeners {
    /// Show each listener on each node
    List,
    /// Undo a stop
    Start(Placed),
    /// Take no more messages until it is started, even across restarts
    Stop(Placed),
}

#[derive(Debug, Subcommand)]
pub enum Jobs {
    /// Show the actions that this node is running, or has ended in the last minute
    List,
    /// Stop one where it is
    Stop { id: u64 },
}

#[derive(Debug, Args)]
pub struct Placed {
    pub name: String,
    /// Only on this node
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
}

/// A request written by hand.
#[derive(Debug, Args)]
pub struct Message {
    /// The HTTP method
    #[arg(long, short = 'X')]
    pub method: Option<String>,
    /// The path, with any query
    #[arg(long)]
    pub path: Option<String>,
    /// A header; may be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", value_parser = parse_header)]
    pub headers: Vec<(String, String)>,
    /// A file with the body, or - for standard input
    #[arg(long, value_name = "FILE")]
    pub data: Option<PathBuf>,
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write 'Name: value'")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
