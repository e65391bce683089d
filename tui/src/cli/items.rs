//! The `items` commands, as they are typed.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use raincheck_common::rate::Rate;
use raincheck_common::select::Filter;

#[derive(Debug, Subcommand)]
pub enum Items {
    /// List items, newest first
    List {
        /// The most to list; 0 for all
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: u64,
        /// Start from the oldest
        #[arg(long)]
        oldest_first: bool,
        #[command(flatten)]
        filter: Filter,
    },
    /// Show an item with its request, its result and each attempt
    Show { id: String },
    /// Wait for an item to end; exit with 0 only if it succeeded
    Wait {
        id: String,
        /// Give up after this long, such as 30s [default: never]
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
    /// Give items a fresh set of attempts; a scheduled one becomes due now
    Requeue {
        /// Spread their due times, such as 50/s
        #[arg(long)]
        rate: Option<Rate>,
        /// Start over an item whose finished steps have changed, and take one that a later item has overtaken
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        targets: Targets,
    },
    /// Stop items from running, and keep them
    Cancel(Targets),
    /// Remove items for good
    Delete(Targets),
    /// Replace an item's body; the old one stays in its history
    Edit {
        id: String,
        /// A file with the new body, or - for standard input
        #[arg(long, value_name = "FILE")]
        body: PathBuf,
    },
    /// Write items as JSON Lines, oldest first, with nothing masked
    Export {
        /// Write to this new file, which only you can read
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        chosen: Chosen,
    },
    /// Store exported items; those already there are skipped
    Import {
        /// JSON Lines, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
    },
}

#[derive(Debug, Args)]
#[command(after_help = "A filter takes only broken items, unless --status says otherwise.")]
pub struct Targets {
    /// Do not ask before acting on a filter
    #[arg(long, short)]
    pub yes: bool,
    /// Show what would be taken, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub chosen: Chosen,
}

#[derive(Debug, Args)]
pub struct Chosen {
    /// Items by ID, in place of a filter
    #[arg(value_name = "ID", conflicts_with = "Filter")]
    pub ids: Vec<String>,
    #[command(flatten)]
    pub filter: Filter,
}
