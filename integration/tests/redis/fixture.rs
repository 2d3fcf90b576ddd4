//! A prefix of one's own on a server, and a plain client.

use std::{sync::Arc, time::Duration};

use redis::{AsyncConnectionConfig, FromRedisValue, aio::MultiplexedConnection};
use tidewire::redis::Builder;
use tidewire_core::driver::{Driver, QueueDriver};
use tidewire_integration::{Broker, Kind, direct::PATIENCE, unique_prefix};

pub(crate) struct Fixture {
    pub(crate) broker: Broker,
    pub(crate) prefix: String,
    pub(crate) client: redis::Client,
    connection: MultiplexedConnection,
}

impl Fixture {
    pub(crate) async fn shared() -> Self {
        Self::on(Broker::shared(Kind::Redis).await).await
    }

    pub(crate) async fn on(broker: Broker) -> Self {
        let client = redis::Client::open(broker.url()).expect("a URL");
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let connection = client.get_multiplexed_async_connection_with_config(&config).await;
        Self { broker, prefix: unique_prefix(), client, connection: connection.expect("a client") }
    }

    /// Settings for `url` under this prefix, with a lease that no test outlasts.
    pub(crate) fn builder_for(&self, url: &str) -> Builder {
        Builder::from_url(&format!("{url}?prefix={}&lease=600", self.prefix)).expect("a URL")
    }

    pub(crate) fn builder(&self) -> Builder {
        self.builder_for(&self.broker.url())
    }

    pub(crate) async fn driver(&self) -> Arc<dyn Driver> {
        self.builder().connect().await.expect("a connection")
    }

    pub(crate) async fn queue(&self) -> Arc<dyn QueueDriver> {
        self.builder().connect_queue().await.expect("a connection")
    }

    /// A driver whose leases run out after a second.
    pub(crate) async fn hasty_queue(&self) -> Arc<dyn QueueDriver> {
        self.builder().lease(Duration::from_secs(1)).connect_queue().await.expect("a connection")
    }

    pub(crate) fn channel(&self, name: &str) -> String {
        format!("{}.{name}", self.prefix)
    }

    pub(crate) fn key(&self, part: &str) -> String {
        format!("{}.tidewire:{{mail}}:{part}", self.prefix)
    }

    /// Runs a command as a plain client.
    pub(crate) async fn run<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let reply = redis::Cmd::new().arg(words).query_async(&mut self.connection.clone()).await;
        reply.unwrap_or_else(|error| panic!("{:?}: {error}", words.first()))
    }

    /// How many jobs are ready or running, delayed, and dead.
    pub(crate) async fn counts(&self) -> [usize; 3] {
        [
            self.run(&["XLEN", &self.key("ready")]).await,
            self.run(&["ZCARD", &self.key("delayed")]).await,
            self.run(&["XLEN", &self.key("dead")]).await,
        ]
    }
}
