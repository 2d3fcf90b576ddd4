//! One test's corner of the emulator, with plain SDK clients for it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_sqs::{
    config::{Credentials, SharedCredentialsProvider},
    types::{Message, QueueAttributeName},
};
use tidewire::aws::Builder;
use tidewire_core::driver::Driver;
use tidewire_integration::{Broker, Kind, aws, unique_prefix};

use crate::tap::Tap;

pub(crate) async fn within<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), future).await.expect("gave up waiting")
}

/// Polls a state that has no signal of its own.
pub(crate) async fn eventually(holds: impl AsyncFn() -> bool) {
    within(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await;
}

pub(crate) struct Account {
    /// The name of this test's topic and queue, which `NAME` stands for in a URL.
    pub(crate) name: String,
    /// Sees the calls of every driver from [`builder`](Self::builder).
    pub(crate) tap: Tap,
    pub(crate) sqs: aws_sdk_sqs::Client,
    pub(crate) sns: aws_sdk_sns::Client,
    config: SdkConfig,
}

impl Account {
    pub(crate) async fn new() -> Self {
        let keys = Credentials::new(aws::ACCESS_KEY_ID, aws::SECRET_ACCESS_KEY, None, None, "test");
        let config = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(aws::REGION))
            .endpoint_url(Broker::shared(Kind::Aws).await.url())
            .credentials_provider(SharedCredentialsProvider::new(keys))
            .build();
        let plain = config.to_builder().http_client(Tap::new().client()).build();
        let tap = Tap::new();
        Self {
            name: unique_prefix(),
            sqs: aws_sdk_sqs::Client::new(&plain),
            sns: aws_sdk_sns::Client::new(&plain),
            config: config.into_builder().http_client(tap.client()).build(),
            tap,
        }
    }

    pub(crate) fn named(&self, text: &str) -> String {
        text.replace("NAME", &self.name)
    }

    pub(crate) fn arn(&self, service: &str, name: &str) -> String {
        format!("arn:aws:{service}:{}:{}:{}", aws::REGION, aws::ACCOUNT, self.named(name))
    }

    /// Short polls, so that stopping is quick, and a lease that outlasts the test unless the URL
    /// gives one.
    pub(crate) fn builder(&self, url: &str) -> Builder {
        let builder = Builder::from_url(&self.named(url)).unwrap().sdk_config(&self.config);
        let builder = builder.wait(Duration::from_secs(1));
        if url.contains("lease=") { builder } else { builder.lease(Duration::from_mins(10)) }
    }

    pub(crate) async fn provision(&self, url: &str) -> Arc<dyn Driver> {
        self.builder(url).provision(true).connect().await.unwrap()
    }

    pub(crate) async fn create_queue(&self, name: &str, attributes: &[(&str, &str)]) {
        let attributes = attributes.iter().map(|&(name, value)| (name.into(), value.into()));
        let request = self.sqs.create_queue().queue_name(self.named(name));
        request.set_attributes(Some(attributes.collect())).send().await.unwrap();
    }

    /// Creates the topic `NAME`, and subscribes `queue` to it.
    pub(crate) async fn subscribe(&self, queue: &str, raw: bool) {
        self.sns.create_topic().name(&self.name).send().await.unwrap();
        let request = self.sns.subscribe().topic_arn(self.arn("sns", "NAME")).protocol("sqs");
        let attributes = raw.then(|| [("RawMessageDelivery".into(), "true".into())].into());
        request.endpoint(self.arn("sqs", queue)).set_attributes(attributes).send().await.unwrap();
    }

    pub(crate) async fn url(&self, queue: &str) -> String {
        let found = self.sqs.get_queue_url().queue_name(self.named(queue)).send().await;
        found.unwrap().queue_url.unwrap()
    }

    pub(crate) async fn attributes(&self, queue: &str) -> HashMap<String, String> {
        let request = self.sqs.get_queue_attributes().queue_url(self.url(queue).await);
        let all = request.attribute_names(QueueAttributeName::All).send().await.unwrap().attributes;
        all.unwrap().into_iter().map(|(name, value)| (name.to_string(), value)).collect()
    }

    /// How many messages are visible, and how many are hidden by a lease.
    pub(crate) async fn depth(&self, queue: &str) -> (usize, usize) {
        let attributes = self.attributes(queue).await;
        let count = |of| attributes[&format!("ApproximateNumberOfMessages{of}")].parse().unwrap();
        (count(""), count("NotVisible"))
    }

    pub(crate) async fn send(&self, queue: &str, body: &str) {
        let request = self.sqs.send_message().queue_url(self.url(queue).await);
        request.message_body(body).send().await.unwrap();
    }

    /// The next message with all its attributes, which is then hidden for `seconds`.
    pub(crate) async fn receive(&self, queue: &str, seconds: i32) -> Message {
        let request = self.sqs.receive_message().queue_url(self.url(queue).await);
        let request = request.message_attribute_names("All").visibility_timeout(seconds);
        let request = request.message_system_attribute_names("All".into()).wait_time_seconds(20);
        request.send().await.unwrap().messages.unwrap().remove(0)
    }

    pub(crate) async fn delete_queue(&self, queue: &str) {
        self.sqs.delete_queue().queue_url(self.url(queue).await).send().await.unwrap();
    }
}

pub(crate) fn attribute<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    message.message_attributes()?.get(name)?.string_value()
}
