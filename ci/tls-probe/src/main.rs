//! Sends one message to itself through the URL in its argument, and prints `delivered` or the error.
//!
//! With `QUEUE` set it only connects for jobs.

use std::env;

use tidewire::{Consumer, Error, Publisher, Topic};
use tokio::sync::mpsc;

const PROBE: Topic<u32> = Topic::new("tls.probe");

#[tokio::main]
async fn main() {
    #[cfg(feature = "ring")]
    if env::var_os("INSTALL_RING").is_some() {
        rustls::crypto::ring::default_provider().install_default().expect("no provider yet");
    }
    let url = env::args().nth(1).expect("a URL");
    if env::var_os("QUEUE").is_some() {
        return println!("{:?}", tidewire::connect_queue(&url).await.map(drop));
    }
    match round_trip(&url).await {
        Ok(()) => println!("delivered"),
        Err(error) => println!("{:?}: {error}", error.kind()),
    }
}

async fn round_trip(url: &str) -> Result<(), Error> {
    let driver = tidewire::connect(url).await?;
    let (sender, mut received) = mpsc::unbounded_channel();
    let consumer = Consumer::new(driver.clone());
    consumer.listen(&PROBE, |number| async move { Ok(sender.send(number)?) });
    let _running = consumer.start().await?;
    Publisher::new(driver).publish(&PROBE, &7).await?;
    assert_eq!(received.recv().await, Some(7));
    Ok(())
}
