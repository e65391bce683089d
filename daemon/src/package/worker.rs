//! A worker process.
//!
//! Each has a process group of its own, led by a shell that waits on a pipe from the daemon. When that pipe closes,
//! because the worker was dropped or the daemon was killed, the shell kills the group. So nothing that a worker started
//! outlives it, even if it hangs.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures::FutureExt;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use raincheck_common::text::visible;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::config::{self, Secret};
use crate::model::{Failure, Name};

/// The second lets a worker that has seen the end of its input finish tidily.
const WATCHDOG: &str = "trap '' TERM; read -r _; sleep 1; kill -s KILL 0";
/// All that a worker inherits, with `LC_*`. The rest of the daemon's environment may hold secrets.
const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR"];
/// A longer line of standard error is logged in pieces.
const MAX_LOG_LINE: u64 = 8 << 10;
/// How long to wait for the exit status of a worker whose output has ended.
const EXIT_WAIT: Duration = Duration::from_millis(250);

/// How to start a package's worker.
pub struct Launch {
    package: Name,
    pub program: Program,
    pub timeout: Duration,
}

/// What cannot change under a running worker.
#[derive(PartialEq)]
pub struct Program {
    name: String,
    arguments: Vec<String>,
    environment: BTreeMap<String, Secret>,
    folder: PathBuf,
}

impl Launch {
    pub fn of(package: &Name, config: &config::Package, folder: &Path) -> Option<Self> {
        let (name, arguments) = config.worker.as_ref()?.split_first()?;
        let program = Program {
            name: name.clone(),
            arguments: arguments.to_vec(),
            environment: config.worker_env.clone(),
            folder: folder.to_owned(),
        };
        Some(Self { package: package.clone(), program, timeout: config.worker_timeout.0 })
    }
}

pub struct Worker {
    package: Name,
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// Never waited for, so the group's ID cannot pass to another process while this is held.
    _watchdog: Child,
    group: Pid,
    owes_an_answer: bool,
}

fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let is_inherited = |name: &str| INHERITED.contains(&name) || name.starts_with("LC_");
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)));
    command.stdin(Stdio::piped());
    command
}

impl Worker {
    pub fn start(launch: &Launch) -> Result<Box<Self>, Failure> {
        let failed = |cause| Failure::NotSent(format!("cannot start the worker {}: {cause}", launch.program.name));
        Self::spawn(launch).map(Box::new).map_err(failed)
    }

    fn spawn(Launch { package, program, .. }: &Launch) -> io::Result<Self> {
        let mut watchdog = command("/bin/sh");
        let watchdog =
            watchdog.args(["-c", WATCHDOG]).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()?;
        let group = watchdog.id().ok_or(io::ErrorKind::NotFound)?.cast_signed();
        let path = if program.name.contains('/') { program.folder.join(&program.name) } else { (&program.name).into() };
        let mut process = command(path)
            .args(&program.arguments)
            .envs(program.environment.iter().map(|(name, value)| (name, value.expose())))
            .current_dir(&program.folder)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(group)
            .spawn()?;
        let pipes = process.stdin.take().zip(process.stdout.take()).zip(process.stderr.take());
        let ((input, output), errors) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        tokio::spawn(log(package.clone(), process.id(), errors));
        Ok(Self {
            package: package.clone(),
            process,
            input,
            output: BufReader::new(output),
            _watchdog: watchdog,
            group: Pid::from_raw(group),
            owes_an_answer: false,
        })
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.id()
    }

    /// `None` if it died while idle, or wrote something unasked, which the next caller would get as their answer.
    pub fn if_sound(mut self: Box<Self>) -> Option<Box<Self>> {
        let fault = match tokio::task::coop::unconstrained(self.output.fill_buf()).now_or_never() {
            Some(Ok([_, ..])) => "wrote more than one line for a request",
            None if matches!(self.process.try_wait(), Ok(None)) => return Some(self),
            _ => "ended while it was idle",
        };
        tracing::warn!(package = %self.package, "a worker {fault}, and is replaced");
        None
    }

    /// After an error, or if this future is dropped, the worker is good only for dropping.
    pub async fn ask<T>(
        &mut self,
        question: &[u8],
        limit: usize,
        patience: Duration,
        parse: impl FnOnce(&[u8]) -> Result<T, String>,
    ) -> Result<T, Failure> {
        self.owes_an_answer = true;
        let line =
            timeout(patience, self.exchange(question, limit)).await.map_err(|_| Failure::TimedOut(patience))??;
        let answer =
            parse(&line).map_err(|cause| Failure::Unknown(format!("the worker's answer is nonsense: {cause}")))?;
        self.owes_an_answer = false;
        Ok(answer)
    }

    async fn exchange(&mut self, question: &[u8], limit: usize) -> Result<Vec<u8>, Failure> {
        if self.input.write_all(question).await.is_err() {
            return Err(Failure::NotSent(self.death().await));
        }
        let mut line = Vec::new();
        let mut output = (&mut self.output).take(limit as u64);
        let has_exited = tokio::select! {
            biased;
            _ = output.read_until(b'\n', &mut line) => false,
            // A child of the worker may hold its output open.
            _ = self.process.wait() => true,
        };
        if has_exited {
            drop(timeout(EXIT_WAIT, output.read_until(b'\n', &mut line)).await);
        }
        match line.last() {
            Some(b'\n') => Ok(line),
            _ if line.len() == limit => Err(Failure::Unknown("the worker's answer is over max_body".into())),
            _ => Err(Failure::Unknown(self.death().await)),
        }
    }

    async fn death(&mut self) -> String {
        match timeout(EXIT_WAIT, self.process.wait()).await {
            Ok(Ok(status)) => format!("the worker died ({status})"),
            _ => "the worker closed its input or output".into(),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // It must not go on with work that is about to be tried again.
        if self.owes_an_answer {
            killpg(self.group, Signal::SIGKILL).ok();
        }
    }
}

async fn log(package: Name, pid: Option<u32>, errors: ChildStderr) {
    let (mut errors, mut line) = (BufReader::new(errors), Vec::new());
    while let Ok(1..) = (&mut errors).take(MAX_LOG_LINE).read_until(b'\n', &mut line).await {
        tracing::info!(%package, worker = pid, "{}", visible(String::from_utf8_lossy(&line).trim_end()));
        line.clear();
    }
}
