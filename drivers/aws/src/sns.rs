//! One SNS topic: finding or creating it, subscribing a queue to it, and publishing.

use std::sync::Arc;

use aws_sdk_sns::types::{MessageAttributeValue, PublishBatchRequestEntry};
use aws_sdk_sqs::types::QueueAttributeName;
use serde_json::{Value, json};
use tidewire_core::{Error, ErrorKind};
use tokio::time::Instant;

use crate::{
    batch::{Answer, Destination, Entry, answer, request_entries},
    config::Settings,
    connection::Connection,
    error::{Fault, invalid},
    resource::{Home, Resource, fingerprint},
    sqs::Queue,
    wire::FRAMING,
};

/// The most bytes that a topic takes in a message, unless its `MaximumMessageSize` is raised.
pub(crate) const DEFAULT_MAX_SIZE: usize = 256 << 10;
/// The most that SNS's wrapper takes besides the message: ids, a signature, links and attributes.
const WRAPPER: usize = 4 << 10;

#[derive(Debug)]
pub(crate) struct Topic {
    connection: Arc<Connection>,
    resource: Resource,
    arn: String,
    max_size: usize,
}

impl Topic {
    /// Finds the topic, or creates it if the settings allow. One that exists is not changed.
    pub(crate) async fn open(
        connection: &Arc<Connection>,
        resource: Resource,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let failed = |fault: Fault| fault.during(format!("cannot open the SNS topic {resource}"));
        let Home { partition, region, account } = match resource.home.clone() {
            Some(home) => home,
            None => own_home(connection).await.map_err(failed)?,
        };
        let topic = Self {
            connection: connection.clone(),
            resource: resource.clone(),
            arn: format!("arn:{partition}:sns:{region}:{account}:{}", resource.name),
            max_size: DEFAULT_MAX_SIZE.max(settings.max_message_size.unwrap_or(0) + FRAMING),
        };
        match topic.probe().await {
            Err(Fault::Missing(_)) if settings.provision => topic.create().await.map_err(failed)?,
            Err(Fault::Missing(_)) => {
                let text = format!(
                    "the SNS topic {resource} does not exist in {region}; create it, or connect \
                     with `provision=true`"
                );
                return Err(Error::new(ErrorKind::NotFound, text));
            }
            probed => probed.map_err(failed)?,
        }
        Ok(topic)
    }

    async fn probe(&self) -> Result<(), Fault> {
        let request = self.connection.sns_setup.get_topic_attributes().topic_arn(&self.arn);
        match self.connection.call(request.send()).await {
            // A role with `sns:Publish` alone is usual, and a denial proves its credentials.
            Ok(_) | Err(Fault::Denied(_)) => Ok(()),
            Err(fault) => Err(fault),
        }
    }

    async fn create(&self) -> Result<(), Fault> {
        let mut request = self.connection.sns_setup.create_topic().name(&self.resource.name);
        if self.resource.is_fifo() {
            request = request.attributes("FifoTopic", "true");
        }
        if self.max_size > DEFAULT_MAX_SIZE {
            request = request.attributes("MaximumMessageSize", self.max_size.to_string());
        }
        match self.connection.call(request.send()).await?.topic_arn {
            Some(arn) if arn == self.arn => Ok(()),
            _ => Err(Fault::Missing("it is missing from the account that its ARN names".into())),
        }
    }

    pub(crate) async fn ping(&self) -> Result<(), Error> {
        self.probe().await.map_err(|fault| fault.during(self.cannot("reach")))
    }

    /// Checks, or with `provision` arranges, that what is published here can reach `queue`. SNS
    /// accepts a message that it then fails to deliver, so a fault here would show nowhere else.
    pub(crate) async fn feed(&self, queue: &Queue, settings: &Settings) -> Result<(), Error> {
        let failed = |fault: Fault| fault.during(self.cannot("subscribe a queue to"));
        let queue_arn = queue.attribute(&QueueAttributeName::QueueArn).unwrap_or_default();
        if settings.provision {
            let policy = queue.attribute(&QueueAttributeName::Policy);
            if let Some(policy) = grant(policy, &self.arn, queue_arn)? {
                queue.set_policy(policy).await?;
            }
        }
        let subscription = match self.find_subscription(queue_arn).await {
            Ok(Some(arn)) => Some(arn),
            Ok(None) | Err(Fault::Denied(_)) if settings.provision => {
                self.subscribe(queue_arn).await.map_err(failed)?
            }
            Ok(None) => {
                let text = format!(
                    "the SQS queue {} is not subscribed to the SNS topic {}; subscribe it, or \
                     connect with `provision=true`",
                    queue.resource, self.resource
                );
                return Err(Error::new(ErrorKind::NotFound, text));
            }
            Err(Fault::Denied(_)) => None,
            Err(fault) => return Err(failed(fault)),
        };

        // Base64 adds a third, and the wrapper's `\u` escapes can triple a text.
        let envelope = settings.size_limit(self.max_size - FRAMING) + FRAMING;
        let (raw, wrapped) = (self.max_size.min(envelope * 4 / 3), envelope * 3 + WRAPPER);
        let room = queue.max_size();
        if room >= wrapped || (room >= raw && self.is_raw(subscription).await.map_err(failed)?) {
            return Ok(());
        }
        Err(invalid(format!(
            "the SQS queue {} takes {room} bytes, so SNS would drop large messages on the way to \
             it: they need {raw} with raw delivery (which must be readable through \
             sns:ListSubscriptionsByTopic and sns:GetSubscriptionAttributes), and {wrapped} \
             without; raise the queue's MaximumMessageSize, or lower `max_message_size`",
            queue.resource
        )))
    }

