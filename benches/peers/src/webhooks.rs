//! What one writes without a receiver: `standardwebhooks`, then serde_json.

use std::{future::ready, sync::Arc};

use anyhow::Result;
use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{Request, StatusCode},
    routing::post,
};
use harness::{
    Invoice, Load, Measured,
    http::{self, Requests, SECRET, accepted},
};
use standardwebhooks::Webhook;

pub async fn verify(load: &Load, requests: Requests) -> Result<Measured> {
    let webhook = Arc::new(Webhook::new(SECRET)?);
    http::in_process(load, requests, move |request| {
        let verified = webhook.verify(request.body(), request.headers());
        ready(verified.map(|()| accepted(&request)).map_err(Into::into))
    })
    .await
}

pub async fn in_process(load: &Load, requests: Requests) -> Result<Measured> {
    let webhook = Arc::new(Webhook::new(SECRET)?);
    http::in_process(load, requests, move |request| ready(receive(&webhook, &request))).await
}

pub async fn over_http(load: &Load, requests: Requests) -> Result<Measured> {
    async fn handler(
        State(webhook): State<Arc<Webhook>>,
        head: axum::http::request::Parts,
        body: Bytes,
    ) -> StatusCode {
        let received = receive(&webhook, &Request::from_parts(head, body));
        received.map_or(StatusCode::BAD_REQUEST, |()| StatusCode::OK)
    }
    let app = Router::new().route("/", post(handler)).with_state(Arc::new(Webhook::new(SECRET)?));
    http::over_http(load, requests, app).await
}

fn receive(webhook: &Webhook, request: &Request<Bytes>) -> Result<()> {
    webhook.verify(request.body(), request.headers())?;
    accepted(&serde_json::from_slice::<Invoice>(request.body())?);
    Ok(())
}
