//! Known answers from the providers' documents and SDKs. Each entry credits its source.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::Request;
use serde::Deserialize;
use tidewire::{
    providers::{
        github::GitHub, mailgun::Mailgun, resend::Resend, shopify::Shopify, slack::Slack,
        standard_webhooks::StandardWebhooks, stripe::Stripe, svix::Svix,
    },
    webhook::{Event, Incoming, Source},
};

use crate::fixture::{Rig, at};

#[derive(Deserialize)]
struct Vector {
    provider: String,
    name: String,
    secret: String,
    endpoint_id: Option<String>,
    headers: BTreeMap<String, String>,
    body: String,
    now: Option<u64>,
    expect: String,
    id: Option<String>,
    #[serde(rename = "type")]
    event_type: Option<String>,
    response_headers: Option<BTreeMap<String, String>>,
}

impl Vector {
    fn request(&self) -> Request<Bytes> {
        let request = self
            .headers
            .iter()
            .fold(Request::post("/"), |to, (name, value)| to.header(name, value));
        request.body(self.body.clone().into()).unwrap()
    }

    async fn check(&self, source: impl Source) {
        let (rig, name, now) = (Rig::new(), &self.name, at(self.now.unwrap_or(0)));
        let receiver = rig.bind(rig.bare(source).clock(move || now), Event::any()).build().unwrap();
        let response = receiver.record(self.request()).await;
        assert_eq!(response.status(), if self.expect == "accept" { 200 } else { 400 }, "{name}");
        for (header, value) in self.response_headers.iter().flatten() {
            assert_eq!(&response.headers()[header], value, "{name}");
        }
        let is_delivery = self.expect == "accept" && self.response_headers.is_none();
        assert_eq!(rig.handled().len(), usize::from(is_delivery), "{name}");
        if let Some(delivery) = rig.handled().pop() {
            assert_eq!(delivery.id, self.id.as_deref().unwrap_or_default(), "{name}");
            assert!(self.event_type.as_ref().is_none_or(|it| *it == delivery.event_type), "{name}");
        }
    }
}

#[tokio::test]
async fn every_vector_gets_its_answer() {
    let files = [include_str!("vectors/published.json"), include_str!("vectors/v2a.json")];
    let vectors = files.map(|file| serde_json::from_str::<Vec<Vector>>(file).unwrap());
    assert_eq!(vectors.each_ref().map(Vec::len), [17, 4]);
    for vector in vectors.iter().flatten() {
        let secret = &vector.secret;
        match (vector.provider.as_str(), &vector.endpoint_id) {
            ("standard-webhooks", Some(id)) => {
                vector.check(StandardWebhooks::v2a(id, [secret]).unwrap()).await
            }
            ("standard-webhooks", None) if secret.starts_with("whpk_") => {
                vector.check(StandardWebhooks::v1a([secret]).unwrap()).await;
                vector.check(Svix::v1a([secret]).unwrap()).await;
            }
            ("standard-webhooks", None) => {
                vector.check(StandardWebhooks::new(secret).unwrap()).await;
                vector.check(Svix::new(secret).unwrap()).await;
            }
            ("svix", _) => {
                vector.check(Svix::new(secret).unwrap()).await;
                let request = Incoming::new(vector.request(), at(vector.now.unwrap()));
                Resend::new(secret).unwrap().authenticate(&request).await.unwrap();
            }
            ("stripe", _) => vector.check(Stripe::new(secret).unwrap()).await,
            ("github", _) => vector.check(GitHub::new(secret).unwrap()).await,
            ("mailgun", _) => vector.check(Mailgun::new(secret).unwrap()).await,
            ("slack", _) => vector.check(Slack::new(secret).unwrap()).await,
            ("shopify", _) => vector.check(Shopify::new(secret).unwrap()).await,
            (other, _) => panic!("unknown provider {other}"),
        }
    }
}
