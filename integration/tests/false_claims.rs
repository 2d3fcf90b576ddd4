//! Proves the conformance cases that need a network: each catches a real driver that claims what
//! it does not do. The testkit proves the others in process.

use std::{net::SocketAddr, sync::Arc};

use tidewire_core::{
    BatchError, Error, Message, async_trait,
    consumer::Inbox,
    driver::{Acceptance, Driver, Guarantees, Interest, Sending, Subscription},
};
use tidewire_integration::{Broker, Kind};
use tidewire_testkit::{Client, Harness, broadcast};
use tokio::time::Instant;

/// A NATS server, whose drivers are connected with `options` and declare `claims`.
struct Liars {
    broker: Broker,
    options: &'static str,
    claims: fn(Guarantees) -> Guarantees,
}

impl Liars {
    async fn new(options: &'static str, claims: fn(Guarantees) -> Guarantees) -> Self {
        Self { broker: Broker::shared(Kind::Nats).await, options, claims }
    }
}

impl Harness<dyn Driver> for Liars {
    async fn connect(&self, client: Client) -> Result<Arc<dyn Driver>, Error> {
        let url = client.proxy.map_or_else(|| self.broker.url(), |by| self.broker.url_through(&by));
        let url = format!("{url}?prefix={}&{}", client.namespace, self.options);
        let driver = tidewire::connect(&url).await?;
        Ok(Arc::new(Liar((self.claims)(driver.guarantees()), driver)))
    }

    fn address(&self) -> Option<SocketAddr> {
        Some(self.broker.address())
    }
}

#[derive(Debug)]
struct Liar(Guarantees, Arc<dyn Driver>);

#[async_trait]
impl Driver for Liar {
    fn guarantees(&self) -> Guarantees {
        self.0
    }

    fn sending(&self) -> Sending {
        self.1.sending()
    }

    async fn publish(&self, batch: &[Message], deadline: Instant) -> Result<(), BatchError> {
        self.1.publish(batch, deadline).await
    }

    async fn subscribe(
        &self,
        interest: &Interest,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Box<dyn Subscription>, Error> {
        self.1.subscribe(interest, inbox).await
    }

    async fn ping(&self) -> Result<(), Error> {
        self.1.ping().await
    }

    async fn close(&self) -> Result<(), Error> {
        self.1.close().await
    }
}

#[tokio::test]
#[ignore = "needs Docker"]
#[should_panic = "left: Ok(())\n right: Err(OutcomeUnknown)"]
async fn claiming_confirmation_falsely_is_caught() {
    let claims = |real| Guarantees { acceptance: Acceptance::Confirmed, ..real };
    let liars = Liars::new("confirm=false", claims).await;
    broadcast::run("acceptance_without_a_reply_is_as_declared", liars).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
#[should_panic = "left: Err(OutcomeUnknown)\n right: Ok(())"]
async fn awaiting_confirmation_undeclared_is_caught() {
    let claims = |real| Guarantees { acceptance: Acceptance::Buffered, ..real };
    let liars = Liars::new("confirm=true", claims).await;
    broadcast::run("acceptance_without_a_reply_is_as_declared", liars).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
#[should_panic = "2 deliveries where 1 were due"]
async fn resending_without_declaring_duplicates_is_caught() {
    let liars = Liars::new("confirm=true", |real| Guarantees { resends: true, ..real }).await;
    broadcast::run("resending_after_a_lost_reply_is_as_declared", liars).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
#[should_panic = "choose `networked`"]
async fn a_networked_driver_cannot_leave_out_the_networked_cases() {
    broadcast::check_groups(&[], Liars::new("confirm=true", |real| real).await).await;
}
