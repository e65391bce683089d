//! The console, in a real terminal.

use std::thread::sleep;
use std::time::{Duration, Instant};

use raincheck_tests::prelude::*;

use super::commands::first_id;
use crate::outcome::{Figure, Flow, median};
use crate::scenario::Bench;
use crate::stage::{Stage, time_until};
use crate::usage::{peak_memory, percent_of_core};

const SIZE: (u16, u16) = (160, 50);

/// One visit: what is done, its keys, and what the screen then shows, or after `!` does not. `ID` is a broken
/// item's.
const TOUR: &[(&str, &str, &[&str])] = &[
    ("First frame", "", &["LIVE", "Needs attention", "process-service-queue"]),
    ("Pools", "2", &["─ Requestors"]),
    ("Queues", "3", &["─ Queue ", "connect"]),
    ("Broken", "4", &["by cause", "Its newest item", "Accepted"]),
    ("A cause's items", "\r", &["─ Items ›", "no such account"]),
    ("One item", "\r", &["!─ Items", "\"customer\""]),
    ("Agents", "5", &["─ Agents", "process-service-queue"]),
    ("Services", "7", &["─ Connectors", "http://127"]),
    ("Audit", "8", &["─ Audit", "held"]),
    ("Items", "6", &["─ Items", "of 200+"]),
    ("The next page", "G", &["of 400+"]),
    ("Look-up by ID", "/ID\r", &["!of 400+", "Accepted", "ID"]),
    ("Back to the items", "76", &["─ Items", "of 200+"]),
    ("First results of a search", "/C0500\r", &["text C0500", "!Searching", "Accepted"]),
];

/// From each key to the frame that answers it, in a console that has just been opened.
pub fn tour(stage: &Stage, _: &Bench) -> Vec<Figure> {
    let id = first_id(&stage.daemon, "items list --status broken --limit 1");
    let visit = |_| {
        let mut terminal = Terminal::run(&stage.daemon.console(), SIZE);
        let mut step = |keys: &str, texts: &[&str]| {
            let texts: Vec<_> = texts.iter().map(|text| text.replace("ID", &id)).collect();
            terminal.press(&keys.replace("ID", &id));
            time_until(&format!("the screen to show {texts:?}"), || {
                let screen = terminal.text();
                let holds = |text: &String| screen.contains(text.trim_start_matches('!')) != text.starts_with('!');
                texts.iter().all(holds) && !screen.contains("Loading…")
            })
        };
        let mut times: Vec<_> = TOUR.iter().map(|(_, keys, texts)| step(keys, texts)).collect();
        step("76/nowhere\r", &["text nowhere"]);
        times.push(step("\x1b", &["of 200+"]));
        times
    };
    let visits: Vec<_> = (0..3).map(visit).collect();
    let names = TOUR.iter().map(|(name, ..)| *name).chain(["Stopping a search"]);
    names.enumerate().map(|(at, name)| Figure::time(name, median(visits.iter().map(|times| times[at])))).collect()
}

pub fn idle(stage: &Stage, bench: &Bench) -> Vec<Figure> {
    let [alone] = percent_of_core([stage.daemon.pid()], || sleep(bench.span));
    let mut consoles = Consoles::open(&stage.daemon, &["overview"]);
    consoles.watch(millis(200), || {});
    let (pid, drawn) = (consoles.0[0].pid().as_raw().cast_unsigned(), consoles.0[0].output().len());
    let [daemon, console] = percent_of_core([stage.daemon.pid(), pid], || consoles.watch(bench.span, || {}));
    let drawn = (consoles.0[0].output().len() - drawn) as f64 / bench.span.as_secs_f64();
    vec![
        Figure::new("Idle daemon", alone, "% of a core"),
        Figure::new("Idle daemon, with a console open", daemon, "% of a core"),
        Figure::new("Idle console", console, "% of a core"),
        Figure::size("Its memory", peak_memory(pid)),
        Figure::new("Its output", drawn, "B/s"),
    ]
}

pub fn watched(stage: &Stage, bench: &Bench) -> Flow {
    let mut consoles = Consoles::open(&stage.daemon, &["overview", "queues", "broken", "items", "services"]);
    stage.flow_while(|| consoles.watch(bench.span, || {}))
}

/// Consoles that are left open, each on a screen.
pub struct Consoles(Vec<Terminal>);

impl Consoles {
    pub fn open(daemon: &Daemon, screens: &[&str]) -> Self {
        let open = |screen: &&str| {
            let mut terminal = Terminal::run(daemon.console().args(["--screen", screen]), SIZE);
            terminal.shows("LIVE");
            terminal
        };
        Self(screens.iter().map(open).collect())
    }

    /// Keeps reading what they draw, as a terminal must, and calls `glance` each time.
    pub fn watch(&mut self, span: Duration, mut glance: impl FnMut()) {
        let began = Instant::now();
        while began.elapsed() < span {
            sleep(millis(50));
            self.0.iter_mut().for_each(|terminal| _ = terminal.screen());
            glance();
        }
        self.0.iter_mut().for_each(|terminal| _ = terminal.shows("LIVE"));
    }
}
