//! The panic hook belongs to the whole process, so its test has a process of its own.
#![cfg(feature = "memory")]

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tidewire::{Consumer, Events, Panicked, Publisher, Topic, events::ListenerFailed};

#[tokio::test]
async fn the_applications_hook_keeps_working_and_replacing_ours_costs_only_the_trace()
-> anyhow::Result<()> {
    const TOPIC: Topic<()> = Topic::new("boom");
    static SEEN: AtomicUsize = AtomicUsize::new(0);
    let install = || std::panic::set_hook(Box::new(|_| _ = SEEN.fetch_add(1, SeqCst)));
    install();

    let (driver, events) = (tidewire::connect("memory://").await?, Events::new());
    let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
    events.listen(move |failed: &ListenerFailed| {
        let seen =
            |panicked: &Panicked| (panicked.message().to_owned(), panicked.stack_trace().is_some());
        _ = report.send(failed.error.downcast_ref().map(seen));
    });
    let consumer = Consumer::builder(driver.clone()).events(&events).build();
    consumer.listen(&TOPIC, |()| async { panic!("boom") });
    let (_running, publisher) = (consumer.start().await?, Publisher::new(driver));

    publisher.publish(&TOPIC, &()).await?;
    let chained = reports.recv().await.flatten();
    install();
    publisher.publish(&TOPIC, &()).await?;
    let replaced = reports.recv().await.flatten();

    drop(std::panic::take_hook());
    assert_eq!((chained, replaced), (Some(("boom".into(), true)), Some(("boom".into(), false))));
    assert_eq!(SEEN.load(SeqCst), 2);
    Ok(())
}
