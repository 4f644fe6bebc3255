use crate::operation::{Collector, Operation, Running, STDERR, STDOUT};
use crate::{sys, Command, Error, ErrorKind, Output, Result, Sandbox};
use std::io::{self, Read, Write};
use std::sync::Arc;

/// A command that runs. As with pipes, it is held back while either stream of its output is left
/// unread. Dropping it kills the command and all that it started.
pub struct Child {
    // First, so that a dropped command is killed before it can take its input for complete.
    running: Running,
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildOutput>,
    pub stderr: Option<ChildOutput>,
}

impl Sandbox {
    /// Starts a command, with streams for its input and output.
    pub fn spawn(&self, command: &Command) -> Result<Child> {
        if command.input.is_some() {
            return Err(Error::new(
                ErrorKind::Invalid,
                "spawn takes no input; write to the child's stdin",
            ));
        }
        let running = command.launch(self, true)?;
        let output = |stream| Some(ChildOutput { op: running.0.clone(), stream });
        Ok(Child {
            stdin: Some(ChildStdin(running.0.clone())),
            stdout: output(STDOUT),
            stderr: output(STDERR),
            running,
        })
    }
}

impl Child {
    /// Waits for the end. Of the streams that have not been taken, it first ends the input, and
    /// collects the output.
    pub fn wait(mut self) -> Result<Output> {
        self.stdin = None;
        let (mut stdout, mut stderr): (Collector, Collector) = Default::default();
        let result = self.running.0.wait([
            self.stdout.is_some().then_some(&mut stdout as &mut dyn Write),
            self.stderr.is_some().then_some(&mut stderr as &mut dyn Write),
        ])?;
        Ok(Output { stdout: stdout.0, stderr: stderr.0, ..Output::new(&result) })
    }

    /// For signals, also from another thread while this one waits.
    pub fn control(&self) -> ChildControl {
        ChildControl(self.running.0.clone())
    }
}

/// Acts on a [`Child`].
#[derive(Clone)]
pub struct ChildControl(Arc<Operation>);

impl ChildControl {
    /// Sends a Linux signal to the command's process group.
    pub fn signal(&self, number: i32) -> Result<()> {
        // SAFETY: see `control`.
        self.0.control(move |raw| unsafe { sys::abx_op_signal(raw, number) })
    }

    /// Gives its terminal a new size.
    pub fn resize(&self, rows: u16, columns: u16) -> Result<()> {
        // SAFETY: see `control`.
        self.0.control(move |raw| unsafe { sys::abx_op_resize(raw, rows.into(), columns.into()) })
    }

    /// Kills it and all that it started. Waiting then fails as `Canceled`.
    pub fn cancel(&self) {
        self.0.cancel();
    }
}

/// A command's input, which ends when this is dropped.
pub struct ChildStdin(Arc<Operation>);

impl Write for ChildStdin {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        Ok(self.0.write(data)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for ChildStdin {
    fn drop(&mut self) {
        let _ = self.0.end_input();
    }
}

/// A stream of a command's output, which is discarded once this is dropped.
pub struct ChildOutput {
    op: Arc<Operation>,
    stream: usize,
}

impl Read for ChildOutput {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.op.read(self.stream, into)
    }
}

impl Drop for ChildOutput {
    fn drop(&mut self) {
        self.op.discard(self.stream);
    }
}
