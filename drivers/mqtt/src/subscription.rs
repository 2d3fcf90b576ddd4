use std::sync::Arc;

use parking_lot::Mutex;
use rumqttc::v5::mqttbytes::{
    QoS,
    v5::{self, Packet, RetainForwardRule, Subscribe, SubscribeProperties, Unsubscribe},
};
use tidewire_core::{
    Error, Filter, Message, async_trait,
    consumer::{Inbox, Notice},
    driver::{Changes, Interest, Prefix, Subscription, SubscriptionId, Subscriptions},
};
use tokio_util::sync::CancellationToken;

use crate::{config::Config, connection::Connection, disjoint, frame::Delivery, wire};

/// A consumer's own connection, and what it is subscribed to.
pub(crate) struct Subscriber {
    connection: Connection,
    state: Arc<Mutex<State>>,
    prefix: Prefix,
    qos: QoS,
}

#[derive(Default)]
struct State {
    subscriptions: Subscriptions,
    deliveries: u64,
}

impl Subscriber {
    pub(crate) async fn open(
        config: &Config,
        closing: CancellationToken,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Self, Error> {
        let state = Arc::<Mutex<State>>::default();
        let intake = Intake {
            inbox,
            state: state.clone(),
            prefix: config.prefix.clone(),
            max_message_size: config.max_message_size,
            taken: Vec::new(),
        };
        let connection = Connection::open(config, closing, Some(intake)).await?;
        Ok(Self { connection, state, prefix: config.prefix.clone(), qos: config.qos })
    }

    /// One filter to a packet, since the identifier belongs to the packet.
    fn subscribe(&self, id: SubscriptionId, filter: &Filter) -> Packet {
        let filter = v5::Filter {
            retain_forward_rule: RetainForwardRule::Never,
            ..v5::Filter::new(wire::topic_filter(&self.prefix, filter), self.qos)
        };
        let properties = SubscribeProperties { id: Some(id.0 as usize), user_properties: vec![] };
        let properties = self.connection.limits.subscription_ids.then_some(properties);
        Packet::Subscribe(Subscribe::new(filter, properties))
    }

    fn unsubscribe(&self, filter: &Filter) -> Packet {
        Packet::Unsubscribe(Unsubscribe::new(wire::topic_filter(&self.prefix, filter), None))
    }

    fn changes(&self, interest: &Interest) -> Result<Changes, Error> {
        let subscriptions = &mut self.state.lock().subscriptions;
        if self.connection.limits.subscription_ids {
            return Ok(subscriptions.update(interest));
        }
        let cover = disjoint::cover(subscriptions.iter().map(|(_, live)| live), interest)?;
        Ok(subscriptions.update(&cover))
    }

    async fn request(&self, packets: Vec<Packet>) -> Result<(), Error> {
        self.connection.call(packets, None).await.into_iter().collect()
    }
}

#[async_trait]
impl Subscription for Subscriber {
    async fn update(&self, interest: &Interest) -> Result<(), Error> {
        let Changes { subscribe, unsubscribe } = self.changes(interest)?;
        let added = subscribe.iter().map(|(id, filter)| self.subscribe(*id, filter));
        let removed = unsubscribe.iter().map(|(_, filter)| self.unsubscribe(filter));
        self.request(added.chain(removed).collect()).await
    }

    async fn ping(&self) -> Result<(), Error> {
        self.connection.ping(None).await
    }

    async fn stop(&self) -> Result<(), Error> {
        // The table stays as it is, to sort the copies that are still on their way.
        let all = |state: &State| {
            state.subscriptions.iter().map(|(_, filter)| self.unsubscribe(filter)).collect()
        };
        let packets = all(&self.state.lock());
        self.request(packets).await?;
        // What waited in the broker for room in our window follows the UNSUBACK.
        loop {
            let before = self.state.lock().deliveries;
            self.ping().await?;
            if self.state.lock().deliveries == before {
                return Ok(());
            }
        }
    }
}

/// The receiving side of a [`Subscriber`], which runs in the connection's task.
pub(crate) struct Intake {
    inbox: Arc<dyn Inbox>,
    state: Arc<Mutex<State>>,
    prefix: Prefix,
    max_message_size: usize,
    taken: Vec<Message>,
}

impl Intake {
    /// Keeps a delivery for the next [`offer`](Self::offer), unless it is a second copy or no message.
    pub(crate) fn take(&mut self, delivery: Delivery) {
        match self.read(delivery) {
            Ok(message) => self.taken.extend(message),
            Err(error) => self.inbox.report(Notice::Malformed(error)),
        }
    }

    fn read(&self, delivery: Delivery) -> Result<Option<Message>, Error> {
        let mut state = self.state.lock();
        state.deliveries += 1;
        let Some(name) = wire::name(&self.prefix, &delivery.topic)? else { return Ok(None) };
        let Some((owner, _)) = state.subscriptions.owner(&name) else { return Ok(None) };
        wire::message(name, delivery, owner, self.max_message_size)
    }

    pub(crate) fn offer(&mut self) {
        if !self.taken.is_empty() {
            self.inbox.offer(&self.taken);
            self.taken.clear();
        }
    }

    pub(crate) fn lost(self, cause: Error) {
        self.inbox.lost(cause);
    }
}
