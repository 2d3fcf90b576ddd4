//! An HTTP client for the SDK that records each API call, and can answer in the emulator's place.

use std::{collections::HashMap, fmt};

use aws_smithy_http_client::Connector;
use aws_smithy_runtime_api::client::{
    http::{
        HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
    },
    orchestrator::{HttpRequest, HttpResponse},
};
use tokio::sync::watch;

use crate::account::within;

#[derive(Clone)]
pub(crate) struct Tap {
    emulator: SharedHttpConnector,
    /// The operation of each call that has begun.
    calls: watch::Sender<Vec<String>>,
    rules: watch::Sender<HashMap<&'static str, Rule>>,
}

#[derive(Clone)]
enum Rule {
    Answer(u16, String),
    Hold { after: usize },
}

impl Tap {
    pub(crate) fn new() -> Self {
        Self {
            emulator: SharedHttpConnector::new(Connector::builder().build_http()),
            calls: watch::Sender::default(),
            rules: watch::Sender::default(),
        }
    }

    pub(crate) fn client(&self) -> SharedHttpClient {
        let connector = SharedHttpConnector::new(self.clone());
        http_client_fn(move |_, _| connector.clone())
    }

    pub(crate) fn calls(&self) -> Vec<String> {
        self.calls.borrow().clone()
    }

    pub(crate) fn count(&self, operation: &str) -> usize {
        count(&self.calls.borrow(), operation)
    }

    /// Waits until this many calls of `operation` have begun.
    pub(crate) async fn reach(&self, operation: &str, calls: usize) {
        let mut all = self.calls.subscribe();
        drop(within(all.wait_for(|all| count(all, operation) >= calls)).await);
    }

    /// Fails `operation` with this error code, in the protocol of the service that has it.
    pub(crate) fn fail(&self, operation: &'static str, status: u16, code: &str) {
        let body = if operation.contains("Queue") || operation.contains("Message") {
            format!(r#"{{"__type":"com.amazonaws.sqs#{code}","message":"as the test asked"}}"#)
        } else {
            format!("<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>")
        };
        self.answer(operation, status, &body);
    }

    pub(crate) fn answer(&self, operation: &'static str, status: u16, body: &str) {
        self.set(operation, Rule::Answer(status, body.into()));
    }

    /// Lets the first `after` calls of `operation` pass, and keeps the rest until it is restored.
    pub(crate) fn hold(&self, operation: &'static str, after: usize) {
        self.set(operation, Rule::Hold { after });
    }

    pub(crate) fn restore(&self, operation: &str) {
        self.rules.send_modify(|rules| drop(rules.remove(operation)));
    }

    fn set(&self, operation: &'static str, rule: Rule) {
        self.rules.send_modify(|rules| drop(rules.insert(operation, rule)));
    }
}

fn count(calls: &[String], operation: &str) -> usize {
    calls.iter().filter(|call| *call == operation).count()
}

fn operation(request: &HttpRequest) -> String {
    if let Some(target) = request.headers().get("x-amz-target") {
        return target.trim_start_matches("AmazonSQS.").into();
    }
    let form = str::from_utf8(request.body().bytes().unwrap()).unwrap();
    form.split('&').find_map(|field| field.strip_prefix("Action=")).unwrap().into()
}

impl HttpConnector for Tap {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (emulator, mut rules) = (self.emulator.clone(), self.rules.subscribe());
        let operation = operation(&request);
        let mut rule = rules.borrow().get(&*operation).cloned();
        let earlier = self.count(&operation);
        self.calls.send_modify(|calls| calls.push(operation.clone()));
        HttpConnectorFuture::new(async move {
            while matches!(rule, Some(Rule::Hold { after }) if earlier >= after) {
                rules.changed().await.unwrap();
                rule = rules.borrow().get(&*operation).cloned();
            }
            match rule {
                Some(Rule::Answer(status, body)) => {
                    Ok(HttpResponse::new(status.try_into().unwrap(), body.into()))
                }
                _ => emulator.call(request).await,
            }
        })
    }
}

impl fmt::Debug for Tap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Tap")
    }
}
