//! Finding the two programs, and running a command to its end.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use serde_json::Value;

use crate::wait::{PATIENCE, block_on};

static FOLDER: OnceLock<PathBuf> = OnceLock::new();

/// For a tool that `cargo run` started: builds the two programs and these others beside it, and runs those from now on.
pub fn build_programs(others: &[&str]) -> anyhow::Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.arg("build").args((!cfg!(debug_assertions)).then_some("--release"));
    cargo.args(["raincheckd", "raincheck"].iter().chain(others).map(|name| format!("--bin={name}")));
    anyhow::ensure!(cargo.status()?.success(), "the build failed");
    FOLDER.set(std::env::current_exe()?.with_file_name("")).expect("the programs are built once");
    Ok(())
}

fn program(name: &str) -> PathBuf {
    if let Some(folder) = FOLDER.get().cloned().or_else(|| std::env::var_os("RAINCHECK_BIN").map(PathBuf::from)) {
        return std::path::absolute(folder.join(name)).unwrap();
    }
    beside_the_tests(name)
}

pub(crate) fn beside_the_tests(name: &str) -> PathBuf {
    let this = std::env::current_exe().unwrap();
    let mut beside = this.ancestors().skip(1).map(|folder| folder.join(format!("tested-{name}")));
    beside.find(|path| path.exists()).expect("cargo builds the tested programs beside the tests")
}

pub fn raincheckd() -> Command {
    Command::new(program("raincheckd"))
}

pub fn raincheck() -> Command {
    let mut command = Command::new(program("raincheck"));
    command.env_remove("RAINCHECK_SOCKET");
    command
}

/// `wrapper`, given `command` as its last arguments, and that command's folder and environment.
pub(crate) fn rerun(command: &Command, mut wrapper: Command) -> Command {
    wrapper.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => wrapper.env(name, value),
            None => wrapper.env_remove(name),
        };
    }
    if let Some(folder) = command.get_current_dir() {
        wrapper.current_dir(folder);
    }
    wrapper
}

/// A shell script in which `"$@"` is the command.
pub fn in_shell(script: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", script, "sh"]);
    rerun(command, shell)
}

/// A command's arguments: one text that is split at spaces, or an array that is taken as it is.
pub trait Words {
    fn words(&self) -> Vec<&str>;
}

impl Words for &str {
    fn words(&self) -> Vec<&str> {
        self.split_whitespace().collect()
    }
}

impl Words for String {
    fn words(&self) -> Vec<&str> {
        self.split_whitespace().collect()
    }
}

impl<const N: usize> Words for [&str; N] {
    fn words(&self) -> Vec<&str> {
        self.to_vec()
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let Ok(value) = serde_json::from_str(&self.stdout) else { panic!("not JSON: {self:#?}") };
        value
    }

    /// Asserts the exit status, and that either stream has this text.
    #[track_caller]
    pub fn says(&self, code: i32, text: &str) {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(self.code == code && said, "wanted status {code} and {text:?}: {self:#?}");
    }
}

/// Runs a command with this on its standard input, and kills it if it outlasts the rig's patience.
#[track_caller]
pub fn run(command: Command, input: impl AsRef<[u8]>) -> Ran {
    run_within(PATIENCE * 2, command, input)
}

#[track_caller]
pub fn run_within(limit: Duration, mut command: Command, input: impl AsRef<[u8]>) -> Ran {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_ref()).and_then(|()| std::io::Seek::rewind(&mut stdin)).unwrap();
    command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
    let shown = format!("{command:?}");
    let mut command = tokio::process::Command::from(command);
    let output = match block_on(async { tokio::time::timeout(limit, command.kill_on_drop(true).output()).await }) {
        Ok(Ok(output)) => output,
        Ok(Err(cause)) => panic!("cannot run {shown}: {cause}"),
        Err(_) => panic!("{shown} did not end"),
    };
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}
