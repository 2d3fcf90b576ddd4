//! The whole story: a signed webhook leaves a receipt and a job, a worker runs the job and
//! broadcasts the result, and a consumer hears it.
//!
//! ```sh
//! cargo run --features full --example orders -- redis://127.0.0.1
//! ```
//!
//! It serves `POST /webhooks` (Standard Webhooks) and `GET /health` on `ADDRESS`, which is a free
//! loopback port by default. Without `WEBHOOK_SECRET` it makes up a secret and plays the provider
//! too, sending one webhook twice.

mod process;
mod server;

use std::{
    env,
    time::{Duration, SystemTime},
};

use anyhow::bail;
use axum::{
    Json, Router,
    http::StatusCode,
    response::IntoResponse,
    routing::{get, post_service},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use server::GRACE;
use tidewire::{
    Consumer, ErrorKind, Health, Publisher, Topic,
    providers::standard_webhooks::StandardWebhooks,
    queue::{Dispatcher, Job, Worker},
    webhook::{Delivery, Event, Namespace, Receiver},
};
use uuid::Uuid;

#[derive(Serialize, Deserialize)]
struct Order {
    id: String,
}

const FULFIL: Job<Delivery<Order>> = Job::new("fulfil-order");
const FULFILLED: Topic<Order> = Topic::new("orders.fulfilled");

#[tokio::main]
async fn main() {
    process::run(async {
        match env::args().skip(1).collect::<Vec<_>>().as_slice() {
            [] => run("memory://").await,
            [url] => run(url).await,
            _ => bail!("usage: orders [URL]"),
        }
    })
    .await
}

async fn run(url: &str) -> anyhow::Result<()> {
    let stop = process::stop_signal()?;
    let secret = env::var("WEBHOOK_SECRET").ok();
    let source = match &secret {
        Some(secret) => StandardWebhooks::new(secret)?,
        None => StandardWebhooks::with_raw_keys([Uuid::now_v7()])?,
    };
    let listener = server::listen(&env::var("ADDRESS").unwrap_or("127.0.0.1:0".into())).await?;

    let queue = tidewire::connect_queue(url).await?;
    let driver = tidewire::connect(url).await?;
    let receipts = match tidewire::connect_receipts(url).await {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            eprintln!("receipts are kept in memory, since this broker cannot hold them");
            tidewire::connect_receipts("memory://").await?
        }
        receipts => receipts?,
    };

    // Each part starts before the one that feeds it.
    let consumer = Consumer::new(driver.clone());
    consumer.listen(&FULFILLED, |order| async move {
        println!("consumer: order {:?} was fulfilled", order.id);
        Ok(())
    });
    let consumer = consumer.start().await?;

    let (worker, publisher) =
        (Worker::builder(queue.clone()).concurrency(16).build(), Publisher::new(driver.clone()));
    worker.handle(&FULFIL, |delivery| async move {
        println!("worker: fulfilling order {:?}", delivery.payload.id);
        Ok(publisher.publish(&FULFILLED, &delivery.payload).await?)
    })?;
    let worker = worker.start().await?;

    let receiver = Receiver::builder(source.clone())
        .dispatch(Event::json_at("order.paid", &["data"]), &Dispatcher::new(queue.clone()), &FULFIL)
        .deduplicate(
            receipts.clone(),
            Namespace::new("webhook.orders").ttl(Duration::from_hours(96)),
        )
        .label("orders")
        .build()?;
    if secret.is_none() {
        play_provider(&source, &receiver).await?;
    }

    let probes = [worker.probe(), consumer.probe()];
    let app = Router::new()
        .route("/webhooks", post_service(receiver.clone()))
        .route("/health", get(async move || health(probes.map(|probe| probe.health()))));
    let stop_or_failure = async {
        tokio::select! {
            () = stop => {}
            _ = worker.stopped() => {}
            _ = consumer.stopped() => {}
        }
    };

    // Each part stops before the one that it feeds, so that nothing accepted is dropped on the way.
    server::serve(listener, app, stop_or_failure).await?;
    receiver.shutdown(GRACE).await;
    let worked = worker.shutdown(GRACE).await;
    let consumed = consumer.shutdown(GRACE).await;
    tokio::try_join!(receipts.close(), queue.close(), driver.close())?;
    worked.and(consumed)?;
    Ok(())
}

async fn play_provider(source: &StandardWebhooks, receiver: &Receiver) -> anyhow::Result<()> {
    let (id, body) = (Uuid::now_v7().to_string(), r#"{"type":"order.paid","data":{"id":"o-1"}}"#);
    for copy in ["the webhook", "its duplicate"] {
        let response = receiver.record(source.sign(&id, body, SystemTime::now())?).await;
        println!("provider: {copy} got {}", response.status());
    }
    Ok(())
}

fn health([worker, consumer]: [Health; 2]) -> impl IntoResponse {
    let is_ready = worker.connected && consumer.connected;
    let status = if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(json!({ "worker": worker, "consumer": consumer })))
}
