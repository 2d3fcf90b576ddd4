//! One SQS queue: finding or creating it, and its calls.

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_sdk_sqs::types::{
    ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry, Message,
    MessageAttributeValue, MessageSystemAttributeName as System, QueueAttributeName as Attribute,
    SendMessageBatchRequestEntry,
};
use tidewire_core::{Error, ErrorKind};
use tokio::time::Instant;

use crate::{
    batch::{
        self, Answer, Destination, Entry, Failures, MAX_ENTRIES, answer, built, request_entries,
    },
    config::Settings,
    connection::Connection,
    error::Fault,
    resource::Resource,
};

/// The most bytes that any queue takes in a message.
pub(crate) const MAX_SIZE: usize = 1 << 20;
const LONGEST_RETENTION: Duration = Duration::from_hours(14 * 24);
/// Above the longest wait, and short enough to notice a half-open link within 15 s.
const POLL_TIMEOUT: Duration = Duration::from_secs(14);

/// A duration as SQS takes it, rounded up so that nothing happens early.
pub(crate) fn seconds(duration: Duration) -> i32 {
    i32::try_from(duration.as_nanos().div_ceil(1_000_000_000)).unwrap_or(i32::MAX)
}

#[derive(Debug)]
pub(crate) struct Queue {
    pub(crate) connection: Arc<Connection>,
    pub(crate) resource: Resource,
    url: String,
    /// As they were when the queue was opened.
    attributes: HashMap<Attribute, String>,
}

impl Queue {
    /// Finds the queue, or creates it if the settings allow. One that exists is not changed.
    pub(crate) async fn open(
        connection: &Arc<Connection>,
        resource: Resource,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let found = match Self::locate(connection, &resource).await {
            Err(Fault::Missing(_)) if settings.provision => {
                match Self::create(connection, &resource, settings).await {
                    Ok(Some(url)) if resource.home.is_none() => Ok(url),
                    // Another process may have won the race, or the ARN may be another account's.
                    created => (Self::locate(connection, &resource).await)
                        .map_err(|fault| created.err().unwrap_or(fault)),
                }
            }
            Err(Fault::Missing(_)) => {
                let text = format!(
                    "the SQS queue {resource} does not exist in {}, or this role may not see it; \
                     create it, or connect with `provision=true`",
                    connection.region
                );
                return Err(Error::new(ErrorKind::NotFound, text));
            }
            found => found,
        };
        let failed = |fault: Fault| fault.during(format!("cannot open the SQS queue {resource}"));
        let url = found.map_err(failed)?;
        let request =
            connection.sqs.get_queue_attributes().queue_url(&url).attribute_names(Attribute::All);
        let attributes = connection.call(request.send()).await.map_err(failed)?.attributes;
        let attributes = attributes.unwrap_or_default();
        Ok(Self { connection: connection.clone(), resource, url, attributes })
    }

    /// The queue's URL.
    pub(crate) async fn locate(connection: &Connection, queue: &Resource) -> Result<String, Fault> {
        let owner = queue.home.as_ref().map(|home| home.account.clone());
        let request = connection.sqs.get_queue_url().queue_name(&queue.name);
        let found = connection.call(request.set_queue_owner_aws_account_id(owner).send()).await?;
        found.queue_url.ok_or_else(|| Fault::Misconfigured("the endpoint is not SQS".into()))
    }

    async fn create(
        connection: &Connection,
        queue: &Resource,
        settings: &Settings,
    ) -> Result<Option<String>, Fault> {
        let mut request = connection
            .sqs
            .create_queue()
            .queue_name(&queue.name)
            .attributes(Attribute::MaximumMessageSize, MAX_SIZE.to_string())
            .attributes(Attribute::MessageRetentionPeriod, seconds(LONGEST_RETENTION).to_string())
            .attributes(Attribute::VisibilityTimeout, seconds(settings.lease).to_string());
        if queue.is_fifo() {
            request = request.attributes(Attribute::FifoQueue, "true");
        }
        Ok(connection.call(request.send()).await?.queue_url)
    }

