use std::{fmt, sync::Arc, time::Duration};

use rumqttc::v5::mqttbytes::{QoS, v5::Packet};
use tidewire_core::{
    BatchError, Error, ErrorKind, Message, async_trait,
    consumer::Inbox,
    driver::{
        Acceptance, CONNECT_TIMEOUT, Driver, Guarantees, Interest, Link, Sending, Subscription,
    },
};
use tokio::time::Instant;

use crate::{config::Config, connection::Connection, subscription::Subscriber, wire};

/// How long closing waits for the broker to take what was written.
const GOODBYE: Duration = Duration::from_secs(1);

/// The driver. Publishers share one connection, and each subscription has its own.
pub(crate) struct Mqtt {
    config: Config,
    link: Link<Connection>,
    max_message_size: usize,
}

impl Mqtt {
    pub(crate) async fn connect(config: Config) -> Result<Self, Error> {
        let max_message_size = config.max_message_size;
        let mut driver = Self { config, link: Link::default(), max_message_size };
        let limits = driver.connection(Instant::now() + CONNECT_TIMEOUT).await?.limits;
        driver.max_message_size =
            max_message_size.min(limits.max_packet_size.saturating_sub(wire::OVERHEAD));
        Ok(driver)
    }

    async fn connection(&self, deadline: Instant) -> Result<Arc<Connection>, Error> {
        self.link.get(deadline, || Connection::open(&self.config, self.link.closing(), None)).await
    }

    /// A packet over the broker's limit would end the connection, for every publisher.
    fn packet(&self, message: &Message, limit: usize) -> Result<Packet, Error> {
        let publish = wire::publish(&self.config.prefix, self.config.qos, message);
        let size = publish.size();
        if size > limit {
            let text = format!(
                "the message is too large: its packet has {size} bytes, where the broker's limit is {limit}"
            );
            return Err(Error::new(ErrorKind::TooLarge, text));
        }
        Ok(Packet::Publish(publish))
    }
}

#[async_trait]
impl Driver for Mqtt {
    fn system(&self) -> &'static str {
        "mqtt"
    }

    fn guarantees(&self) -> Guarantees {
        let acceptance = match self.config.qos {
            QoS::AtMostOnce => Acceptance::Written,
            _ => Acceptance::Confirmed,
        };
        Guarantees { acceptance, max_message_size: self.max_message_size, ..Guarantees::BROADCAST }
    }

    fn sending(&self) -> Sending {
        // Several at once, so that the broker's window does not run empty between two batches.
        Sending::Gathered { max_entries: 1024, max_bytes: 1 << 20, in_flight: 4 }
    }

    async fn publish(&self, batch: &[Message], deadline: Instant) -> Result<(), BatchError> {
        let connection =
            self.connection(deadline).await.map_err(|error| BatchError::all(batch.len(), error))?;
        let mut packets = Vec::with_capacity(batch.len());
        let mut positions = Vec::with_capacity(batch.len());
        let mut failures = Vec::new();
        for (position, message) in batch.iter().enumerate() {
            match self.packet(message, connection.limits.max_packet_size) {
                Ok(packet) => {
                    packets.push(packet);
                    positions.push(position);
                }
                Err(error) => failures.push((position, error)),
            }
        }
        let outcomes = positions.into_iter().zip(connection.call(packets, Some(deadline)).await);
        failures
            .extend(outcomes.filter_map(|(position, outcome)| Some((position, outcome.err()?))));
        // The link may be dead; and if not, an acknowledgement that never comes narrows its window.
        if !failures.is_empty() && Instant::now() >= deadline {
            self.link.discard(&connection);
        }
        BatchError::check(failures)
    }

    async fn subscribe(
        &self,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        let open = Subscriber::open(&self.config, self.link.closing(), inbox);
        let subscriber = self.link.attempt(Instant::now() + CONNECT_TIMEOUT, open).await?;
        subscriber.update(interest).await?;
        Ok(Box::new(subscriber))
    }

    async fn ping(&self) -> Result<(), Error> {
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        let connection = self.connection(deadline).await?;
        connection.ping(Some(deadline)).await.inspect_err(|_| self.link.discard(&connection))
    }

    async fn close(&self) -> Result<(), Error> {
        if let Some(connection) = self.link.peek() {
            // A broker that cannot be reached is no reason to stay open.
            let _ = connection.ping(Some(Instant::now() + GOODBYE)).await;
        }
        self.link.close();
        Ok(())
    }
}

impl fmt::Debug for Mqtt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Config { server, prefix, qos, .. } = &self.config;
        f.debug_struct("Mqtt")
            .field("server", server)
            .field("prefix", prefix)
            .field("qos", qos)
            .finish_non_exhaustive()
    }
}
