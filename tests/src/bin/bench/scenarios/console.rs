//! The console, in a real terminal.

use std::thread::sleep;
use std::time::{Duration, Instant};

use raincheck_tests::prelude::*;

const SIZE: (u16, u16) = (160, 50);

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
