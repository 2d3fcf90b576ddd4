//! Publishes each line of standard input as one payload. Exit status 0 means all were accepted.
//!
//! ```sh
//! echo '{"id":1}' | cargo run --features full --example publish -- redis://127.0.0.1 orders.created
//! ```

mod lines;
mod process;

use anyhow::bail;
use tidewire::{Message, Name, Publisher};

#[tokio::main]
async fn main() {
    process::run(publish()).await
}

async fn publish() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [url, name] = arguments.as_slice() else { bail!("usage: publish URL NAME") };
    let name = Name::parse(name)?;
    let stop = process::stop_signal()?;
    let driver = tidewire::connect(url).await?;
    let publisher = Publisher::new(driver.clone());
    eprintln!("ready");

    let sent = lines::send_each(driver.guarantees().max_message_size, stop, async |lines| {
        publisher.send_all(lines.into_iter().map(|line| Message::new(name.clone(), line))).await
    })
    .await;
    let closed = driver.close().await;
    sent?;
    Ok(closed?)
}
