//! Standard input as batches of lines, for the tools that send one thing per line.

use std::{
    io::{self, BufRead, BufReader, Read},
    pin::pin,
    thread,
};

use anyhow::{anyhow, bail};
use tidewire::BatchError;
use tokio::sync::mpsc;

/// Passes the lines to `send`, without their line ends, as they arrive. It stops at the first line
/// that fails or has over `limit` bytes, and at `stop`, which is an error if lines were left unsent.
pub(crate) async fn send_each(
    limit: usize,
    stop: impl Future<Output = ()>,
    mut send: impl AsyncFnMut(Vec<Vec<u8>>) -> Result<(), BatchError>,
) -> anyhow::Result<()> {
    let (batches, mut arrived) = mpsc::channel(2);
    thread::spawn(move || read(limit, &batches).map_err(|error| batches.blocking_send(Err(error))));
    let (mut stop, mut sent) = (pin!(stop), 0);
    loop {
        let batch = tokio::select! {
            biased;
            () = &mut stop => break,
            batch = arrived.recv() => batch,
        };
        let Some(batch) = batch else { break };
        let lines = batch.map_err(|error| anyhow!("line {}: {error}", sent + 1))?;
        let len = lines.len();
        send(lines).await.map_err(|failed| {
            anyhow!("line {}: {}", sent + failed.failures()[0].0 + 1, failed.first())
        })?;
        sent += len;
    }
    if !arrived.is_empty() {
        bail!("interrupted after line {sent}");
    }
    Ok(())
}

fn read(limit: usize, batches: &mpsc::Sender<io::Result<Vec<Vec<u8>>>>) -> io::Result<()> {
    let mut input = BufReader::with_capacity(limit.min(64 << 10), io::stdin());
    let mut lines = Vec::new();
    loop {
        let mut line = Vec::new();
        if (&mut input).take(limit as u64 + 2).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        }
        if line.len() > limit {
            return Err(io::Error::other(format!(
                "it is too large: the driver's limit is {limit} bytes"
            )));
        }
        lines.push(line);
        // Sent before any read that could wait, so that a slow writer's lines are not held back.
        if !input.buffer().contains(&b'\n')
            && batches.blocking_send(Ok(std::mem::take(&mut lines))).is_err()
        {
            return Ok(());
        }
    }
}
