//! A webhook receiver that hands each delivery to a queue. It answers with the address that it serves.

use axum::Router;
use tidewire::providers::standard_webhooks::StandardWebhooks;
use tidewire::queue::Dispatcher;
use tidewire::webhook::{Event, Namespace, Receiver};
use tokio::net::TcpListener;

use crate::worker::DELIVERED;

pub(crate) async fn run(secret: &str, receipts_url: &str, queue_url: &str) -> anyhow::Result<()> {
    let dispatcher = Dispatcher::new(tidewire::connect_queue(queue_url).await?);
    let receiver = Receiver::builder(StandardWebhooks::new(secret)?)
        .dispatch(Event::json("number.drawn"), &dispatcher, &DELIVERED)
        .deduplicate(tidewire::connect_receipts(receipts_url).await?, Namespace::new("numbers"))
        .build()?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::select! {
        served = crate::serve(|_| Ok(address)) => served,
        ended = axum::serve(listener, Router::new().route_service("/", receiver)) => Ok(ended?),
    }
}
