//! The application that the scenarios and the soak measure, disturb and kill.
//!
//! Each role prints `ready` on standard error once it is, and stops at the end of its input.

mod blocked;
mod ledger;
mod load;
mod receiver;
mod worker;

use serde::Serialize;
use tokio::io::{AsyncBufReadExt, BufReader};

#[tokio::main(worker_threads = 2)]
async fn main() {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false);
    log.with_max_level(tracing::Level::WARN).init();
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["blocked", url] => blocked::run(url).await,
        ["load", plan] => load::run(plan).await,
        ["receiver", secret, receipts, queue] => receiver::run(secret, receipts, queue).await,
        ["worker", url] => worker::run(url).await,
        _ => Err(anyhow::anyhow!("unknown role: {arguments:?}")),
    };
    // Returning would wait for the thread that reads standard input.
    std::process::exit(result.inspect_err(|error| eprintln!("error: {error}")).is_err().into())
}

/// Says `ready`, and answers each line of standard input with a line of JSON.
async fn serve<T: Serialize>(
    mut answer: impl FnMut(&str) -> anyhow::Result<T>,
) -> anyhow::Result<()> {
    eprintln!("ready");
    let mut commands = BufReader::new(tokio::io::stdin()).lines();
    while let Some(command) = commands.next_line().await? {
        println!("{}", serde_json::to_string(&answer(&command)?)?);
    }
    Ok(())
}
