//! A program in a real pseudo-terminal, and the screen that a person would see.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command, ExitStatus};

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::Pid;
use rustix::termios::{Winsize, tcsetwinsize};

use crate::programs::{beside_the_tests, rerun};
use crate::wait::until;

/// Dropping it kills the program and its children and, if the test is failing, prints the screen.
pub struct Terminal {
    /// Absent once the terminal has been closed.
    master: Option<PtyMaster>,
    /// Held open so that the terminal's modes outlast the program.
    slave: File,
    child: Child,
    parser: vt100::Parser,
    output: Vec<u8>,
}

impl Terminal {
    pub fn run(command: &Command, (columns, rows): (u16, u16)) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let path = ptsname_r(&master).unwrap();
        let slave = File::options().read(true).custom_flags(OFlag::O_NOCTTY.bits()).open(&path).unwrap();
        set_size(&slave, (columns, rows));
        let mut session = Command::new(beside_the_tests("session"));
        session.arg(path).env("TERM", "xterm-256color").env_remove("NO_COLOR").env_remove("VISUAL");
        let child = rerun(command, session).spawn().unwrap();
        Self {
            master: Some(master),
            slave,
            child,
            parser: vt100::Parser::new(side(rows), side(columns), 0),
            output: Vec::new(),
        }
    }

    /// Enter is `\r`, and Esc is `\x1b`.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&mut self, (columns, rows): (u16, u16)) -> &mut Self {
        self.screen();
        self.parser.screen_mut().set_size(side(rows), side(columns));
        set_size(&self.slave, (columns, rows));
        self
    }

    /// As when an SSH link drops.
    pub fn close(&mut self) {
        self.master = None;
    }

    pub fn screen(&mut self) -> &vt100::Screen {
        let known = self.output.len();
        if let Some(master) = &mut self.master {
            // It ends with an error when there is no more for now.
            let _ = master.read_to_end(&mut self.output);
        }
        self.parser.process(&self.output[known..]);
        self.parser.screen()
    }

    pub fn text(&mut self) -> String {
        let screen = self.screen();
        screen.rows(0, screen.size().1.get()).collect::<Vec<_>>().join("\n")
    }

    /// All that the program has written, escapes included.
    pub fn output(&mut self) -> String {
        self.screen();
        String::from_utf8_lossy(&self.output).into_owned()
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        until(&format!("the screen to show {text:?}"), || self.text().contains(text));
        self
    }

    #[track_caller]
    pub fn hides(&mut self, text: &str) -> &mut Self {
        until(&format!("the screen to stop showing {text:?}"), || !self.text().contains(text));
        self
    }

    /// Whether it is as a shell expects to find it.
    pub fn is_restored(&mut self) -> bool {
        let is_cooked = tcgetattr(&self.slave).unwrap().local_flags.contains(LocalFlags::ICANON | LocalFlags::ECHO);
        let screen = self.screen();
        is_cooked && !screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste()
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        until("the program to end", || {
            self.screen();
            self.child.try_wait().unwrap()
        })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }
}

fn side(cells: u16) -> NonZeroU16 {
    NonZeroU16::new(cells).unwrap()
}

fn set_size(terminal: &File, (ws_col, ws_row): (u16, u16)) {
    tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- screen ---\n{}", self.text());
        }
        if self.child.try_wait().is_ok_and(|ended| ended.is_none()) {
            let _ = (killpg(self.pid(), Signal::SIGKILL), self.child.kill(), self.child.wait());
        }
    }
}
