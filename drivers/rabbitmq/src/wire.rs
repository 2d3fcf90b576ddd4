//! A message as AMQP properties: the id is `message-id`, and the key and metadata are headers.

use std::borrow::Cow;

use lapin::{
    BasicProperties,
    message::Delivery,
    types::{AMQPValue, FieldTable, ShortString},
};
use tidewire_core::{
    Error, ErrorKind, Message, Name,
    driver::{Prefix, headers},
};

pub(crate) fn properties(message: &Message) -> BasicProperties {
    let mut properties = BasicProperties::default();
    let mut table = FieldTable::default();
    for (name, value) in headers::write(message) {
        // Escapes can make an id too long for the property, and then it stays a header.
        if name == headers::ID
            && let Ok(id) = ShortString::try_new(&*value)
        {
            properties = properties.with_message_id(id);
        } else {
            table.insert(name.into(), AMQPValue::LongString(value.into_owned().into()));
        }
    }
    if table.inner().is_empty() { properties } else { properties.with_headers(table) }
}

/// The message of a delivery, or `None` if it is another application's.
pub(crate) fn message(delivery: Delivery, prefix: &Prefix) -> Option<Result<Message, Error>> {
    let Delivery { routing_key, properties, data, .. } = delivery;
    let name = Name::parse(prefix.strip(routing_key.as_str())?)
        .map_err(|cause| Error::caused(ErrorKind::Malformed, "malformed routing key", cause));
    let id = properties.message_id().iter().map(|id| (headers::ID, id.as_str().into()));
    let table = properties.headers().iter().flatten();
    let table = table.filter_map(|(name, value)| Some((name.as_str(), text(value)?)));
    Some(name.and_then(|name| headers::read(Message::new(name, data), id.chain(table))))
}

/// A header of a delivery, as text.
pub(crate) fn header<'a>(delivery: &'a Delivery, name: &str) -> Option<Cow<'a, str>> {
    text(delivery.properties.headers().as_ref()?.inner().get(name)?)
}

/// Other clients also send numbers and flags. Tables, arrays and binary data have no text.
fn text(value: &AMQPValue) -> Option<Cow<'_, str>> {
    let shown: &dyn ToString = match value {
        AMQPValue::LongString(text) => return str::from_utf8(text.as_bytes()).ok().map(Into::into),
        AMQPValue::ShortString(text) => text,
        AMQPValue::Boolean(flag) => flag,
        AMQPValue::ShortShortInt(number) => number,
        AMQPValue::ShortShortUInt(number) => number,
        AMQPValue::ShortInt(number) => number,
        AMQPValue::ShortUInt(number) => number,
        AMQPValue::LongInt(number) => number,
        AMQPValue::LongUInt(number) => number,
        AMQPValue::LongLongInt(number) => number,
        AMQPValue::Timestamp(number) => number,
        AMQPValue::Float(number) => number,
        AMQPValue::Double(number) => number,
        _ => return None,
    };
    Some(shown.to_string().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn received(key: &str, properties: BasicProperties) -> Option<Result<Message, Error>> {
        let mut delivery = Delivery::mock(1, "tidewire".into(), key.into(), false, b"{}".into());
        delivery.properties = properties;
        message(delivery, &"shop".parse().unwrap())
    }

    fn order() -> Message {
        Message::new(Name::from_static("orders.created"), "{}")
    }

    #[test]
    fn a_bare_message_has_no_properties() {
        assert_eq!(properties(&order()), BasicProperties::default());
    }

    #[test]
    fn an_id_comes_back_whether_or_not_the_property_can_hold_it() {
        for (id, fits) in [("o-1".into(), true), ("\0 %41".into(), true), ("\n".repeat(128), false)]
        {
            let sent = order().with_id(id).unwrap().with_metadata("tenant", " a\r\n").unwrap();
            let properties = properties(&sent);
            assert_eq!(properties.message_id().is_some(), fits);
            assert_eq!(received("shop.orders.created", properties).unwrap().unwrap(), sent);
        }
    }

    #[test]
    fn numbers_and_flags_of_other_clients_become_text_and_the_rest_is_passed_over() {
        let mut table = FieldTable::default();
        table.insert("Retries".into(), AMQPValue::LongInt(3));
        table.insert("urgent".into(), AMQPValue::Boolean(true));
        table.insert("nested".into(), AMQPValue::FieldTable(FieldTable::default()));
        table.insert("binary".into(), AMQPValue::LongString(vec![0xff].into()));
        let message = received("shop.a", BasicProperties::default().with_headers(table));
        let message = message.unwrap().unwrap();
        let entries: Vec<_> = message.metadata().iter().collect();
        assert_eq!(entries, [("retries", "3"), ("urgent", "true")]);
    }

    #[test]
    fn a_key_outside_the_prefix_is_ignored_and_a_bad_one_inside_is_malformed() {
        assert!(received("shop", Default::default()).is_none());
        let error = received("shop.a b", Default::default()).unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Malformed);
    }
}
