//! `tested-session TERMINAL PROGRAM [ARGUMENT]...` becomes the program, in a new session on that terminal.
//!
//! Doing this between fork and exec instead would take `unsafe`.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let mut words = std::env::args_os().skip(1);
    let (terminal, program) = words.next().zip(words.next()).context("name a terminal and a program")?;
    nix::unistd::setsid()?;
    // The first terminal that a session's leader opens becomes the session's own.
    let terminal = File::options().read(true).write(true).open(terminal)?;
    let mut command = Command::new(program);
    Err(command.args(words).stdin(terminal.try_clone()?).stdout(terminal.try_clone()?).stderr(terminal).exec().into())
}
