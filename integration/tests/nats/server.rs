//! A test's own corner of a server, through the driver and through a plain client.

use std::{sync::Arc, time::Duration};

use async_nats::{Client, jetstream};
use tidewire::{connect, connect_queue};
use tidewire_core::{
    BatchError,
    driver::{Driver, QueueDriver},
};
use tidewire_integration::{
    Broker, Kind,
    direct::{deadline, eventually, message},
    unique_prefix,
};

pub(crate) async fn publish(driver: &Arc<dyn Driver>, name: &str) -> Result<(), BatchError> {
    driver.publish(&[message(name, "{}")], deadline()).await
}

pub(crate) struct Corner {
    pub(crate) broker: Broker,
    pub(crate) prefix: String,
}

impl Corner {
    pub(crate) async fn new() -> Self {
        Self::on(Broker::shared(Kind::Nats).await)
    }

    pub(crate) fn on(broker: Broker) -> Self {
        Self { broker, prefix: unique_prefix() }
    }

    pub(crate) fn url(&self) -> String {
        format!("{}?prefix={}", self.broker.url(), self.prefix)
    }

    pub(crate) async fn driver(&self) -> Arc<dyn Driver> {
        connect(&self.url()).await.unwrap()
    }

    pub(crate) async fn queue(&self) -> Arc<dyn QueueDriver> {
        connect_queue(&self.url()).await.unwrap()
    }

    pub(crate) async fn client(&self) -> Client {
        async_nats::connect(self.broker.url()).await.unwrap()
    }

    pub(crate) async fn jetstream(&self) -> jetstream::Context {
        jetstream::ContextBuilder::new().timeout(Duration::from_secs(60)).build(self.client().await)
    }

    /// The name of one of [`QUEUE`]'s streams.
    pub(crate) fn stream(&self, stage: &str) -> String {
        format!("TIDEWIRE~{}~mail~{stage}", self.prefix)
    }
}

/// Subscribes a plain client, and returns once the server knows.
pub(crate) async fn subscribe(client: &Client, subject: String) -> async_nats::Subscriber {
    use futures_util::StreamExt;
    let subscriber = client.subscribe(subject).await.unwrap();
    let inbox = client.new_inbox();
    let mut echo = client.subscribe(inbox.clone()).await.unwrap();
    client.publish(inbox, "".into()).await.unwrap();
    eventually(echo.next()).await.unwrap();
    subscriber
}
