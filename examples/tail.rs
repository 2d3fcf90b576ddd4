//! Prints `NAME<TAB>PAYLOAD` for each message, once per pattern that matches it.
//!
//! ```sh
//! cargo run --features full --example tail -- redis://127.0.0.1 'orders.#'
//! ```

mod process;

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::bail;
use tidewire::{Consumer, Filter, Message};
use tokio_util::sync::CancellationToken;

#[tokio::main]
async fn main() {
    process::run(tail()).await
}

async fn tail() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let Some((url, patterns @ [_, ..])) = arguments.split_first() else {
        bail!("usage: tail URL PATTERN...")
    };
    let patterns: Vec<Filter> =
        patterns.iter().map(|pattern| pattern.parse()).collect::<Result<_, _>>()?;
    let stop = process::stop_signal()?;
    let driver = tidewire::connect(url).await?;

    let consumer = Consumer::new(driver.clone());
    let output_closed = CancellationToken::new();
    for pattern in patterns {
        let output_closed = output_closed.clone();
        consumer.listen_pattern(pattern.as_str(), |message: Message| async move {
            let line =
                [message.name().as_str().as_bytes(), b"\t", message.payload(), b"\n"].concat();
            // A slow reader blocks the write, which must not stop the driver's tasks.
            let written = tokio::task::block_in_place(|| io::stdout().write_all(&line));
            Ok(written.inspect_err(|_| output_closed.cancel())?)
        })?;
    }
    let running = consumer.start().await?;
    eprintln!("ready");

    tokio::select! {
        () = stop => {}
        () = output_closed.cancelled() => {}
        ended = running.stopped() => ended?,
    }
    let probe = running.probe();
    running.shutdown(Duration::from_secs(15)).await?;
    if let dropped @ 1.. = probe.health().dropped {
        eprintln!("dropped {dropped} messages");
    }
    driver.close().await?;
    if output_closed.is_cancelled() {
        bail!("cannot write to standard output");
    }
    Ok(())
}
