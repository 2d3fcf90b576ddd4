//! The broadcast suite, at each QoS.

use std::{net::SocketAddr, sync::Arc};

use tidewire::{Driver, Error};
use tidewire_integration::{Broker, Kind};
use tidewire_testkit::{Client, Harness, broadcast_suite};

struct Mosquitto {
    broker: Broker,
    qos: u8,
}

impl Mosquitto {
    async fn at_qos(qos: u8) -> Self {
        Self { broker: Broker::shared(Kind::Mqtt).await, qos }
    }
}

impl Harness<dyn Driver> for Mosquitto {
    async fn connect(&self, client: Client) -> Result<Arc<dyn Driver>, Error> {
        let Self { broker, qos } = self;
        let url = client.proxy.map_or_else(|| broker.url(), |proxy| broker.url_through(&proxy));
        tidewire::connect(&format!("{url}?prefix={}&qos={qos}", client.namespace)).await
    }

    fn address(&self) -> Option<SocketAddr> {
        Some(self.broker.address())
    }
}

broadcast_suite! {
    #[ignore = "needs Docker"]
    mod qos_1 = Mosquitto::at_qos(1).await, networked;
}

broadcast_suite! {
    #[ignore = "needs Docker"]
    mod qos_0 = Mosquitto::at_qos(0).await, networked;
}
