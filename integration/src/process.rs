//! A child process that a test feeds, reads and signals.

use std::fmt::Debug;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::aws;

/// How long any one wait may take before the test fails rather than hangs.
const PATIENCE: Duration = Duration::from_secs(120);

/// A running example or plain client, which is killed when dropped.
///
/// Standard error is collected all the time. Standard output is read only on request, so a process that prints more
/// than a pipe holds blocks until then. Every wait panics after two minutes, showing the standard error.
#[derive(Debug)]
pub struct Process {
    program: String,
    child: Child,
    stdout: BufReader<ChildStdout>,
    /// The start of a line whose read was cancelled.
    partial: Vec<u8>,
    stderr: watch::Receiver<String>,
}

/// What a [`Process`] left when it ended.
#[derive(Debug)]
pub struct Finished {
    /// How it ended.
    pub status: ExitStatus,
    /// The standard output that had not been read yet.
    pub stdout: String,
    /// All of its standard error.
    pub stderr: String,
}

/// A signal for [`Process::signal`].
#[derive(Debug, Clone, Copy)]
pub enum Signal {
    /// SIGINT.
    Interrupt,
    /// SIGTERM.
    Terminate,
    /// SIGKILL.
    Kill,
}

impl Process {
    /// Runs one of the workspace's examples, as last built.
    pub fn example(name: &str, arguments: &[&str]) -> Self {
        Self::spawn(Self::example_command(name).args(arguments))
    }

    /// The command for an example, to add environment variables to before [`spawn`](Self::spawn).
    pub fn example_command(name: &str) -> Command {
        let test = std::env::current_exe().expect("cannot locate the test binary");
        let profile = test.ancestors().nth(2).map(PathBuf::from).unwrap_or_default();
        let example = profile.join("examples").join(name);
        assert!(
            example.exists(),
            "{} is missing; run `cargo build --workspace --all-features --examples`",
            example.display()
        );
        Command::new(example)
    }

    /// Runs any command, with pipes for its standard streams and the emulator's AWS keys.
    pub fn spawn(command: &mut Command) -> Self {
        let program = command.as_std().get_program().display().to_string();
        command
            .envs(aws::ENVIRONMENT)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child =
            command.kill_on_drop(true).spawn().unwrap_or_else(|error| panic!("{program}: {error}"));

        let stdout = BufReader::new(child.stdout.take().expect("piped above"));
        let mut lines = BufReader::new(child.stderr.take().expect("piped above")).split(b'\n');
        let (collected, stderr) = watch::channel(String::new());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_segment().await {
                collected.send_modify(|text| text.extend([&String::from_utf8_lossy(&line), "\n"]));
            }
        });
        Self { program, child, stdout, partial: Vec::new(), stderr }
    }

    /// Waits for the line `ready` on standard error.
    pub async fn ready(&mut self) {
        self.await_stderr("the line `ready`", |text| text.lines().any(|line| line == "ready"))
            .await;
    }

    /// Waits until standard error contains `needle`.
    pub async fn wait_for_stderr(&mut self, needle: &str) {
        self.await_stderr(needle, |text| text.contains(needle)).await;
    }

    async fn await_stderr(&mut self, what: &str, found: impl FnMut(&String) -> bool) {
        if !matches!(timeout(PATIENCE, self.stderr.wait_for(found)).await, Ok(Ok(_))) {
            self.fail(&format!("never printed {what}"));
        }
    }

    /// Standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.borrow().clone()
    }

    /// Writes to standard input, waiting while the pipe is full.
    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        let stdin = self.child.stdin.as_mut().expect("standard input was taken");
        if !matches!(timeout(PATIENCE, stdin.write_all(bytes.as_ref())).await, Ok(Ok(()))) {
            self.fail("stopped reading its input");
        }
    }

    /// Takes standard input, to feed it from another task. Dropping it closes the input.
    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("standard input was taken")
    }

    /// The next line of standard output without its newline, or `None` at its end. Safe to cancel.
    pub async fn next_line(&mut self) -> Option<String> {
        if !matches!(
            timeout(PATIENCE, self.stdout.read_until(b'\n', &mut self.partial)).await,
            Ok(Ok(_))
        ) {
            self.fail("printed no further line");
        }
        let line = std::mem::take(&mut self.partial);
        (!line.is_empty()).then(|| {
            String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(&line)).into_owned()
        })
    }

    /// Like [`next_line`](Self::next_line), and panics at the end of the output.
    pub async fn line(&mut self) -> String {
        self.next_line().await.unwrap_or_else(|| self.fail("closed its output"))
    }

    /// Sends a line to a process that answers each with a line of JSON, and returns the answer.
    pub async fn ask<T: DeserializeOwned>(&mut self, command: &str) -> T {
        self.write(format!("{command}\n")).await;
        serde_json::from_str(&self.line().await).expect("the answer is not what was asked for")
    }

    /// Repeats `command` until the answer shows `what`.
    pub async fn ask_until<T: DeserializeOwned + Debug>(
        &mut self,
        command: &str,
        what: &str,
        holds: impl Fn(&T) -> bool,
    ) -> T {
        let started = Instant::now();
        loop {
            let answer = self.ask(command).await;
            if holds(&answer) {
                return answer;
            }
            if started.elapsed() > PATIENCE {
                self.fail(&format!("never showed {what}: {answer:?}"));
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id().expect("only `finish` reaps the process")
    }

    /// Sends a signal to this process alone.
    pub fn signal(&self, signal: Signal) {
        let name = match signal {
            Signal::Interrupt => "INT",
            Signal::Terminate => "TERM",
            Signal::Kill => "KILL",
        };
        let sent = std::process::Command::new("sh")
            .args(["-c", &format!("kill -s {name} {}", self.id())])
            .status();
        assert!(sent.is_ok_and(|status| status.success()), "cannot signal {}", self.program);
    }

    /// Resident memory now, in bytes. Linux only.
    pub fn resident_bytes(&self) -> u64 {
        self.memory("VmRSS:")
    }

    /// The most resident memory so far, in bytes. Linux only.
    pub fn peak_resident_bytes(&self) -> u64 {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap_or_default();
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        let kibibytes = kibibytes.and_then(|number| number.parse::<u64>().ok());
        kibibytes.unwrap_or_else(|| self.fail("is not running")) * 1024
    }

    /// Closes standard input, and waits for the process to end.
    pub async fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        let ended = async {
            self.stdout.read_to_end(&mut self.partial).await?;
            while self.stderr.changed().await.is_ok() {}
            self.child.wait().await
        };
        let Ok(Ok(status)) = timeout(PATIENCE, ended).await else { self.fail("did not end") };
        Finished {
            status,
            stdout: String::from_utf8_lossy(&self.partial).into_owned(),
            stderr: self.stderr(),
        }
    }

    fn fail(&self, what: &str) -> ! {
        panic!("{} {what}; its standard error:\n{}", self.program, self.stderr())
    }
}
