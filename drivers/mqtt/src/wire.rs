//! Messages as PUBLISH packets: the name is the topic, and the rest are user properties.

use bytes::{Buf, Bytes};
use rumqttc::v5::mqttbytes::{
    QoS,
    v5::{Publish, PublishProperties},
};
use tidewire_core::{
    Error, ErrorKind, Filter, Message, Name,
    driver::{Prefix, SubscriptionId, headers},
};

use crate::frame::{self, Delivery, Garbled};

/// The most that a packet adds to [`Message::size`] when nothing needs escaping: the longest topic
/// takes 257 bytes, the lengths and tags of 66 properties 353, and the header 11.
pub(crate) const OVERHEAD: usize = 640;

fn levels(prefix: &Prefix, dotted: &str) -> String {
    let translate = |character| match character {
        '.' => '/',
        '*' => '+',
        other => other,
    };
    let mut levels = String::with_capacity(prefix.as_str().len() + dotted.len());
    levels.extend(prefix.as_str().chars().chain(dotted.chars()).map(translate));
    levels
}

pub(crate) fn topic_filter(prefix: &Prefix, filter: &Filter) -> String {
    levels(prefix, filter.as_str())
}

/// The core's limits keep every string, escaped, below the 65,535 bytes that the codec can write.
pub(crate) fn publish(prefix: &Prefix, qos: QoS, message: &Message) -> Publish {
    let properties = (!message.is_bare()).then(|| PublishProperties {
        user_properties: headers::write(message)
            .map(|(name, value)| (name.to_owned(), value.into_owned()))
            .collect(),
        ..PublishProperties::default()
    });
    Publish {
        qos,
        topic: levels(prefix, message.name().as_str()).into(),
        // Any identifier will do until the real one is known: without one, the size comes out short.
        pkid: 1,
        payload: message.payload().clone(),
        properties,
        ..Publish::default()
    }
}

/// The name that `topic` stands for, or `None` if it lies outside the prefix.
pub(crate) fn name(prefix: &Prefix, topic: &[u8]) -> Result<Option<Name>, Error> {
    // Swapped, so that a dot inside a level is not taken for a separator.
    let swap = |&byte| match byte {
        b'/' => b'.',
        b'.' => b'/',
        other => other,
    };
    let dotted: Vec<u8> = topic.iter().map(swap).collect();
    let Some(parsed) = prefix.strip(&String::from_utf8_lossy(&dotted)).map(Name::parse) else {
        return Ok(None);
    };
    parsed.map(Some).map_err(|_| {
        let start = String::from_utf8_lossy(topic.get(..64).unwrap_or(topic));
        let text = format!(
            "the topic {start:?} is not a name: that is at most 190 bytes, in levels of A-Z, a-z, 0-9, `_` and `-`"
        );
        Error::new(ErrorKind::Malformed, text)
    })
}

/// The message in `delivery`, or `None` if this copy came only through other subscriptions than
/// `owner`. A copy that names no subscription is kept.
pub(crate) fn message(
    name: Name,
    delivery: Delivery,
    owner: SubscriptionId,
    max_size: usize,
) -> Result<Option<Message>, Error> {
    let Delivery { mut body, cut, .. } = delivery;
    let Ok(Properties { owned, user }) = Properties::read(&mut body, owner) else {
        let text = format!("the properties of a message on {name} are garbled or too large");
        return Err(Error::new(ErrorKind::Malformed, text));
    };
    if owned == Some(false) {
        return Ok(None);
    }
    let text = String::from_utf8_lossy;
    let user = user.iter().map(|(name, value)| (text(name), text(value)));
    let message = headers::read(Message::new(name, body), user)?;
    if cut > 0 || message.size() > max_size {
        let (name, size) = (message.name(), message.size() + cut);
        let text = format!(
            "a message on {name} is too large: {size} bytes, where the driver's limit is {max_size}"
        );
        return Err(Error::new(ErrorKind::TooLarge, text));
    }
    Ok(Some(message))
}

#[derive(Default)]
struct Properties {
    /// Whether the owner is among the subscription identifiers, if there are any.
    owned: Option<bool>,
    user: Vec<(Bytes, Bytes)>,
}

