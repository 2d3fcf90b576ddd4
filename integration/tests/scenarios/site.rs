//! A test's own corner of a shared broker, and the example tools pointed at it.

use tidewire_integration::{Broker, Finished, Process, Transport, unique_prefix, with_option};
use tokio::io::AsyncWriteExt;

pub(crate) struct Site {
    pub(crate) broker: Broker,
    /// A first token for names, and on AWS the name of the topic and the queue.
    pub(crate) own: String,
    /// With default settings, so only names that start with `own` are the test's alone.
    pub(crate) url: String,
}

impl Site {
    pub(crate) async fn on(transport: Transport) -> Self {
        let (broker, own) = (Broker::builder(transport.kind()).shared().await, unique_prefix());
        Self { url: transport.url(&broker.url(), &own), broker, own }
    }

    /// The URL under which every name and queue is the test's alone.
    pub(crate) fn prefixed_url(&self) -> String {
        with_option(&self.url, &format!("prefix={}", self.own))
    }
}

/// Starts an example, and waits until it is ready.
pub(crate) async fn start(example: &str, arguments: &[&str]) -> Process {
    let mut process = Process::example(example, arguments);
    process.ready().await;
    process
}

/// Runs an example to its end on `input`, of which it may read only a part.
pub(crate) async fn run(example: &str, arguments: &[&str], input: impl Into<Vec<u8>>) -> Finished {
    let mut process = Process::example(example, arguments);
    let (mut stdin, input) = (process.take_stdin(), input.into());
    tokio::spawn(async move { stdin.write_all(&input).await });
    process.finish().await
}

#[track_caller]
pub(crate) fn succeeded(finished: Finished) -> Finished {
    assert!(finished.status.success(), "{}: {}", finished.status, finished.stderr);
    finished
}
