//! Handing a delivery to a queue.

use std::sync::Arc;

use serde_json::{Value, json};
use tidewire::{
    providers::resend::{self, Resend},
    queue::{Dispatcher, Job, Worker},
    webhook::{Delivery, Event, Receiver, Skip},
};
use tidewire_core::driver::QueueDriver;

use crate::fixture::{Rig, SECRET, Scripted, now, order};

const STORE: Job<Delivery<String>> = Job::new("store");
const STORED: Job<Value> = Job::new("store");

async fn queue() -> Arc<dyn QueueDriver> {
    tidewire::connect_queue("memory://").await.unwrap()
}

fn dispatching(rig: &Rig, queue: Arc<dyn QueueDriver>) -> Receiver {
    let builder =
        rig.bare(Scripted).dispatch(Event::json("order"), &Dispatcher::new(queue), &STORE);
    builder.max_body_size(1 << 30).build().unwrap()
}

#[tokio::test]
async fn the_job_has_the_id_the_type_and_the_mapped_payload_and_nothing_else() {
    let (rig, queue, source) = (Rig::new(), queue().await, Resend::new(SECRET).unwrap());
    let event = resend::email_sent()
        .map(|email| if email.email_id == "test" { Err(Skip.into()) } else { Ok(email.email_id) });
    let receiver =
        rig.bare(source.clone()).dispatch(event, &Dispatcher::new(queue.clone()), &STORE);
    let receiver = receiver.build().unwrap();
    for (id, email) in [("msg_0", "test"), ("msg_1", "e-1"), ("msg_1", "e-1"), ("msg_2", "e-2")] {
        let body = json!({"type": "email.sent", "data": {"email_id": email}}).to_string();
        assert_eq!(receiver.record(source.sign(id, body, now()).unwrap()).await.status(), 200);
    }

    let (sender, mut jobs) = tokio::sync::mpsc::unbounded_channel();
    let worker = Worker::builder(queue).concurrency(1).build();
    worker.handle(&STORED, move |job| async move { Ok(sender.send(job)?) }).unwrap();
    let _running = worker.start().await.unwrap();
    for (id, email) in [("msg_1", "e-1"), ("msg_2", "e-2")] {
        let expected = json!({"id": id, "type": "email.sent", "payload": email});
        assert_eq!(jobs.recv().await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_queue_that_refuses_means_503_and_no_receipt() {
    let (rig, queue) = (Rig::new(), queue().await);
    queue.close().await.unwrap();
    assert_eq!(dispatching(&rig, queue).record(order("1", "\"a\"")).await.status(), 503);
    assert_eq!((rig.receipts().len(), rig.diagnostics()), (0, vec!["failed accept".into()]));
}

#[tokio::test]
async fn a_job_over_the_queue_limit_means_503_and_no_receipt() {
    let (rig, queue) = (Rig::new(), queue().await);
    let body = format!("\"{}\"", "x".repeat(queue.guarantees().max_message_size));
    assert_eq!(dispatching(&rig, queue).record(order("1", body)).await.status(), 503);
    assert_eq!((rig.receipts().len(), rig.diagnostics()), (0, vec!["failed accept".into()]));
}