impl Properties {
    fn read(body: &mut Bytes, owner: SubscriptionId) -> Result<Self, Garbled> {
        const PAYLOAD_FORMAT: u8 = 0x01;
        const EXPIRY: u8 = 0x02;
        const CONTENT_TYPE: u8 = 0x03;
        const RESPONSE_TOPIC: u8 = 0x08;
        const CORRELATION: u8 = 0x09;
        const SUBSCRIPTION: u8 = 0x0B;
        const USER: u8 = 0x26;

        let (mut read, input) = (Self::default(), &mut frame::properties(body)?);
        while input.has_remaining() {
            match input.try_get_u8()? {
                SUBSCRIPTION => {
                    *read.owned.get_or_insert(false) |= frame::varint(input)? as u64 == owner.0;
                }
                USER => read.user.push((frame::binary(input)?, frame::binary(input)?)),
                PAYLOAD_FORMAT => drop(frame::take(input, 1)?),
                EXPIRY => drop(frame::take(input, 4)?),
                CONTENT_TYPE | RESPONSE_TOPIC | CORRELATION => drop(frame::binary(input)?),
                _ => return Err(Garbled),
            }
        }
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;

    use super::*;
    use crate::frame::{Decoder, Frame};

    const NAME: Name = Name::from_static("orders.created");

    fn receive(packet: &Publish, owner: u64) -> Result<Option<Message>, Error> {
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes).unwrap();
        let frame = Decoder::new(1 << 20).next(&mut bytes).unwrap();
        let Some(Frame::Publish(delivery)) = frame else { panic!("{frame:?}") };
        message(NAME, delivery, SubscriptionId(owner), 1 << 20)
    }

    fn with(properties: PublishProperties) -> Publish {
        Publish::new("orders/created", QoS::AtMostOnce, "body", Some(properties))
    }

    #[test]
    fn tokens_are_levels_below_the_prefix() {
        let prefix: Prefix = "shop.eu".parse().unwrap();
        assert_eq!(topic_filter(&prefix, &Filter::from_static("a.*.#")), "shop/eu/a/+/#");
        assert_eq!(name(&prefix, b"shop/eu/orders/created").unwrap(), Some(NAME));
        assert_eq!(name(&prefix, b"shop/eu").unwrap(), None);
    }

    #[test]
    fn a_topic_that_is_no_name_is_malformed() {
        let long = "é".repeat(30_000);
        for topic in ["orders.created", "a//b", "/a", "a/", "a b", "é/a", "a\nb", "", &long] {
            let error = name(&Prefix::default(), topic.as_bytes()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Malformed);
            assert!(error.to_string().len() < 250 && !error.to_string().contains('\n'), "{error}");
        }
    }

    #[test]
    fn only_a_copy_for_the_owner_is_kept_and_identifiers_stay_out_of_the_payload() {
        let subscription_identifiers = vec![300, 1, 2, 3, 4];
        let packet = with(PublishProperties { subscription_identifiers, ..Default::default() });
        for owner in [300, 1, 4] {
            assert_eq!(receive(&packet, owner).unwrap(), Some(Message::new(NAME, "body")));
        }
        assert_eq!(receive(&packet, 5).unwrap(), None);
    }

    #[test]
    fn other_clients_properties_are_passed_over() {
        let packet = with(PublishProperties {
            payload_format_indicator: Some(1),
            message_expiry_interval: Some(60),
            response_topic: Some("reply".into()),
            correlation_data: Some("\0".into()),
            content_type: Some("text/plain".into()),
            user_properties: vec![("Tenant".into(), "acme".into()), ("a b".into(), "c".into())],
            ..Default::default()
        });
        let expected = Message::new(NAME, "body").with_metadata("tenant", "acme").unwrap();
        assert_eq!(receive(&packet, 1).unwrap(), Some(expected));
    }

    #[test]
    fn the_longest_escaped_value_comes_back() {
        let sent = Message::new(NAME, "").with_metadata("k", "\0".repeat(8191)).unwrap();
        let packet = publish(&Prefix::default(), QoS::AtLeastOnce, &sent);
        assert_eq!(receive(&packet, 1).unwrap(), Some(sent));
    }

    #[test]
    fn the_overhead_covers_the_longest_topic_and_the_most_properties() {
        let bare = Message::new(Name::parse(&"n".repeat(190)).unwrap(), vec![0; 3 << 20]);
        let keyed = bare.with_id("i").unwrap().with_key("k").unwrap();
        let full = (0..64).fold(keyed, |all, n| all.with_metadata(n.to_string(), "v").unwrap());
        let packet = publish(&"p".repeat(64).parse().unwrap(), QoS::AtLeastOnce, &full);
        assert!(packet.size() <= full.size() + OVERHEAD, "{}", packet.size() - full.size());
    }
}
