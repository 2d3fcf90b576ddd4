//! The conformance suites, on SNS with standard queues, on SQS with a FIFO queue, and on job queues.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tidewire_core::{
    Error,
    driver::{Driver, QueueDriver},
};
use tidewire_integration::{Broker, Kind, aws};
use tidewire_testkit::{Client, Harness, Scale};

struct Emulator {
    broker: Broker,
    /// The start of a URL, in which `NAME` is the namespace and `SERVICE` the service.
    target: &'static str,
}

impl Emulator {
    async fn with(target: &'static str) -> Self {
        Self { broker: Broker::shared(Kind::Aws).await, target }
    }

    fn url(&self, client: Client) -> String {
        let Client { namespace, service, lease, proxy, .. } = client;
        let target =
            self.target.replace("NAME", &namespace).replace("SERVICE", &service.to_string());
        let endpoint = proxy.map_or(self.broker.url(), |proxy| self.broker.url_through(&proxy));
        format!("{}&provision=true&wait=1&lease={}", aws::url(&target, &endpoint), lease.as_secs())
    }
}

/// moto scans a whole queue on every call, and when busy takes a second or more to answer one.
fn small() -> Scale {
    Scale { messages: 100, lease: Duration::from_secs(5) }
}

impl Harness<dyn Driver> for Emulator {
    async fn connect(&self, client: Client) -> Result<Arc<dyn Driver>, Error> {
        tidewire::connect(&self.url(client)).await
    }

    fn address(&self) -> Option<SocketAddr> {
        Some(self.broker.address())
    }

    fn scale(&self) -> Scale {
        small()
    }
}

impl Harness<dyn QueueDriver> for Emulator {
    async fn connect(&self, client: Client) -> Result<Arc<dyn QueueDriver>, Error> {
        tidewire::connect_queue(&self.url(client)).await
    }

    fn address(&self) -> Option<SocketAddr> {
        Some(self.broker.address())
    }

    fn scale(&self) -> Scale {
        small()
    }
}

tidewire_testkit::queue_suite! {
    #[ignore = "needs Docker"]
    mod jobs = Emulator::with("sqs://NAME").await, networked;
}

tidewire_testkit::broadcast_suite! {
    #[ignore = "needs Docker"]
    mod sns = Emulator::with("sns://NAME?queue=NAME-SERVICE").await, networked, leases, services;
}

tidewire_testkit::broadcast_suite! {
    #[ignore = "needs Docker"]
    mod sqs_fifo = Emulator::with("sqs://NAME.fifo").await, networked, leases;
}
