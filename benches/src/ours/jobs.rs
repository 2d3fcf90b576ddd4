use std::time::Duration;

use anyhow::{Result, ensure};
use harness::{Feed, Load, Measured, Order, Trial, arrived, drive};
use tidewire::queue::{Dispatcher, Job, Worker};

const SHIP: Job<Order> = Job::new("ship-order");

pub(crate) async fn run(load: &Load) -> Result<Measured> {
    let queue = tidewire::connect_queue(&load.url).await?;
    let worker = Worker::builder(queue.clone()).concurrency(peers::WORKERS).build();
    worker.handle(&SHIP, |order| async move {
        arrived(&order);
        Ok(())
    })?;
    let dispatcher = Dispatcher::new(queue);
    let task = |feed| dispatch(dispatcher.clone(), feed, load.batch > 1);
    let (trial, running);
    if load.backlog {
        trial = Trial::begin(load);
        trial.send(task).await?;
        running = worker.start().await?;
        trial.drain().await?;
    } else {
        running = worker.start().await?;
        trial = drive(load, task).await?;
    }
    // As for the peers, the clock stops at the last handler call. Stopping would add an idle poll.
    let measured = trial.end();
    let report = running.shutdown(Duration::from_secs(60)).await?;
    ensure!(report.abandoned + report.released == 0, "jobs were left over: {report:?}");
    measured
}

async fn dispatch(dispatcher: Dispatcher, mut feed: Feed, is_batched: bool) -> Result<()> {
    if is_batched {
        while let Some(orders) = feed.batch().await {
            dispatcher.dispatch_all(&SHIP, orders).await?;
        }
    } else {
        while let Some(order) = feed.order().await {
            dispatcher.dispatch(&SHIP, order).await?;
        }
    }
    Ok(())
}
