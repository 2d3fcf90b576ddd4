//! One contender on one load, and how to time it in a process of its own.

use std::{
    env,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use harness::{Load, Measured};
use peers::Broker;

use crate::ours::{
    self,
    broadcast::Shape,
    webhooks::{Provider, requests},
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Contender {
    Broadcast(Shape),
    Jobs,
    Verify,
    Receiver(Provider),
    ReceiverOverHttp,
    RuststreamBroadcast(Broker),
    RuststreamJobs(Broker),
    Shove(Broker),
    Bare(Broker),
    PeerVerify,
    PeerReceiver,
    PeerOverHttp,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) contender: Contender,
    pub(crate) load: Load,
    pub(crate) single_threaded: bool,
}

/// What is measured beside the rate.
#[derive(Clone, Copy)]
pub(crate) enum Mode {
    Rate,
    /// Latency, at this many messages a second.
    Paced(f64),
    Allocations,
}

impl Contender {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::RuststreamBroadcast(_) | Self::RuststreamJobs(_) => "ruststream",
            Self::Shove(_) => "shove",
            Self::Bare(_) => "bare client",
            Self::PeerVerify | Self::PeerReceiver | Self::PeerOverHttp => "standardwebhooks",
            _ => "Tidewire",
        }
    }

    pub(crate) fn on(self, load: &Load) -> Entry {
        Entry { contender: self, load: load.clone(), single_threaded: false }
    }

    async fn run(self, load: &Load) -> Result<Measured> {
        match self {
            Self::Broadcast(shape) => ours::broadcast::run(shape, load).await,
            Self::Jobs => ours::jobs::run(load).await,
            Self::Verify => ours::webhooks::verify(load).await,
            Self::Receiver(provider) => ours::webhooks::in_process(provider, load).await,
            Self::ReceiverOverHttp => ours::webhooks::over_http(load).await,
            Self::RuststreamBroadcast(broker) => peers::ruststream::broadcast(broker, load).await,
            Self::RuststreamJobs(broker) => peers::ruststream::jobs(broker, load).await,
            Self::Shove(broker) => peers::shove::jobs(broker, load).await,
            Self::Bare(broker) => peers::bare::pipelined(broker, load).await,
            Self::PeerVerify => peers::webhooks::verify(load, requests(load)?).await,
            Self::PeerReceiver => peers::webhooks::in_process(load, requests(load)?).await,
            Self::PeerOverHttp => peers::webhooks::over_http(load, requests(load)?).await,
        }
    }
}

impl Entry {
    /// Runs the trial in this process.
    pub(crate) fn run(mut self, pace: Option<f64>) -> Result<Measured> {
        self.load.pace = pace;
        let mut runtime = if self.single_threaded {
            tokio::runtime::Builder::new_current_thread()
        } else {
            tokio::runtime::Builder::new_multi_thread()
        };
        let runtime = runtime.enable_all().build()?;
        let measured = runtime.block_on(Box::pin(self.contender.run(&self.load)));
        runtime.shutdown_timeout(Duration::ZERO);
        measured
    }
}

/// Runs entry `index` of the workload `name` in a new process, so that it has a fresh heap and
/// leaves no task behind.
pub(crate) fn measure(name: &str, index: usize, mode: Mode) -> Result<Measured> {
    let program = if matches!(mode, Mode::Allocations) { "counting" } else { "tidewire-benches" };
    let mut command = Command::new(env::current_exe()?.with_file_name(program));
    command.args(["--trial", &index.to_string(), name]).stderr(Stdio::inherit());
    if let Mode::Paced(rate) = mode {
        command.args(["--pace", &rate.to_string()]);
    }
    let output = command.output()?;
    ensure!(output.status.success(), "entry {index} of `{name}` failed");
    serde_json::from_slice(&output.stdout).context("a trial printed no result")
}
