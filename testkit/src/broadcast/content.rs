//! Whatever the core accepts arrives exactly as it was sent.

use serde::{Deserialize, Serialize};
use tidewire::Topic;
use tidewire_core::{ErrorKind, Message, Metadata, Name, driver::envelope};

use super::{
    Stage,
    peer::{message, numbered},
};
use crate::suite::{AWKWARD_TEXT, Log, Outcome, json_of_size};

pub(super) async fn a_typed_value_reaches_a_listener_on_another_connection(
    stage: Stage,
) -> Outcome {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Order {
        id: u64,
        lines: Vec<String>,
    }
    const CREATED: Topic<Order> = Topic::new("orders.created");

    let (sender, receiver) = (stage.peer().await?, stage.peer().await?);
    let orders = Log::new("orders");
    let writer = orders.clone();
    receiver.consumer.listen(&CREATED, |order| async move {
        writer.push(order);
        Ok(())
    });
    let _running = receiver.start().await?;

    let order = Order { id: u64::MAX, lines: AWKWARD_TEXT.map(String::from).into() };
    sender.publisher.publish(&CREATED, &order).await?;
    assert_eq!(orders.reach(1).await?, [order]);
    Ok(())
}

pub(super) async fn id_key_and_metadata_arrive_only_as_given(stage: Stage) -> Outcome {
    let messages = vec![
        numbered("parts", 0),
        numbered("parts", 1).with_id("o-1")?,
        numbered("parts", 2).with_key("customer-7")?,
        numbered("parts", 3).with_metadata("Tenant", "Acme")?.with_metadata("empty", "")?,
        numbered("parts", 4).with_id("o-4")?.with_key("o-4")?.with_metadata("id", "other")?,
    ];
    stage.peer().await?.round_trip(messages).await
}

pub(super) async fn binary_and_empty_payloads_round_trip(stage: Stage) -> Outcome {
    let payloads: [&[u8]; 6] =
        [b"", b"\0", b"\r\n", b"\xFF\xFE", "\"\u{FFFF}\"".as_bytes(), &Vec::from_iter(0..=255)];
    let mut messages = Vec::new();
    for payload in payloads {
        let bare = message("bytes", payload.to_vec());
        messages.extend([bare.clone().with_id("with-headers")?, bare]);
    }
    stage.peer().await?.round_trip(messages).await
}

pub(super) async fn json_keeps_its_exact_text(stage: Stage) -> Outcome {
    let payloads = [
        "{}",
        "null",
        " {\"b\": 1,\n\t\"a\": 2} \n",
        r#"{"a":1,"a":2}"#,
        "1.10e+400",
        r#""\u0041""#,
    ];
    let mut messages = Vec::new();
    for payload in payloads {
        let bare = message("json", payload);
        messages.extend([bare.clone().with_id("with-headers")?, bare]);
    }
    stage.peer().await?.round_trip(messages).await
}

pub(super) async fn a_payload_that_looks_like_an_envelope_stays_a_payload(stage: Stage) -> Outcome {
    let inner = envelope::seal(&numbered("other", 1).with_id("forged")?);
    let notification = serde_json::json!({
        "Type": "Notification",
        "MessageId": "1",
        "TopicArn": "arn:aws:sns:us-east-1:123456789012:other",
        "Message": inner,
    });
    let payloads = [
        inner,
        notification.to_string(),
        r#"{"$tidewire":2}"#.into(),
        r#" { "$tidewire": "no version" }"#.into(),
    ];
    stage.peer().await?.round_trip(payloads.map(|payload| message("outer", payload)).into()).await
}

pub(super) async fn awkward_text_in_attributes_stays_text(stage: Stage) -> Outcome {
    let mut messages = Vec::new();
    for (number, text) in AWKWARD_TEXT.into_iter().enumerate() {
        let message = numbered("text", number).with_id(text)?.with_key(text)?;
        messages.push(message.with_metadata("note", text)?);
    }
    let keys = ["!\"#$%&'()*+,-./;<=>?@[\\]^_`{|}~", "content-type", "name", "aws.x", "status"];
    for key in keys {
        messages.push(numbered("text", 0).with_metadata(key, "503")?);
    }
    stage.peer().await?.round_trip(messages).await
}

