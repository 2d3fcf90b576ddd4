//! What happens to one message inside a consumer.

use std::time::Duration;

use tidewire::{
    Error, ErrorKind, Failure, Message, Name, Panicked, Pattern, Topic,
    codec::Raw,
    events::{Event, ListenerFailed},
};
use tokio::time::{Instant, sleep};

use crate::rig::{GRACE, NUMBER, Outcome, Rig, settle};

#[tokio::test(start_paused = true)]
async fn exact_and_wildcard_listeners_run_one_after_another_in_registration_order() -> Outcome {
    let rig = Rig::with(|consumer| consumer.concurrency(4));
    let log = rig.log.clone();
    rig.consumer.listen_pattern("numbers.#", |message: Message| async move {
        sleep(Duration::from_secs(1)).await;
        log.push(message.name().to_string());
        Ok(())
    })?;
    rig.listen("exact");
    let log = rig.log.clone();
    rig.consumer.listen_matching(&Pattern::<u32>::new("*.added"), |number| async move {
        log.push(format!("typed{number}"));
        Ok(())
    });
    let running = rig.consumer.start().await?;
    rig.deliver([1]).await?;
    running.shutdown(GRACE).await?;
    assert_eq!(rig.log.take(), ["numbers.added", "exact1", "typed1"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_failure_skips_nobody() -> Outcome {
    let rig = Rig::new();
    rig.listen_then("a", || Err(Failure::permanent("no")));
    rig.listen_then("b", || panic!("no"));
    rig.listen("c");
    let _running = rig.consumer.start().await?;
    rig.deliver([1]).await?;
    assert_eq!(rig.log.take(), ["a1", "b1", "c1"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn no_matching_listener_is_success() -> Outcome {
    let rig = Rig::new();
    let (registration, failures) = (rig.listen("a"), rig.record::<ListenerFailed>());
    let running = rig.consumer.start().await?;
    rig.publisher.publish(&NUMBER, &1).await?;
    registration.unsubscribe();
    settle().await;
    assert_eq!((running.health().handled, running.health().failed), (1, 0));
    assert!(rig.log.take().is_empty() && failures.take().is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn each_typed_listener_decodes_alone_and_an_undecodable_payload_is_permanent() -> Outcome {
    let rig = Rig::new();
    let failures = rig.record::<ListenerFailed>();
    rig.consumer.listen(&Topic::<String>::new("numbers.added"), |_| async {
        unreachable!("a number is no string")
    });
    rig.listen("a");
    let _running = rig.consumer.start().await?;
    rig.deliver([1]).await?;
    assert_eq!(rig.log.take(), ["a1"]);
    let [ListenerFailed { error, .. }] = &failures.take()[..] else { panic!("one failure") };
    assert!(error.is_permanent());
    assert_eq!(error.downcast_ref().map(Error::kind), Some(ErrorKind::Codec));
    Ok(())
}

#[test]
fn an_invalid_name_is_permanent() {
    assert!(Name::parse("orders created").is_err_and(|error| Failure::from(error).is_permanent()));
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_retryable_failure_with_its_message_and_stack_trace() -> Outcome {
    fn the_culprit() -> Result<(), Failure> {
        panic!("index {} is out of range", 7)
    }
    let rig = Rig::new();
    let failures = rig.record::<ListenerFailed>();
    rig.listen_then("a", the_culprit);
    let _running = rig.consumer.start().await?;
    rig.deliver([1]).await?;
    let [ListenerFailed { error, .. }] = &failures.take()[..] else { panic!("one failure") };
    assert!(!error.is_permanent());
    assert_eq!(error.downcast_ref().map(Panicked::message), Some("index 7 is out of range"));
    assert!(error.to_string().contains("the_culprit"), "{error}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn each_failed_listener_emits_one_event_in_order_without_payload_or_metadata() -> Outcome {
    let rig = Rig::new();
    let failures = rig.record::<ListenerFailed>();
    rig.listen_then("a", || Err("first".into()));
    rig.listen("b");
    rig.listen_then("c", || Err(Failure::permanent("second")));
    let _running = rig.consumer.start().await?;
    rig.publisher
        .send(NUMBER.message(&4711)?.with_id("n-1")?.with_metadata("token", "hunter2")?)
        .await?;
    rig.deliver([2]).await?;
    let failures = failures.take();
    let seen: Vec<_> =
        failures.iter().map(|event| (event.id.as_deref(), event.error.to_string())).collect();
    let expected =
        [(Some("n-1"), "first"), (Some("n-1"), "second"), (None, "first"), (None, "second")];
    assert_eq!(seen, expected.map(|(id, error)| (id, error.to_owned())));
    assert!(failures.iter().all(|event| event.name == "numbers.added"));
    assert!(
        ["4711", "token", "hunter2"]
            .iter()
            .all(|private| !format!("{failures:?}").contains(private))
    );
    assert_eq!(ListenerFailed::TOPIC, "broadcast.listener.failed");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn listener_failures_never_reach_the_publisher_or_end_the_run() -> Outcome {
    let rig = Rig::new();
    rig.listen_then("a", || Err("no".into()));
    let running = rig.consumer.start().await?;
    rig.deliver([1]).await?;
    rig.deliver([2]).await?;
    assert_eq!(rig.log.take(), ["a1", "a2"]);
    assert!(running.health().connected && running.health().failed == 2);
    running.shutdown(GRACE).await?;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_observers_panic_changes_no_outcome() -> Outcome {
    let rig = Rig::new();
    rig.events.listen(|_: &ListenerFailed| panic!("observer"));
    let removed = rig.events.listen(|_: &ListenerFailed| std::process::abort());
    removed.unsubscribe();
    removed.unsubscribe();
    let failures = rig.record::<ListenerFailed>();
    rig.listen_then("a", || Err("no".into()));
    rig.listen("b");
    let _running = rig.consumer.start().await?;
    rig.deliver([1]).await?;
    assert_eq!((rig.log.take().len(), failures.take().len()), (2, 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn listen_with_gives_the_message_and_a_topic_takes_a_codec() -> Outcome {
    const BLOB: Topic<Vec<u8>, Raw> = Topic::with_codec("blobs.added");
    let rig = Rig::new();
    let log = rig.log.clone();
    rig.consumer.listen_with(&BLOB, |blob, message| async move {
        log.push(format!("{blob:?} {:?} {:?}", message.key(), message.metadata().get("Tenant")));
        Ok(())
    });
    let _running = rig.consumer.start().await?;
    rig.publisher
        .send(BLOB.message(&vec![0, 255])?.with_key("k")?.with_metadata("tenant", "acme")?)
        .await?;
    settle().await;
    assert_eq!(rig.log.take(), [r#"[0, 255] Some("k") Some("acme")"#]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn messages_that_share_a_key_run_in_order_while_others_run_beside_them() -> Outcome {
    let rig = Rig::with(|consumer| consumer.concurrency(4));
    let log = rig.log.clone();
    rig.consumer.listen(&NUMBER, |number| async move {
        // Earlier ones take longer, so they would be overtaken.
        sleep(Duration::from_secs((10 - number % 10).into())).await;
        log.push(number.to_string());
        Ok(())
    });
    let (running, started) = (rig.consumer.start().await?, Instant::now());
    for number in 0..40 {
        rig.publisher.send(NUMBER.message(&number)?.with_key((number / 10).to_string())?).await?;
    }
    assert_eq!(running.shutdown(GRACE).await?.finished, 40);
    assert_eq!(started.elapsed().as_secs(), 55);
    let mut finished: Vec<u32> = rig.log.take().iter().flat_map(|number| number.parse()).collect();
    finished.sort_by_key(|number| number / 10);
    assert_eq!(finished, Vec::from_iter(0..40));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn concurrency_is_used_in_full_and_never_exceeded() -> Outcome {
    let rig = Rig::with(|consumer| consumer.concurrency(8));
    rig.consumer.listen(&NUMBER, |_| async {
        sleep(Duration::from_secs(1)).await;
        Ok(())
    });
    let (running, started) = (rig.consumer.start().await?, Instant::now());
    settle().await;
    rig.deliver(0..80).await?;
    running.shutdown(GRACE).await?;
    assert_eq!(started.elapsed().as_secs(), 10);
    Ok(())
}