    async fn find_subscription(&self, queue_arn: &str) -> Result<Option<String>, Fault> {
        let request = self.connection.sns_setup.list_subscriptions_by_topic().topic_arn(&self.arn);
        let mut all = request.into_paginator().items().send();
        while let Some(subscription) = self.connection.call(all.try_next()).await? {
            if subscription.endpoint() == Some(queue_arn) {
                return Ok(subscription.subscription_arn);
            }
        }
        Ok(None)
    }

    async fn subscribe(&self, queue_arn: &str) -> Result<Option<String>, Fault> {
        let request = (self.connection.sns_setup.subscribe().topic_arn(&self.arn))
            .protocol("sqs")
            .endpoint(queue_arn)
            .attributes("RawMessageDelivery", "true")
            .return_subscription_arn(true);
        Ok(self.connection.call(request.send()).await?.subscription_arn)
    }

    /// Whether the subscription is known to deliver without the wrapper.
    async fn is_raw(&self, subscription: Option<String>) -> Result<bool, Fault> {
        let Some(arn) = subscription else { return Ok(false) };
        let request = self.connection.sns_setup.get_subscription_attributes().subscription_arn(arn);
        let attributes = match self.connection.call(request.send()).await {
            Err(Fault::Denied(_)) => return Ok(false),
            answer => answer?.attributes.unwrap_or_default(),
        };
        Ok(attributes.get("RawMessageDelivery").is_some_and(|raw| raw.eq_ignore_ascii_case("true")))
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} the SNS topic {}", self.resource)
    }
}

/// The caller's own account. SNS has no call that finds a topic by name, and this one needs no
/// permission.
async fn own_home(connection: &Connection) -> Result<Home, Fault> {
    let caller = connection.call(connection.sts.get_caller_identity().send()).await?;
    match (caller.arn().and_then(|arn| arn.split(':').nth(1)), caller.account()) {
        (Some(partition), Some(account)) => Ok(Home {
            partition: partition.into(),
            region: connection.region.to_string(),
            account: account.into(),
        }),
        _ => Err(Fault::Misconfigured("STS names no account; give the topic's ARN".into())),
    }
}

/// `policy` with a statement that lets the topic send to the queue, or `None` if it has it already.
fn grant(policy: Option<&str>, topic_arn: &str, queue_arn: &str) -> Result<Option<String>, Error> {
    let unreadable = || invalid("the queue's policy is not a JSON object, so it was left alone");
    let policy = serde_json::from_str(policy.unwrap_or(r#"{"Version":"2012-10-17"}"#));
    let mut policy: serde_json::Map<String, Value> = policy.map_err(|_| unreadable())?;
    let mut statements = match policy.remove("Statement") {
        Some(Value::Array(statements)) => statements,
        lone => Vec::from_iter(lone),
    };
    let id = format!("Tidewire{}", fingerprint(topic_arn));
    if statements.iter().any(|statement| statement.get("Sid").is_some_and(|sid| *sid == *id)) {
        return Ok(None);
    }
    statements.push(json!({
        "Sid": id,
        "Effect": "Allow",
        "Principal": { "Service": "sns.amazonaws.com" },
        "Action": "sqs:SendMessage",
        "Resource": queue_arn,
        "Condition": { "ArnEquals": { "aws:SourceArn": topic_arn } },
    }));
    policy.insert("Statement".into(), statements.into());
    Ok(Some(Value::from(policy).to_string()))
}

impl Destination for Topic {
    fn max_size(&self) -> usize {
        self.max_size
    }

    fn action(&self) -> String {
        self.cannot("publish to")
    }

    async fn call(&self, entries: &[(usize, Entry)], deadline: Instant) -> Result<Answer, Fault> {
        let start = |entry: &Entry| PublishBatchRequestEntry::builder().message(&entry.body);
        let entries = request_entries!(entries, start, MessageAttributeValue)?;
        let request = self.connection.sns.publish_batch().topic_arn(&self.arn);
        let request = request.set_publish_batch_request_entries(entries);
        Ok(answer!(self.connection.call_by(deadline, request.send()).await?))
    }
}
