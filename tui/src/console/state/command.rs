//! The `:` line: a screen's name, or a command exactly as it is typed in the shell.

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum};
use raincheck_common::overview::Overview;

use super::{Dialog, Page, Place, State, sheets};
use crate::cli::{Command, Intent, List, Screen};
use crate::console::message::Effect;
use crate::console::pane::Pane;

/// They read or write the shell's own files and streams, or are of no use on a screen.
const SHELL_ONLY: &[&str] = &["call", "try", "rpc", "completions", "man", "wait", "edit", "import"];

#[derive(Parser)]
#[command(name = ":", no_binary_name = true, about = None, long_about = None)]
struct Typed {
    #[command(subcommand)]
    command: Command,
}

impl State {
    pub(super) fn command(&mut self, line: &str) -> Result<(), String> {
        let mut words = shlex::split(line).ok_or("a quote is not closed")?;
        if matches!(line, "q" | "q!" | "quit") {
            self.effects.push(Effect::Quit);
            return Ok(());
        }
        if let Some(&screen) = Screen::value_variants().iter().find(|screen| screen.name().starts_with(line)) {
            self.switch(Page::of(screen));
            return Ok(());
        }
        if matches!(line, "requestors" | "listeners" | "connectors" | "nodes" | "jobs") {
            words.push("list".into());
        }
        match Typed::try_parse_from(words) {
            Ok(typed) => self.obey(typed.command.intent().map_err(|error| error.to_string())?),
            Err(help) if help.kind() == ErrorKind::DisplayHelp => {
                self.dialog = Some(sheets::text("Help", &help.to_string()));
                Ok(())
            }
            Err(error) => Err(first_line(&error)),
        }
    }

    fn obey(&mut self, intent: Intent) -> Result<(), String> {
        match intent {
            Intent::Status { .. } => self.switch(Page::of(Screen::Overview)),
            Intent::List(list) => self.switch(page_of(list)),
            Intent::Items { filter, oldest_first, .. } => {
                self.enter(Page::at(Place::Items(filter.into())));
                self.page.listing.oldest_first = oldest_first;
            }
            Intent::Show { id } => self.enter(Page::at(Place::Item(id))),
            Intent::Export { selection, output } => {
                self.export_to(vec![selection], output.ok_or("name a file with --output")?);
            }
            Intent::Change(_) | Intent::Act(_) | Intent::StopJob { .. } if !self.may_change() => {}
            Intent::Change(change) => self.dialog = Some(Dialog::Change(change)),
            Intent::Act(act) => self.order(act.action, vec![act.selection]),
            Intent::StopJob { id } => self.dialog = Some(Dialog::StopJob(id)),
            _ => return Err("that command runs only from the shell".into()),
        }
        Ok(())
    }
}

fn page_of(list: List) -> Page {
    let (screen, pane) = match list {
        List::Causes => (Screen::Broken, Pane::Causes),
        List::Queues => (Screen::Queues, Pane::Queues),
        List::Pools => (Screen::Pools, Pane::Pools),
        List::Requestors => (Screen::Pools, Pane::Requestors),
        List::Agents => (Screen::Agents, Pane::Agents),
        List::Listeners => (Screen::Agents, Pane::Listeners),
        List::Services { .. } => (Screen::Services, Pane::Services),
        List::Connectors => (Screen::Services, Pane::Connectors),
        List::Nodes => (Screen::Audit, Pane::Nodes),
        List::Jobs => (Screen::Overview, Pane::Jobs),
        List::Audit { .. } => (Screen::Audit, Pane::Audit),
    };
    let mut page = Page::of(screen).pointing_at(pane, None);
    if let List::Services { package: Some(package) } = list {
        page.filter = package;
    }
    page
}

/// clap's message without its usage lines, on one line.
pub fn first_line(error: &clap::Error) -> String {
    if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        return "say what to do with them; Tab completes".into();
    }
    let message = error.to_string();
    let gist = message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    gist.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// What the last word of `line` could become.
pub fn completions(line: &str, overview: &Overview) -> Vec<String> {
    let (before, last) = line.rsplit_once(' ').unwrap_or(("", line));
    let words: Vec<_> = before.split_whitespace().collect();
    let grammar = Typed::command();
    let command = words.iter().fold(&grammar, |command, word| command.find_subcommand(word).unwrap_or(command));
    let mut all: Vec<String> = match words.as_slice() {
        ["queues", "pause" | "resume" | "limit"] | [.., "--queue"] => {
            overview.queues.iter().map(|q| q.name.clone()).collect()
        }
        ["agents", "start" | "stop" | "run"] => overview.agents.iter().map(|agent| agent.name.clone()).collect(),
        ["listeners", "start" | "stop"] => overview.listeners.iter().map(|listener| listener.name.clone()).collect(),
        ["pools", "clear"] => overview.pools.iter().map(|pool| pool.package.clone()).collect(),
        [.., "--node"] => overview.nodes.iter().map(|node| node.name.clone()).collect(),
        _ => {
            let verbs = command.get_subcommands().map(|verb| verb.get_name()).filter(|verb| !SHELL_ONLY.contains(verb));
            let flags = command.get_arguments().filter_map(|flag| Some(format!("--{}", flag.get_long()?)));
            verbs.map(str::to_owned).chain(flags).collect()
        }
    };
    all.retain(|word| word.starts_with(last));
    all.sort();
    all.dedup();
    all
}

/// Adds as much as all the completions agree on.
pub fn complete(line: &mut String, overview: &Overview) {
    let all = completions(line, overview);
    let (Some(first), Some(last)) = (all.first(), all.last()) else { return };
    line.truncate(line.rfind(' ').map_or(0, |at| at + 1));
    line.extend(first.chars().zip(last.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a));
    line.extend((all.len() == 1).then_some(' '));
}
