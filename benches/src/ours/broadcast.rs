use std::time::Duration;

use anyhow::Result;
use harness::{Load, Measured, Order, arrived, drive};
use tidewire::{Consumer, Failure, Message, Pattern, Publisher, Topic};

const CREATED: Topic<Order> = Topic::new("orders.created");

/// How a trial differs from one publisher and one listener with the defaults.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shape {
    /// Each message has an id and three metadata entries.
    pub(crate) attributes: bool,
    /// Messages are spread over this many ordering keys.
    pub(crate) keys: u64,
    /// Messages are spread over this many names, and the listener has a pattern.
    pub(crate) names: u64,
    /// Listeners on other topics, a fifth of them patterns.
    pub(crate) bystanders: usize,
    /// A listener is added and removed every millisecond.
    pub(crate) churn: bool,
    pub(crate) concurrency: usize,
    /// How long the listener sleeps.
    pub(crate) work: Duration,
}

async fn listener(order: Order) -> Result<(), Failure> {
    arrived(&order);
    Ok(())
}

pub(crate) async fn run(shape: Shape, load: &Load) -> Result<Measured> {
    let driver = tidewire::connect(&load.url).await?;
    let mut running = Vec::new();
    for _ in 0..load.copies {
        let consumer = Consumer::builder(driver.clone()).concurrency(shape.concurrency).build();
        shape.listen(&consumer)?;
        running.push(consumer.start().await?);
        if shape.churn {
            tokio::spawn(churn(consumer));
        }
    }
    let (publisher, is_batched) = (Publisher::new(driver), load.batch > 1);
    let is_plain = !shape.attributes && shape.keys == 0 && shape.names == 0;
    let trial = drive(load, |mut feed| {
        let publisher = publisher.clone();
        async move {
            if is_batched {
                while let Some(orders) = feed.batch().await {
                    publisher.publish_all(&CREATED, orders).await?;
                }
            } else if is_plain {
                while let Some(order) = feed.order().await {
                    publisher.publish(&CREATED, order).await?;
                }
            } else {
                while let Some(order) = feed.order().await {
                    publisher.send(shape.message(order)?).await?;
                }
            }
            Ok(())
        }
    });
    trial.await?.end()
}

impl Shape {
    fn listen(self, consumer: &Consumer) -> Result<()> {
        for n in 0..self.bystanders {
            let last = if n % 5 == 0 { "*" } else { "changed" };
            consumer.listen_matching(&Pattern::parse(&format!("other-{n}.{last}"))?, listener);
        }
        if self.names > 0 {
            consumer.listen_matching(&Pattern::new("orders.*.created"), listener);
        } else if self.work.is_zero() {
            consumer.listen(&CREATED, listener);
        } else {
            consumer.listen(&CREATED, move |order| async move {
                tokio::time::sleep(self.work).await;
                listener(order).await
            });
        }
        Ok(())
    }

    fn message(self, order: &Order) -> Result<Message> {
        let mut message = match order.mark().checked_rem(self.names) {
            Some(shop) => Topic::parse(&format!("orders.{shop}.created"))?.message(order)?,
            None => CREATED.message(order)?,
        };
        if let Some(key) = order.mark().checked_rem(self.keys) {
            message = message.with_key(key.to_string())?;
        }
        if self.attributes {
            message = message
                .with_id(order.mark().to_string())?
                .with_metadata("tenant", "acme")?
                .with_metadata("region", "eu-west-1")?
                .with_metadata("request", "4bf92f35-77b3-4da6-a3ce-929d0e0e4736")?;
        }
        Ok(message)
    }
}

async fn churn(consumer: Consumer) {
    loop {
        let registration = consumer.listen(&Topic::new("other.changed"), listener);
        tokio::time::sleep(Duration::from_millis(1)).await;
        registration.unsubscribe();
    }
}
