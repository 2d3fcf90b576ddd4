//! The suites that every driver passes.

use std::{net::SocketAddr, sync::Arc};

use tidewire_core::{
    Error,
    driver::{Driver, QueueDriver},
};
use tidewire_integration::{Broker, Kind};
use tidewire_testkit::{Client, Harness};

struct Redis(Broker);

impl Redis {
    async fn shared() -> Self {
        Self(Broker::shared(Kind::Redis).await)
    }

    fn url(&self, Client { namespace, lease, proxy, .. }: Client) -> String {
        let server = proxy.map_or_else(|| self.0.url(), |proxy| self.0.url_through(&proxy));
        format!("{server}?prefix={namespace}&lease={}", lease.as_secs())
    }
}

impl Harness<dyn Driver> for Redis {
    async fn connect(&self, client: Client) -> Result<Arc<dyn Driver>, Error> {
        tidewire::connect(&self.url(client)).await
    }

    fn address(&self) -> Option<SocketAddr> {
        Some(self.0.address())
    }
}

impl Harness<dyn QueueDriver> for Redis {
    async fn connect(&self, client: Client) -> Result<Arc<dyn QueueDriver>, Error> {
        tidewire::connect_queue(&self.url(client)).await
    }

    fn address(&self) -> Option<SocketAddr> {
        Some(self.0.address())
    }
}

tidewire_testkit::broadcast_suite! {
    #[ignore = "needs Docker"]
    mod broadcast = Redis::shared().await, networked;
}

tidewire_testkit::queue_suite! {
    #[ignore = "needs Docker"]
    mod queue = Redis::shared().await, networked;
}
