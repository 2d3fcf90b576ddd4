//! A broker of one's own behind a proxy, and the outages that it can be put through.

use std::time::Duration;

use crate::{Broker, FaultProxy, Kind, Transport, with_option};

/// An outage, which lasts from [`Stage::inflict`] to [`Stage::heal`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Connections are closed, and new ones refused.
    Cut,
    /// Connections go silent, and stay so after the outage.
    BlackHole,
    /// The broker is frozen.
    Pause,
    /// The broker is shut down cleanly, and started again with its data.
    Restart,
    /// The broker is killed, and started again with what it had written.
    Crash,
}

/// A broker that keeps what it has accepted, where it can, and clients' way to it.
#[derive(Debug)]
pub struct Stage {
    transport: Transport,
    broker: Broker,
    proxy: FaultProxy,
}

impl Stage {
    /// Starts the broker and its proxy.
    pub async fn start(transport: Transport) -> Self {
        let mut broker = Broker::builder(transport.kind());
        if transport == Transport::Redis {
            // With `everysec`, Redis answers before it writes whenever the last sync is still running.
            broker = broker.config("appendonly yes\nappendfsync always");
        }
        let broker = broker.start().await;
        Self { transport, proxy: broker.proxy().await, broker }
    }

    /// The URL for broadcast, through the proxy. On AWS, a lost delivery comes again in seconds.
    pub fn url(&self) -> String {
        let url = self.transport.url(&self.broker.url_through(&self.proxy), "stage");
        if self.transport == Transport::Mqtt { url } else { with_option(&url, "lease=4") }
    }

    /// The URL for jobs, with the same short lease, if the transport has queues.
    pub fn queue_url(&self) -> Option<String> {
        self.transport.has_queues().then(|| self.url())
    }

    /// The outages that this broker can come back from. moto keeps nothing, so it is never stopped.
    pub fn faults(&self) -> &'static [Fault] {
        use Fault::{BlackHole, Crash, Cut, Pause, Restart};
        match self.transport.kind() {
            Kind::Aws => &[Cut, BlackHole, Pause],
            _ => &[Cut, BlackHole, Pause, Restart, Crash],
        }
    }

    /// Begins an outage.
    pub async fn inflict(&self, fault: Fault) {
        match fault {
            Fault::Cut => self.proxy.refuse(),
            Fault::BlackHole => self.proxy.black_hole(),
            Fault::Pause => self.broker.pause().await,
            Fault::Restart => self.broker.stop().await,
            Fault::Crash => self.broker.kill().await,
        }
    }

    /// Puts an empty broker in this one's place, further away and without a word to its clients.
    pub async fn replace_silently(&self) {
        self.proxy.black_hole();
        self.broker.restart_without_data().await;
        self.proxy.restore();
        self.proxy.delay(Duration::from_millis(20));
    }

    /// Ends an outage, and returns once the broker answers.
    pub async fn heal(&self, fault: Fault) {
        match fault {
            Fault::Cut | Fault::BlackHole => self.proxy.restore(),
            Fault::Pause => self.broker.unpause().await,
            Fault::Restart | Fault::Crash => self.broker.start_again().await,
        }
    }
}
