//! `cargo measure`: times Raincheck through the interfaces that its users call.
//!
//! The scenarios are in `scenarios/`, by topic. Most are a `Traffic`, which says what to configure and send. A `Stage`
//! runs one: a real daemon between the `load` and the `sink`.

mod load;
mod outcome;
mod report;
mod request;
mod scenario;
mod scenarios;
mod sink;
mod stage;
mod stock;
mod traffic;
mod usage;
mod wire;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use futures::FutureExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use raincheck_tests::{block_on, build_programs};
use tokio::signal::unix::{SignalKind, signal};

use crate::report::Row;
use crate::scenario::{Bench, Scenario, Store};

/// Times each feature beside a baseline from the same run, and prints Markdown tables
#[derive(Parser)]
#[command(name = "cargo measure")]
struct Options {
    /// Run only these topics and scenarios, and their baselines
    names: Vec<String>,
    #[arg(long, default_value = "sqlite")]
    store: Store,
    /// How long each load lasts
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// Run the long scenarios in place of the others; they need 10 GB in the temporary folder
    #[arg(long)]
    large: bool,
    /// Divide the size of every filled store by this, to try a scenario quickly
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=100))]
    shrink: u64,
    /// Name the scenarios, and run none
    #[arg(long)]
    list: bool,
    /// Use the programs that were built for the tests, or those in RAINCHECK_BIN
    #[arg(long)]
    no_build: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let chosen = choose(&options)?;
    if options.list {
        chosen.iter().for_each(|each| println!("{:12} {:20} {}", each.topic, each.name, each.about));
        return Ok(());
    }
    if !options.no_build {
        build_programs(&["tested-session"])?;
    }
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    // Ctrl-C ends the daemon, which fails the scenario. Outliving it is what lets its files be removed.
    let mut interrupts = block_on(async { signal(SignalKind::interrupt()) })?;

    let bench = Bench::new(options.store, options.seconds, options.shrink);
    report::preamble(&bench);
    let (mut outcomes, mut rows, mut failed) = (HashMap::new(), Vec::new(), Vec::new());
    let traffics: HashMap<_, _> = chosen.iter().filter_map(|each| Some((each.name, each.traffic.clone()?))).collect();
    let mut chosen = chosen.into_iter().peekable();
    while let Some(Scenario { topic, name, about, baseline, listed, traffic, run, .. }) = chosen.next() {
        let began = Instant::now();
        let measure = || match traffic.zip(baseline.and_then(|name| traffics.get(name))) {
            Some((traffic, baseline)) => stage::in_turns(traffic, baseline.clone(), &bench),
            None => run(&bench),
        };
        match catch_unwind(AssertUnwindSafe(measure)) {
            Ok(outcome) => {
                outcomes.insert(name, outcome);
                rows.extend(listed.then_some(Row { name, about, baseline }));
            }
            Err(_) => failed.push(name),
        }
        eprintln!("{name} took {:.1?}", began.elapsed());
        ensure!(interrupts.recv().now_or_never().is_none(), "interrupted");
        if chosen.peek().is_none_or(|next| next.topic != topic) {
            report::topic(topic, &std::mem::take(&mut rows), &outcomes);
        }
    }
    ensure!(failed.is_empty(), "these scenarios failed: {}", failed.join(", "));
    Ok(())
}

/// What was asked for and the baselines of that, in the order declared.
fn choose(options: &Options) -> Result<Vec<Scenario>> {
    let all = scenarios::all();
    for name in &options.names {
        let is_known = all.iter().any(|each| each.name == name || each.topic == name);
        ensure!(is_known, "no topic or scenario is called {name}; see --list, with and without --large");
    }
    let is_named = |name| options.names.iter().any(|each| each == name);
    let (mut chosen, mut baselines) = (Vec::new(), Vec::new());
    for each in all.into_iter().rev() {
        let in_scope = each.large == options.large && (options.names.is_empty() || is_named(each.topic));
        let is_wanted = (in_scope || is_named(each.name)) && each.only_on.is_none_or(|store| store == options.store);
        if is_wanted || baselines.contains(&each.name) {
            baselines.retain(|name| *name != each.name);
            baselines.extend(each.baseline);
            chosen.insert(0, each);
        }
    }
    ensure!(baselines.is_empty(), "{baselines:?} must be declared before the scenarios that they are baselines of");
    ensure!(!chosen.is_empty(), "none of those runs on {:?}", options.store);
    Ok(chosen)
}
