//! The testkit's suites.

use std::{net::SocketAddr, sync::Arc};

use tidewire::rabbitmq::Builder;
use tidewire_core::{
    Error,
    driver::{Driver, QueueDriver},
};
use tidewire_integration::{Broker, Kind};
use tidewire_testkit::{Client, Harness};

struct RabbitMq(Broker);

impl RabbitMq {
    fn builder(&self, Client { proxy, namespace, lease, .. }: Client) -> Result<Builder, Error> {
        let url = proxy.map_or_else(|| self.0.url(), |proxy| self.0.url_through(&proxy));
        Ok(Builder::from_url(&url)?.prefix(namespace.parse()?).lease(lease))
    }
}

impl Harness<dyn Driver> for RabbitMq {
    async fn connect(&self, client: Client) -> Result<Arc<dyn Driver>, Error> {
        self.builder(client)?.connect().await
    }

    fn address(&self) -> Option<SocketAddr> {
        Some(self.0.address())
    }
}

impl Harness<dyn QueueDriver> for RabbitMq {
    async fn connect(&self, client: Client) -> Result<Arc<dyn QueueDriver>, Error> {
        self.builder(client)?.connect_queue().await
    }

    fn address(&self) -> Option<SocketAddr> {
        Some(self.0.address())
    }
}

tidewire_testkit::broadcast_suite! {
    #[ignore = "needs Docker"]
    mod broadcast_suite = RabbitMq(Broker::shared(Kind::RabbitMq).await), networked;
}

tidewire_testkit::queue_suite! {
    #[ignore = "needs Docker"]
    mod queue_suite = RabbitMq(Broker::shared(Kind::RabbitMq).await), networked;
}
