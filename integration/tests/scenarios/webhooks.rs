//! A delivery that was answered with 200 is never lost, whichever process is killed.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use tidewire::providers::standard_webhooks::StandardWebhooks;
use tidewire::webhook::Namespace;
use tidewire_integration::{Fault, Process, Signal, Stage, Transport};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::crew::Crew;
use crate::site::start;

const SECRET: &str = "whsec_dGlkZXdpcmUtc2NlbmFyaW8tc2VjcmV0LTMyLWJ5dGU=";

/// Sends numbered deliveries, each again and again until it gets 200.
#[derive(Default)]
struct Provider {
    /// `None` while there is no receiver, whose port anything else could then take.
    receiver: watch::Sender<Option<SocketAddr>>,
    next: AtomicUsize,
    acknowledged: watch::Sender<usize>,
    unavailable: AtomicUsize,
    unanswered: AtomicUsize,
    stop: CancellationToken,
}

impl Provider {
    async fn keep_sending(&self) {
        while !self.stop.is_cancelled() {
            let number = self.next.fetch_add(1, Relaxed);
            loop {
                sleep(Duration::from_millis(100)).await;
                match self.post(number).await.unwrap_or_default().split(' ').nth(1) {
                    Some("200") => break,
                    Some("503") => self.unavailable.fetch_add(1, Relaxed),
                    None => self.unanswered.fetch_add(1, Relaxed),
                    Some(status) => panic!("a good delivery got {status}"),
                };
            }
            self.acknowledged.send_modify(|count| *count += 1);
        }
    }

    async fn post(&self, number: usize) -> std::io::Result<String> {
        let address = self.receiver.subscribe().wait_for(Option::is_some).await.unwrap().unwrap();
        let body = format!(r#"{{"type":"number.drawn","number":{number}}}"#);
        let source = StandardWebhooks::new(SECRET).unwrap();
        let signed = source.sign(&id(number), body.clone(), SystemTime::now()).unwrap();
        let mut request = format!("POST / HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n");
        for (name, value) in signed.headers().iter().filter(|(name, _)| *name != "content-length") {
            request += &format!("{name}: {}\r\n", value.to_str().unwrap());
        }
        request += &format!("content-length: {}\r\n\r\n{body}", body.len());

        let (mut socket, mut response) = (TcpStream::connect(address).await?, String::new());
        socket.write_all(request.as_bytes()).await?;
        socket.read_to_string(&mut response).await?;
        Ok(response)
    }

    /// Waits until some more deliveries have got 200.
    async fn progress(&self) {
        let mut acknowledged = self.acknowledged.subscribe();
        let target = *acknowledged.borrow() + 30;
        let reached = acknowledged.wait_for(|count| *count >= target);
        assert!(timeout(Duration::from_mins(2), reached).await.is_ok(), "nothing gets 200");
    }
}

fn id(number: usize) -> String {
    format!("msg_{number}")
}

on!(every_queue: no_acknowledged_delivery_is_lost);
async fn no_acknowledged_delivery_is_lost(transport: Transport) {
    let (queue, receipts) = tokio::join!(Stage::start(transport), Stage::start(Transport::Redis));
    let (mut crew, provider) = (Crew::start(&queue.url(), 30), Provider::default());
    let start_receiver = async || -> Process {
        let mut receiver =
            start("subject", &["receiver", SECRET, &receipts.url(), &queue.url()]).await;
        provider.receiver.send_replace(Some(receiver.ask("address").await));
        provider.progress().await;
        receiver
    };
    let disturb = async {
        let mut receiver = start_receiver().await;
        let of_queue = if transport == Transport::Sqs { Fault::Cut } else { Fault::Crash };
        for (stage, fault) in [(&queue, of_queue), (&receipts, Fault::Crash)] {
            for _ in 0..3 {
                receiver.signal(Signal::Kill);
                provider.receiver.send_replace(None);
                receiver = start_receiver().await;
            }
            stage.inflict(fault).await;
            sleep(Duration::from_secs(2)).await;
            stage.heal(fault).await;
            provider.progress().await;
        }
        provider.stop.cancel();
        receiver
    };
    let send = timeout(Duration::from_mins(10), join_all((0..8).map(|_| provider.keep_sending())));
    let (_receiver, sent) = tokio::join!(disturb, send);
    sent.expect("a delivery never got 200");

    let total = *provider.acknowledged.borrow();
    let progress = crew.completed(total).await;
    let (store, mut kept) = (tidewire::connect_receipts(&receipts.url()).await.unwrap(), 0);
    for number in 0..total {
        let key = Namespace::new("numbers").key(&id(number));
        kept += usize::from(store.contains(&key).await.unwrap());
    }
    let Provider { unavailable, unanswered, .. } = &provider;
    figures!(
        "{total} got 200, after {unavailable:?} of 503 and {unanswered:?} unanswered; \
         {kept} receipts; {progress}"
    );
    assert!(progress.done == (0..total).collect());
    assert!(progress.kills > 0 && kept > total / 2);
}
