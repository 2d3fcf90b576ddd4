//! Enqueues one job per line of standard input, or works on those jobs by printing their lines.
//!
//! ```sh
//! seq 3 | cargo run --features full --example jobs -- enqueue redis://127.0.0.1
//! cargo run --features full --example jobs -- work redis://127.0.0.1
//! ```

mod lines;
mod process;

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::bail;
use tidewire::{
    BatchError, Error, ErrorKind,
    queue::{Dispatcher, Job, Worker},
};
use tokio_util::sync::CancellationToken;

const PRINT_LINE: Job<String> = Job::new("print-line");

#[tokio::main]
async fn main() {
    process::run(async {
        let arguments: Vec<_> = std::env::args().skip(1).collect();
        match arguments.as_slice() {
            [command, url] if command == "enqueue" => enqueue(url).await,
            [command, url] if command == "work" => work(url).await,
            _ => bail!("usage: jobs enqueue URL, or jobs work URL"),
        }
    })
    .await
}

/// Exit status 0 means that the broker has stored every job.
async fn enqueue(url: &str) -> anyhow::Result<()> {
    let stop = process::stop_signal()?;
    let queue = tidewire::connect_queue(url).await?;
    let dispatcher = Dispatcher::new(queue.clone());
    eprintln!("ready");

    lines::send_each(queue.guarantees().max_message_size, stop, async |lines| {
        let texts = lines.iter().map_while(|line| str::from_utf8(line).ok().map(String::from));
        let stored =
            dispatcher.dispatch_all(&PRINT_LINE, texts).await.map_err(|error| error.failed)?.len();
        let not_text = || (stored, Error::new(ErrorKind::Codec, "it is not UTF-8 text"));
        BatchError::check((stored < lines.len()).then(not_text))
    })
    .await?;
    Ok(queue.close().await?)
}

async fn work(url: &str) -> anyhow::Result<()> {
    let stop = process::stop_signal()?;
    let queue = tidewire::connect_queue(url).await?;

    let worker = Worker::builder(queue.clone()).concurrency(16).build();
    let output_closed = CancellationToken::new();
    let on_error = output_closed.clone();
    worker.handle(&PRINT_LINE, |line| async move {
        // Written before the job is acknowledged, so a worker that is killed loses no line.
        let written =
            tokio::task::block_in_place(|| io::stdout().write_all((line + "\n").as_bytes()));
        Ok(written.inspect_err(|_| on_error.cancel())?)
    })?;
    let running = worker.start().await?;
    eprintln!("ready");

    tokio::select! {
        () = stop => {}
        () = output_closed.cancelled() => {}
        ended = running.stopped() => ended?,
    }
    running.shutdown(Duration::from_secs(15)).await?;
    queue.close().await?;
    if output_closed.is_cancelled() {
        bail!("cannot write to standard output");
    }
    Ok(())
}
