use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow, ensure};
use axum::{Router, body::Bytes, http::Request};
use harness::{
    Invoice, Load, Measured,
    http::{self, Requests, SECRET, accepted},
    invoice_event,
};
use tidewire::{
    providers::{
        github::GitHub, mailgun::Mailgun, resend::Resend, shopify::Shopify, slack::Slack,
        standard_webhooks::StandardWebhooks, stripe::Stripe, svix::Svix,
    },
    webhook::{Event, Incoming, Namespace, Receiver, ReceiverBuilder, Source},
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Provider {
    StandardWebhooks,
    Svix,
    Resend,
    Stripe,
    GitHub,
    Mailgun,
    Slack,
    Shopify,
}

impl Provider {
    pub(crate) const ALL: [Self; 8] = [
        Self::StandardWebhooks,
        Self::Svix,
        Self::Resend,
        Self::Stripe,
        Self::GitHub,
        Self::Mailgun,
        Self::Slack,
        Self::Shopify,
    ];

    /// A receiver for this provider, and a request with an id of its own for each of the load's.
    fn prepare(self, load: &Load) -> Result<(ReceiverBuilder, Requests)> {
        let (text, now) = (invoice_event(load.size), SystemTime::now());
        let (shared, own) = (Bytes::from(text.clone()), |id: &str| text.replace("evt_1NG8", id));
        let run = now.duration_since(SystemTime::UNIX_EPOCH)?.as_micros();
        macro_rules! with {
            ($source:ident, |$signer:ident, $id:ident| $sign:expr) => {{
                let $signer = $source::new(SECRET)?;
                let sign = |$id: &str| -> Result<Request<Bytes>> { Ok($sign?) };
                let requests = (0..load.limit).map(|n| sign(&format!("msg_{run}{n:08}")));
                let requests = requests.collect::<Result<_>>()?;
                (Receiver::builder($signer), requests)
            }};
        }
        Ok(match self {
            Self::StandardWebhooks => {
                with!(StandardWebhooks, |s, id| s.sign(id, shared.clone(), now))
            }
            Self::Svix => with!(Svix, |s, id| s.sign(id, shared.clone(), now)),
            Self::Resend => with!(Resend, |s, id| s.sign(id, shared.clone(), now)),
            Self::Stripe => with!(Stripe, |s, id| s.sign(own(id), now)),
            Self::GitHub => with!(GitHub, |s, id| s.sign(id, "push", shared.clone())),
            Self::Mailgun => with!(Mailgun, |s, id| s.sign(id, &own(id), now)),
            Self::Slack => with!(Slack, |s, id| {
                s.sign(text.replacen('{', &format!(r#"{{"event_id":"{id}","#), 1), now)
            }),
            Self::Shopify => {
                with!(Shopify, |s, id| s.sign(id, "orders/paid", "a.myshopify.com", shared.clone()))
            }
        })
    }

    /// The load's URL is that of the receipt store, and is empty for none.
    async fn receiver(self, load: &Load) -> Result<(Receiver, Requests)> {
        let (builder, requests) = self.prepare(load)?;
        let mut builder = builder.handle(Event::<Invoice>::any_json(), |delivery| async move {
            accepted(&delivery.payload);
            Ok(())
        });
        if !load.url.is_empty() {
            let namespace = Namespace::new("bench").ttl(Duration::from_secs(60));
            builder = builder.deduplicate(tidewire::connect_receipts(&load.url).await?, namespace);
        }
        Ok((builder.build()?, requests))
    }
}

/// Standard Webhooks requests, for a peer.
pub(crate) fn requests(load: &Load) -> Result<Requests> {
    Ok(Provider::StandardWebhooks.prepare(load)?.1)
}

pub(crate) async fn verify(load: &Load) -> Result<Measured> {
    let source = Arc::new(StandardWebhooks::new(SECRET)?);
    http::in_process(load, requests(load)?, move |request| {
        let source = source.clone();
        async move {
            let request = Incoming::new(request, SystemTime::now());
            accepted(&source.authenticate(&request).await.map_err(|error| anyhow!("{error:?}"))?);
            Ok(())
        }
    })
    .await
}

pub(crate) async fn in_process(provider: Provider, load: &Load) -> Result<Measured> {
    let (receiver, requests) = provider.receiver(load).await?;
    http::in_process(load, requests, move |request| {
        let receiver = receiver.clone();
        async move {
            let status = receiver.record(request).await.status();
            ensure!(status == 200, "the receiver answered {status}");
            Ok(())
        }
    })
    .await
}

pub(crate) async fn over_http(load: &Load) -> Result<Measured> {
    let (receiver, requests) = Provider::StandardWebhooks.receiver(load).await?;
    http::over_http(load, requests, Router::new().route_service("/", receiver)).await
}