pub(super) async fn awkward_names_and_long_values_are_refused_or_round_trip(
    stage: Stage,
) -> Outcome {
    let long = [256, 4097, 65_536].map(|length| "x".repeat(length));
    for name in
        AWKWARD_TEXT.into_iter().chain(["", "a..b", "a.*"]).chain(long.iter().map(String::as_str))
    {
        assert_eq!(Name::parse(name).map_err(|error| error.kind()), Err(ErrorKind::InvalidName));
    }
    let mut messages = Vec::new();
    for value in long {
        match numbered("long", 0).with_metadata("note", &value) {
            Ok(message) => messages.push(message),
            Err(_) => assert!(value.len() > Metadata::MAX_SIZE, "a value that fits was refused"),
        }
    }
    stage.peer().await?.round_trip(messages).await
}

pub(super) async fn attributes_at_their_limits_round_trip(stage: Stage) -> Outcome {
    let longest = |letter: &str| letter.repeat(Message::MAX_ID_LEN);
    let base = numbered("limits", 0).with_id(longest("i"))?.with_key(longest("k"))?;
    let share = Metadata::MAX_SIZE / Metadata::MAX_ENTRIES;
    let many = (0..Metadata::MAX_ENTRIES).try_fold(base.clone(), |message, entry| {
        message.with_metadata(format!("{entry:02}"), "v".repeat(share - 2))
    })?;
    let key = "k".repeat(Metadata::MAX_KEY_LEN);
    let rest = Metadata::MAX_SIZE - key.len();
    let one_long = base.with_metadata(&key, "v".repeat(rest))?;
    // Each of these bytes grows the most when it is escaped.
    let escaped = numbered("limits", 1)
        .with_id(longest("\u{1}"))?
        .with_key(longest("\u{2}"))?
        .with_metadata(&key, "\u{3}".repeat(rest))?;
    stage.peer().await?.round_trip(vec![many, one_long, escaped]).await
}

pub(super) async fn the_longest_and_oddest_names_round_trip(stage: Stage) -> Outcome {
    let (one_token, most_tokens) = ("n".repeat(Name::MAX_LEN), ["a"; Name::MAX_LEN / 2].join("."));
    let names = [&one_token, &most_tokens, "x", "-._", "0.1", "Mixed.CASE", "amq.direct"];
    stage.peer().await?.round_trip(names.map(|name| numbered(name, 0)).into()).await
}

pub(super) async fn the_size_limit_is_exact(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let limit = peer.guarantees.max_message_size;
    let name = "n".repeat(Name::MAX_LEN);
    let heard = peer.record(&name);
    let _running = peer.start().await?;

    let over = peer.publisher.send(message(&name, json_of_size(limit + 1))).await;
    assert_eq!(over.map_err(|error| error.kind()), Err(ErrorKind::TooLarge));

    let mut described = message(&name, "").with_id("o-1")?.with_key("customer-7")?;
    for entry in 0..Metadata::MAX_ENTRIES {
        described = described.with_metadata(format!("entry-{entry}"), "value")?;
    }
    let fitting = [
        message(&name, json_of_size(limit - 1)),
        message(&name, json_of_size(limit)),
        described.with_payload(json_of_size(limit - described.size())),
        numbered(&name, 0),
    ];
    for (position, sent) in fitting.iter().enumerate() {
        peer.publisher.send(sent.clone()).await?;
        assert_eq!(&heard.reach(position + 1).await?[position], sent, "it was altered");
    }
    Ok(())
}

pub(super) async fn binary_at_the_size_limit_arrives_or_is_refused(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let heard = peer.record("large");
    let _running = peer.start().await?;

    let large = message("large", vec![0xFF; peer.guarantees.max_message_size - 1]).with_id("1")?;
    match peer.publisher.send(large.clone()).await {
        Ok(()) => assert_eq!(peer.exactly(&heard, 1).await?, [large], "it was altered"),
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::TooLarge, "{error}");
            peer.exactly(&heard, 0).await?;
        }
    }
    Ok(())
}

pub(super) async fn a_batch_may_be_larger_than_the_size_limit(stage: Stage) -> Outcome {
    let peer = stage.peer().await?;
    let size = (peer.guarantees.max_message_size / 2).min(150_000);
    let mut random = fastrand::Rng::with_seed(1);
    let mut messages = Vec::new();
    for extra in 0..5 {
        let mut binary = vec![0; size];
        random.fill(&mut binary);
        messages.extend([message("large", binary), message("large", json_of_size(size + extra))]);
    }
    peer.round_trip(messages).await
}

pub(super) async fn equal_messages_are_never_merged(stage: Stage) -> Outcome {
    let (bare, identified) = (numbered("same", 0), numbered("same", 0).with_id("same")?);
    let messages = vec![bare.clone(), bare, identified.clone(), identified];
    stage.peer().await?.round_trip(messages).await
}
