//! Receives one provider's webhooks on `POST /`, and prints `ID<TAB>TYPE` for each accepted delivery.
//!
//! ```sh
//! WEBHOOK_SECRET=whsec_… cargo run --features full --example webhook_server -- stripe 127.0.0.1:3000
//! ```
//!
//! For `standard-webhooks` and `svix` the secret may be a public key, `whpk_…`. That selects `v1a`,
//! or for `standard-webhooks` `v2a` if `WEBHOOK_ENDPOINT_ID` is set.

mod process;
mod server;

use std::{
    env,
    io::{self, Write},
    time::Duration,
};

use anyhow::{Context, bail};
use axum::{Router, routing::post_service};
use tidewire::{
    Bytes, Failure,
    providers::{
        github::GitHub, mailgun::Mailgun, resend::Resend, shopify::Shopify, slack::Slack,
        standard_webhooks::StandardWebhooks, stripe::Stripe, svix::Svix,
    },
    webhook::{Delivery, Event, Namespace, Receiver, ReceiverBuilder},
};

const PROVIDERS: &str = "standard-webhooks, svix, resend, stripe, github, mailgun, slack, shopify";

#[tokio::main]
async fn main() {
    process::run(async {
        let arguments: Vec<_> = env::args().skip(1).collect();
        let [provider, address] = arguments.as_slice() else {
            bail!("usage: webhook_server PROVIDER ADDRESS, where PROVIDER is one of: {PROVIDERS}");
        };
        let secret = env::var("WEBHOOK_SECRET").ok().context("set WEBHOOK_SECRET to the secret")?;
        let stop = process::stop_signal()?;

        let receipts = tidewire::connect_receipts("memory://").await?;
        let receiver = builder(&provider.trim().to_lowercase(), &secret)?
            .handle(Event::any(), print)
            .deduplicate(receipts, Namespace::new("webhook").ttl(Duration::from_hours(96)))
            .build()?;

        let app = Router::new().route("/", post_service(receiver.clone()));
        server::serve(server::listen(address).await?, app, stop).await?;
        receiver.shutdown(server::GRACE).await;
        Ok(())
    })
    .await
}

fn builder(provider: &str, secret: &str) -> anyhow::Result<ReceiverBuilder> {
    let is_public = secret.trim().starts_with("whpk_");
    Ok(match provider {
        "standard-webhooks" if is_public => {
            Receiver::builder(match env::var("WEBHOOK_ENDPOINT_ID") {
                Ok(endpoint) => StandardWebhooks::v2a(&endpoint, [secret])?,
                Err(_) => StandardWebhooks::v1a([secret])?,
            })
        }
        "standard-webhooks" => Receiver::builder(StandardWebhooks::new(secret)?),
        "svix" if is_public => Receiver::builder(Svix::v1a([secret])?),
        "svix" => Receiver::builder(Svix::new(secret)?),
        "resend" => Receiver::builder(Resend::new(secret)?),
        "stripe" => Receiver::builder(Stripe::new(secret)?),
        "github" => Receiver::builder(GitHub::new(secret)?),
        "mailgun" => Receiver::builder(Mailgun::new(secret)?),
        "slack" => Receiver::builder(Slack::new(secret)?),
        "shopify" => Receiver::builder(Shopify::new(secret)?),
        _ => bail!("unknown provider {provider:?}; use one of: {PROVIDERS}"),
    })
}

async fn print(delivery: Delivery<Bytes>) -> Result<(), Failure> {
    // The sender chose both, so a tab or a line end in them must not shape the output.
    let [id, event_type] =
        [delivery.id, delivery.event_type].map(|text| text.replace(char::is_control, " "));
    Ok(tokio::task::block_in_place(|| writeln!(io::stdout(), "{id}\t{event_type}"))?)
}
