//! A prefix of one test's own on a broker, reached through the driver or through plain lapin.

use std::{sync::Arc, time::Duration};

use lapin::{BasicProperties, Channel, Connection, options::QueueDeclareOptions};
use tidewire::rabbitmq::Builder;
use tidewire_core::{
    BatchError, Message,
    driver::{Driver, QueueDriver},
};
use tidewire_integration::{
    Broker, Kind,
    direct::{deadline, job, until},
    unique_prefix,
};

pub(crate) struct Site {
    pub(crate) broker: Broker,
    pub(crate) prefix: String,
}

impl Site {
    pub(crate) async fn new() -> Self {
        Self::on(Broker::shared(Kind::RabbitMq).await)
    }

    /// On the shared container even if the suite was pointed at another broker.
    pub(crate) async fn in_container() -> Self {
        Self::on(Broker::builder(Kind::RabbitMq).shared().await)
    }

    pub(crate) fn on(broker: Broker) -> Self {
        Self { broker, prefix: unique_prefix() }
    }

    /// `options` is empty, or starts with `&`.
    pub(crate) fn builder(&self, url: &str, options: &str) -> Builder {
        Builder::from_url(&format!("{url}?prefix={}{options}", self.prefix)).unwrap()
    }

    pub(crate) async fn broadcast(&self, options: &str) -> Arc<dyn Driver> {
        self.builder(&self.broker.url(), options).connect().await.unwrap()
    }

    pub(crate) async fn queue(&self, options: &str) -> Arc<dyn QueueDriver> {
        self.builder(&self.broker.url(), options).connect_queue().await.unwrap()
    }

    /// `name` under this site's prefix.
    pub(crate) fn name(&self, name: &str) -> String {
        format!("{}.{name}", self.prefix)
    }

    /// A plain client's channel, with confirms.
    pub(crate) async fn raw(&self) -> Channel {
        let connection = Connection::connect(&self.broker.url(), Default::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.confirm_select(Default::default()).await.unwrap();
        channel
    }

    /// Publishes to the broadcast exchange as a plain client.
    pub(crate) async fn publish_raw(&self, key: &str, body: &[u8], properties: BasicProperties) {
        let (raw, key) = (self.raw().await, self.name(key).into());
        let sent = raw.basic_publish("tidewire".into(), key, Default::default(), body, properties);
        assert!(sent.await.unwrap().await.unwrap().is_ack());
    }

    /// Waits until the number of jobs that no worker holds is `expected`.
    pub(crate) async fn until_ready(&self, expected: u32) {
        let (raw, queue) = (self.raw().await, self.name("tidewire.jobs.mail"));
        until(async || {
            let passive = QueueDeclareOptions::default().passive();
            let found = raw.queue_declare(queue.as_str().into(), passive, Default::default());
            found.await.unwrap().message_count() == expected
        })
        .await;
    }

    pub(crate) async fn control(&self, arguments: &[&str]) -> String {
        self.broker.exec(&[&["rabbitmqctl", "--silent"], arguments].concat()).await
    }
}

pub(crate) async fn publish(driver: &Arc<dyn Driver>, batch: &[Message]) -> Result<(), BatchError> {
    driver.publish(batch, deadline()).await
}

pub(crate) async fn enqueue(driver: &Arc<dyn QueueDriver>, count: usize) {
    let jobs: Vec<_> = (0..count).map(|number| job(number, Duration::ZERO)).collect();
    driver.enqueue(&jobs, deadline()).await.unwrap();
}
