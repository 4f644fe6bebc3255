use crate::operation::{Collector, Running};
use crate::{Result, Sandbox, Value};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::{io::Write, path::Path, thread, time::Duration};

/// A program to run in a sandbox.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Command {
    words: Vec<OsString>,
    env: BTreeMap<String, Value>,
    options: BTreeMap<&'static str, Value>,
    pub(crate) input: Option<Vec<u8>>,
}

impl Command {
    /// The program and its arguments. The default, with none, is the policy's command or a shell.
    pub fn new(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self {
            words: words.into_iter().map(|word| word.as_ref().into()).collect(),
            ..Self::default()
        }
    }

    /// A script for `sh -c`.
    pub fn shell(script: &str) -> Self {
        Self::new(["sh", "-c", script])
    }

    fn option(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        self.options.insert(key, value.into());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    /// Relative to the workspace.
    pub fn current_dir(self, folder: impl AsRef<Path>) -> Self {
        self.option("cwd", folder.as_ref())
    }

    pub fn user(self, user: &str) -> Self {
        self.option("user", user)
    }

    /// Ends the command and all that it started, with status 124. That is no error.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.option("timeout_ms", i64::try_from(timeout.as_millis().max(1)).unwrap_or(i64::MAX))
    }

    /// Gives it a terminal.
    pub fn tty(self, rows: u16, columns: u16) -> Self {
        self.option("tty", true)
            .option("rows", i64::from(rows))
            .option("columns", i64::from(columns))
    }

    /// Runs it behind the image's ENTRYPOINT, as `docker run` would.
    pub fn entrypoint(self) -> Self {
        self.option("entrypoint", true)
    }

    /// All of its standard input. To stream that, use [`Sandbox::spawn`] without this.
    pub fn input(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.input = Some(bytes.into());
        self
    }

    pub(crate) fn launch(&self, sandbox: &Sandbox, has_input: bool) -> Result<Running> {
        let words = self.words.iter().map(|word| word.as_os_str().into()).collect();
        let more = [
            ("argv", Value::List(words)),
            ("env", Value::Map(self.env.clone())),
            ("stdin", has_input.into()),
        ];
        let options = self.options.iter().map(|(key, item)| (&key[..], item.clone()));
        sandbox.handle.begin("exec", options.chain(more))
    }
}

/// Why a command is over.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ended {
    Exit,
    Signal(i32),
    Deadline,
    /// With the reason.
    NotStarted(String),
}

/// How a command ended. A status other than 0 is not an error.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// As a shell gives it: 124 at the deadline, 126, 127, 128 + signal.
    pub status: i32,
    pub ended: Ended,
    /// A process in the sandbox was killed for lack of memory meanwhile.
    pub oom_killed: bool,
    /// What was not streamed, up to 256 MiB.
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Output {
    pub fn success(&self) -> bool {
        self.status == 0
    }

    pub(crate) fn new(result: &Value) -> Self {
        let ended = match result["ended"].as_str() {
            Some("signal") => Ended::Signal(result["signal"].number()),
            Some("deadline") => Ended::Deadline,
            Some("not_started") => Ended::NotStarted(result["error"].text().unwrap_or_default()),
            _ => Ended::Exit,
        };
        Self {
            status: result["status"].number(),
            ended,
            oom_killed: result["oom_killed"].as_bool() == Some(true),
            stdout: Vec::new(),
            stderr: Vec::new(),
        }
    }
}

impl Sandbox {
    /// [`exec`](Self::exec) for a command that has only arguments.
    pub fn run(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Output> {
        self.exec(&Command::new(words))
    }

    /// Runs a command, waits for it, and collects its output.
    pub fn exec(&self, command: &Command) -> Result<Output> {
        let (mut stdout, mut stderr): (Collector, Collector) = Default::default();
        let output = self.exec_into(command, &mut stdout, &mut stderr)?;
        Ok(Output { stdout: stdout.0, stderr: stderr.0, ..output })
    }

    /// Runs a command, and writes its output as it comes. While a writer blocks, the command is held
    /// back; if one fails, it is killed.
    pub fn exec_into(
        &self,
        command: &Command,
        mut stdout: impl Write,
        mut stderr: impl Write,
    ) -> Result<Output> {
        thread::scope(|scope| {
            // Dropped within the scope, so that a failure ends the thread that feeds it.
            let running = command.launch(self, command.input.is_some())?;
            if let Some(input) = &command.input {
                let op = running.0.clone();
                thread::Builder::new().spawn_scoped(scope, move || op.feed(input.as_slice()))?;
            }
            Ok(Output::new(&running.0.wait([Some(&mut stdout), Some(&mut stderr)])?))
        })
    }
}
