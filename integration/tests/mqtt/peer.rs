//! One end of a bare MQTT connection: a plain client of Mosquitto, or a broker that a test scripts.

use bytes::BytesMut;
use rumqttc::v5::mqttbytes::{Error, QoS, v5::*};
use tidewire_integration::{Broker, unique_prefix};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::tail::soon;

pub(crate) struct Peer {
    stream: TcpStream,
    /// What has arrived and was not asked for yet.
    pub(crate) unread: BytesMut,
}

impl Peer {
    pub(crate) async fn client(broker: &Broker) -> Self {
        let stream = TcpStream::connect(broker.address()).await.unwrap();
        let mut client = Self { stream, unread: BytesMut::new() };
        let connect = Connect {
            keep_alive: 600,
            client_id: unique_prefix(),
            clean_start: true,
            properties: None,
        };
        client.send(Packet::Connect(connect, None, None)).await;
        assert!(matches!(client.next().await, Some(Packet::ConnAck(_))));
        client
    }

    /// Takes the next connection, and its CONNECT.
    pub(crate) async fn accept(listener: &TcpListener) -> (Self, Connect) {
        let (stream, _) = soon(listener.accept()).await.unwrap();
        let mut broker = Self { stream, unread: BytesMut::new() };
        let Some(Packet::Connect(connect, ..)) = broker.next().await else { panic!("no CONNECT") };
        (broker, connect)
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    pub(crate) async fn send(&mut self, packet: Packet) {
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes, None).unwrap();
        self.write(&bytes).await;
    }

    /// The next packet, or `None` once the other end has said goodbye or hung up.
    pub(crate) async fn next(&mut self) -> Option<Packet> {
        while !self.unread.starts_with(b"\xE0") {
            match Packet::read(&mut self.unread, None) {
                Err(Error::InsufficientBytes(missing)) => self.unread.reserve(missing.max(4096)),
                read => return Some(read.unwrap()),
            }
            soon(self.stream.read_buf(&mut self.unread)).await.ok().filter(|read| *read > 0)?;
        }
        None
    }

    /// The next packet other than a ping, which is answered.
    pub(crate) async fn request(&mut self) -> Packet {
        loop {
            match self.next().await.unwrap() {
                Packet::PingReq(_) => self.send(Packet::PingResp(PingResp)).await,
                other => return other,
            }
        }
    }

    pub(crate) async fn published(&mut self) -> Publish {
        match self.request().await {
            Packet::Publish(publish) => publish,
            other => panic!("not a PUBLISH: {other:?}"),
        }
    }

    /// Publishes at QoS 1, and waits for the broker to accept it.
    pub(crate) async fn publish(&mut self, publish: Publish) {
        self.send(Packet::Publish(Publish { qos: QoS::AtLeastOnce, pkid: 1, ..publish })).await;
        let Packet::PubAck(PubAck { reason, .. }) = self.request().await else {
            panic!("no PUBACK")
        };
        assert!(matches!(reason, PubAckReason::Success | PubAckReason::NoMatchingSubscribers));
    }

    /// Subscribes so that messages arrive with the QoS and the retain flag that they were sent with.
    pub(crate) async fn subscribe(&mut self, filter: &str) {
        let filter = Filter { preserve_retain: true, ..Filter::new(filter, QoS::AtLeastOnce) };
        self.send(Packet::Subscribe(Subscribe { pkid: 1, ..Subscribe::new(filter, None) })).await;
        assert!(matches!(self.request().await, Packet::SubAck(_)));
    }

    /// Answers a SUBSCRIBE with this reason code, and returns it.
    pub(crate) async fn answer_subscribe(&mut self, code: u8) -> Subscribe {
        let Packet::Subscribe(subscribe) = self.request().await else { panic!("no SUBSCRIBE") };
        let [high, low] = subscribe.pkid.to_be_bytes();
        self.write(&[0x90, 4, high, low, 0, code]).await;
        subscribe
    }

    /// Answers a publish with this reason code.
    pub(crate) async fn acknowledge(&mut self, publish: &Publish, code: u8) {
        let [high, low] = publish.pkid.to_be_bytes();
        self.write(&[0x40, 3, high, low, code]).await;
    }
}

/// A PUBLISH at QoS 0 with no properties.
pub(crate) fn plain(topic: &str, payload: impl Into<Vec<u8>>) -> Publish {
    Publish::new(topic, QoS::AtMostOnce, payload.into(), None)
}