    pub(crate) fn attribute(&self, name: &Attribute) -> Option<&str> {
        self.attributes.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(crate) async fn set_policy(&self, policy: String) -> Result<(), Error> {
        let request = self.connection.sqs.set_queue_attributes().queue_url(&self.url);
        let set = self.connection.call(request.attributes(Attribute::Policy, policy).send()).await;
        set.map(drop).map_err(|fault| fault.during(self.cannot("set the policy of")))
    }

    pub(crate) async fn ping(&self) -> Result<(), Error> {
        let found = Self::locate(&self.connection, &self.resource).await;
        found.map(drop).map_err(|fault| fault.during(self.cannot("reach")))
    }

    /// Waits up to `wait` for up to `count` messages, and hides them for `visibility`.
    pub(crate) async fn receive(
        &self,
        count: usize,
        wait: Duration,
        visibility: Duration,
    ) -> Result<Vec<Message>, Error> {
        let request = (self.connection.sqs.receive_message().queue_url(&self.url))
            .max_number_of_messages(count.min(MAX_ENTRIES) as i32)
            .wait_time_seconds(seconds(wait))
            .visibility_timeout(seconds(visibility))
            .message_attribute_names("All")
            .message_system_attribute_names(System::All);
        let received = self.connection.call_by(Instant::now() + POLL_TIMEOUT, request.send()).await;
        let received = received.map_err(|fault| fault.during(self.cannot("receive from")))?;
        Ok(received.messages.unwrap_or_default())
    }

    /// Deletes the messages with these receipt handles.
    pub(crate) async fn delete(&self, handles: &[(usize, &str)]) -> Failures {
        let calls = handles.chunks(MAX_ENTRIES).map(|handles| async move {
            let answer = async {
                let entries = built(handles.iter().map(|(position, handle)| {
                    let entry = DeleteMessageBatchRequestEntry::builder().id(position.to_string());
                    entry.receipt_handle(*handle).build()
                }))?;
                let request = self.connection.sqs.delete_message_batch().queue_url(&self.url);
                Ok(answer!(self.connection.call(request.set_entries(entries).send()).await?))
            };
            self.errors(batch::failed(handles, &answer.await), "delete from")
        });
        batch::concurrently(calls.collect()).await
    }

    /// Hides each message for its time from now. Zero shows it at once.
    pub(crate) async fn hide(&self, handles: &[(usize, (&str, Duration))]) -> Failures {
        let calls = handles.chunks(MAX_ENTRIES).map(|handles| async move {
            let answer = async {
                let entries = built(handles.iter().map(|(position, (handle, time))| {
                    ChangeMessageVisibilityBatchRequestEntry::builder()
                        .id(position.to_string())
                        .receipt_handle(*handle)
                        .visibility_timeout(seconds(*time))
                        .build()
                }))?;
                let request = self.connection.sqs.change_message_visibility_batch();
                let request = request.queue_url(&self.url).set_entries(entries);
                Ok(answer!(self.connection.call(request.send()).await?))
            };
            self.errors(batch::failed(handles, &answer.await), "change a visibility timeout in")
        });
        batch::concurrently(calls.collect()).await
    }

    fn errors(&self, faults: Failures<Fault>, verb: &str) -> Failures {
        faults.into_iter().map(|(at, fault)| (at, fault.during(self.cannot(verb)))).collect()
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} the SQS queue {}", self.resource)
    }
}

impl Destination for Queue {
    fn max_size(&self) -> usize {
        let size = self.attribute(&Attribute::MaximumMessageSize);
        size.and_then(|size| size.parse().ok()).unwrap_or(MAX_SIZE)
    }

    fn action(&self) -> String {
        self.cannot("send to")
    }

    async fn call(&self, entries: &[(usize, Entry)], deadline: Instant) -> Result<Answer, Fault> {
        let start = |entry: &Entry| {
            let built = SendMessageBatchRequestEntry::builder().message_body(&entry.body);
            built.set_delay_seconds(entry.delay_seconds)
        };
        let entries = request_entries!(entries, start, MessageAttributeValue)?;
        let request = self.connection.sqs.send_message_batch().queue_url(&self.url);
        Ok(answer!(self.connection.call_by(deadline, request.set_entries(entries).send()).await?))
    }
}

/// One of the attributes that SQS itself keeps on a message.
pub(crate) fn system<'a>(message: &'a Message, name: &System) -> Option<&'a str> {
    message.attributes()?.get(name).map(String::as_str)
}
