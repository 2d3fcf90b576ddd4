//! Publishes an order and hears it. Pass a URL to do the same through a broker.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidewire::{Consumer, Publisher, Topic};

#[derive(Serialize, Deserialize)]
struct Order {
    id: u64,
}

const ORDER_CREATED: Topic<Order> = Topic::new("orders.created");

#[tokio::main]
async fn main() -> Result<(), tidewire::Error> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let driver = tidewire::connect(&url).await?;

    let (heard, mut hearing) = tokio::sync::mpsc::channel(1);
    let consumer = Consumer::new(driver.clone());
    consumer.listen(&ORDER_CREATED, |order| async move {
        println!("order {} was created", order.id);
        Ok(heard.try_send(())?)
    });
    let running = consumer.start().await?; // the broker now has the subscription

    Publisher::new(driver.clone()).publish(&ORDER_CREATED, &Order { id: 1 }).await?;
    hearing.recv().await;

    running.shutdown(Duration::from_secs(30)).await?;
    driver.close().await
}
