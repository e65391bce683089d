//! Taking the terminal, and giving it back however the console ends.

use std::collections::VecDeque;
use std::io::{self, BufWriter, Stdout};
use std::os::fd::AsFd;
use std::time::Duration;
use std::{panic, process, thread};

use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, EventStream, KeyCode, KeyModifiers};
use crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode};
use crossterm::{cursor, execute};
use futures::StreamExt;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ratatui::Frame;
use ratatui::backend::CrosstermBackend;
use tokio::signal::unix::{self, SignalKind};

use super::keys::Key;
use super::message::Event;

/// Once the terminal has gone, how long the console has to tidy up before it is ended regardless.
const LAST_ORDERS: Duration = Duration::from_millis(300);
/// Room for a whole frame, so that it crosses a slow link in one piece.
const FRAME_BYTES: usize = 64 << 10;

pub struct Terminal {
    /// ratatui's own `Drop` prints to a terminal that may be gone, and panics if it is.
    screen: std::mem::ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    /// Absent while another program has the keyboard.
    input: Option<EventStream>,
    typed: VecDeque<Key>,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
            // tokio would catch a panic in a task, and leave the console running on a restored terminal.
            process::exit(101);
        }));
        let screen =
            ratatui::Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(FRAME_BYTES, io::stdout())))?;
        let mut terminal = Self { screen: std::mem::ManuallyDrop::new(screen), input: None, typed: VecDeque::new() };
        terminal.take()?;
        Ok(terminal)
    }

    fn take(&mut self) -> io::Result<()> {
        enable_raw_mode()?;
        // Without bracketed paste, pasted text would be obeyed as keys, `D` and `y` among them.
        execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste)?;
        self.wipe()
    }

    /// Has the next frame drawn whole. ratatui's `clear` would wait for the terminal to report its cursor.
    pub fn wipe(&mut self) -> io::Result<()> {
        let size = self.screen.size()?;
        self.screen.resize(size.into())
    }

    pub fn draw(&mut self, view: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.screen.draw(view).map(drop)
    }

    pub fn copy(&mut self, text: &str) -> io::Result<()> {
        execute!(io::stdout(), CopyToClipboard::to_clipboard_from(text))
    }

    /// Gives the terminal back for as long as `work` takes.
    pub async fn lend<T>(&mut self, work: impl Future<Output = T>) -> io::Result<T> {
        self.input = None;
        give_back();
        let done = work.await;
        self.take()?;
        Ok(done)
    }

    pub async fn next_event(&mut self) -> io::Result<Event> {
        loop {
            if let Some(key) = self.typed.pop_front() {
                return Ok(Event::Key(key));
            }
            match self.input.get_or_insert_default().next().await.ok_or(io::ErrorKind::UnexpectedEof)?? {
                event::Event::Key(event::KeyEvent { code, modifiers, .. }) => {
                    // On a slow link, Esc and the next key arrive together, which is also how Alt is sent.
                    self.typed.extend(modifiers.contains(KeyModifiers::ALT).then_some(Key::Named(KeyCode::Esc)));
                    self.typed.push_back(match code {
                        KeyCode::Char(c) if modifiers.contains(KeyModifiers::CONTROL) => Key::Ctrl(c),
                        KeyCode::Char(c) => Key::Char(c),
                        named => Key::Named(named),
                    });
                }
                event::Event::Paste(text) => return Ok(Event::Paste(text)),
                _ => return Ok(Event::Tick),
            }
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        give_back();
    }
}

fn give_back() {
    let _ = execute!(io::stdout(), DisableBracketedPaste, LeaveAlternateScreen, cursor::Show);
    let _ = disable_raw_mode();
}

/// Stops the whole process group, as the terminal itself would, and returns after `fg`.
pub fn suspend() -> nix::Result<()> {
    kill(Pid::from_raw(0), Signal::SIGTSTP)
}

/// The ways of being told to end.
pub struct Stop {
    signals: [unix::Signal; 2],
    interrupt: unix::Signal,
}

impl Stop {
    pub fn listen() -> io::Result<Self> {
        let signals = [unix::signal(SignalKind::terminate())?, unix::signal(SignalKind::hangup())?];
        let interrupt = unix::signal(SignalKind::interrupt())?;
        thread::Builder::new().name("hang-up".into()).spawn(end_with_the_terminal)?;
        Ok(Self { signals, interrupt })
    }

    pub async fn asked(&mut self) {
        let [terminate, hang_up] = &mut self.signals;
        loop {
            tokio::select! {
                _ = terminate.recv() => return,
                _ = hang_up.recv() => return,
                // Outside raw mode it is a Ctrl-C that was meant for the editor.
                _ = self.interrupt.recv() => if crossterm::terminal::is_raw_mode_enabled().unwrap_or(true) { return },
            }
        }
    }
}

/// SIGHUP does not always come, and crossterm reads a closed terminal for ever, on whichever thread is reading.
fn end_with_the_terminal() {
    let stdin = io::stdin();
    // With no events asked for, only a hang-up or an error ends the wait.
    while poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::empty())], PollTimeout::NONE) == Err(Errno::EINTR) {}
    let _ = kill(Pid::this(), Signal::SIGTERM);
    thread::sleep(LAST_ORDERS);
    process::exit(1);
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Read;

    use nix::pty::{Winsize, openpty};
    use nix::sys::termios::tcgetattr;

    use super::*;

    /// The test runs itself again on a terminal of its own, and this tells it which of the two it is.
    const INNER: &str = "RAINCHECK_TEST_PANICS";

    #[test]
    fn a_panic_anywhere_gives_the_terminal_back_before_it_is_reported() {
        if std::env::var_os(INNER).is_some() {
            std::mem::forget(Terminal::open().unwrap());
            return drop(thread::spawn(|| panic!("on purpose")).join());
        }
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let (cooked, slave) = (tcgetattr(&pty.slave).unwrap(), || pty.slave.try_clone().unwrap());
        let ended = process::Command::new(std::env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .envs([(INNER, "1"), ("RUST_BACKTRACE", "0")])
            .stdin(slave())
            .stdout(slave())
            .stderr(slave())
            .status();
        assert_eq!(ended.unwrap().code(), Some(101));
        assert_eq!(tcgetattr(&pty.slave).unwrap(), cooked);

        drop(pty.slave);
        let mut written = String::new();
        // A terminal ends with an error, not with an end of file.
        _ = File::from(pty.master).read_to_string(&mut written);
        let [entered, left, reported] = ["\x1b[?1049h", "\x1b[?1049l", "on purpose"].map(|text| written.find(text));
        assert!(entered.is_some() && entered < left && left < reported, "{written:?}");
    }
}
