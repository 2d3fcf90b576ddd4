//! The testkit's suites.
//!
//! Against a cluster, `TIDEWIRE_TEST_NATS_REPLICAS` sets the replicas of every queue.

use std::{net::SocketAddr, sync::Arc};

use tidewire::nats::Builder;
use tidewire_core::{
    Error,
    driver::{Driver, QueueDriver},
};
use tidewire_integration::{Broker, Kind};
use tidewire_testkit::{Client, Harness};

struct Nats {
    broker: Broker,
    confirm: bool,
}

impl Nats {
    async fn new(confirm: bool) -> Self {
        Self { broker: Broker::shared(Kind::Nats).await, confirm }
    }

    fn builder(&self, client: Client) -> Result<Builder, Error> {
        let url = client.proxy.map_or_else(|| self.broker.url(), |by| self.broker.url_through(&by));
        let replicas = std::env::var("TIDEWIRE_TEST_NATS_REPLICAS");
        Ok(Builder::from_url(&url)?
            .prefix(client.namespace.parse()?)
            .lease(client.lease)
            .confirm(self.confirm)
            .replicas(replicas.map_or(1, |count| count.parse().unwrap())))
    }
}

impl Harness<dyn Driver> for Nats {
    async fn connect(&self, client: Client) -> Result<Arc<dyn Driver>, Error> {
        self.builder(client)?.connect().await
    }

    fn address(&self) -> Option<SocketAddr> {
        Some(self.broker.address())
    }
}

impl Harness<dyn QueueDriver> for Nats {
    async fn connect(&self, client: Client) -> Result<Arc<dyn QueueDriver>, Error> {
        self.builder(client)?.connect_queue().await
    }

    fn address(&self) -> Option<SocketAddr> {
        Some(self.broker.address())
    }
}

tidewire_testkit::broadcast_suite! {
    #[ignore = "needs Docker"]
    mod confirmed = Nats::new(true).await, networked;
}

tidewire_testkit::broadcast_suite! {
    #[ignore = "needs Docker"]
    mod unconfirmed = Nats::new(false).await, networked;
}

tidewire_testkit::queue_suite! {
    #[ignore = "needs Docker"]
    mod queue = Nats::new(true).await, networked;
}
