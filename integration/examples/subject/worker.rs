//! A worker that prints `start N` and, a moment later, `done N` for each job.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidewire::Failure;
use tidewire::queue::{Job, Worker};
use tidewire::webhook::Delivery;

const NUMBER: Job<usize> = Job::new("number");
pub(crate) const DELIVERED: Job<Delivery<Drawn>> = Job::new("number-drawn");

#[derive(Serialize, Deserialize)]
pub(crate) struct Drawn {
    number: usize,
}

pub(crate) async fn run(url: &str) -> anyhow::Result<()> {
    let worker = Worker::builder(tidewire::connect_queue(url).await?).concurrency(16).build();
    worker.handle(&NUMBER, work)?;
    worker.handle(&DELIVERED, |delivery| work(delivery.payload.number))?;
    let running = worker.start().await?;
    tokio::select! {
        served = crate::serve(|_| Ok(running.health())) => served,
        ended = running.stopped() => Ok(ended?),
    }
}

async fn work(number: usize) -> Result<(), Failure> {
    println!("start {number}");
    // The work, during which a kill finds the job half done.
    tokio::time::sleep(Duration::from_millis(20)).await;
    println!("done {number}");
    Ok(())
}
