//! The leases of broadcast messages.

use std::{sync::Arc, time::Duration};

use aws_sdk_sqs::types::{Message, MessageSystemAttributeName::MessageGroupId};
use tidewire_core::{
    BatchError, Error, ErrorKind, async_trait,
    consumer::{Inbox, Leased, Notice},
    driver::{Lease, LeaseId, LeaseTerms, Leases, Ledger, Prefix, Settlement},
};

use crate::{
    batch::MAX_ENTRIES,
    config::Settings,
    receipt::{self, Receipt},
    sqs::{self, Queue},
    subscription::Holder,
    wire::{self, Arrival},
};

/// How long a delete waits for others to share its call.
const LINGER: Duration = Duration::from_secs(1);
/// A FIFO group stands still until its deletes are through.
const FIFO_LINGER: Duration = Duration::from_millis(50);

pub(crate) struct Deliveries {
    queue: Arc<Queue>,
    prefix: Prefix,
    lease: Duration,
    ledger: Ledger<Arc<Receipt>>,
}

impl Deliveries {
    pub(crate) fn new(queue: Arc<Queue>, settings: &Settings) -> Self {
        let (prefix, lease) = (settings.prefix.clone(), settings.lease);
        Self { queue, prefix, lease, ledger: Ledger::default() }
    }
}

impl Holder for Deliveries {
    fn hold(&self, messages: Vec<Message>, inbox: &dyn Inbox) -> Vec<Leased> {
        let grouped = self.queue.resource.is_fifo();
        let (mut deliveries, mut blocked) = (Vec::new(), Vec::new());
        for received in messages {
            let group =
                sqs::system(&received, &MessageGroupId).filter(|_| grouped).map(String::from);
            if group.as_ref().is_some_and(|group| blocked.contains(group)) {
                continue;
            }
            match wire::decode(received.body.unwrap_or_default(), &self.prefix) {
                Arrival::Ours(message) => {
                    let receipt = Receipt::new(received.receipt_handle, self.lease);
                    let lease = Lease { grouped, ..Lease::new(self.ledger.open(receipt.into())) };
                    deliveries.push(Leased { lease, message });
                }
                // Released at once, it would come straight back here. It waits out its lease.
                Arrival::Foreign(what) => {
                    let text = format!("left {what} in the SQS queue {}", self.queue.resource);
                    inbox.report(Notice::Broker(Error::new(ErrorKind::Unsupported, text)));
                    blocked.extend(group);
                }
            }
        }
        deliveries
    }
}

#[async_trait]
impl Leases for Deliveries {
    fn terms(&self) -> LeaseTerms {
        let linger = if self.queue.resource.is_fifo() { FIFO_LINGER } else { LINGER };
        LeaseTerms { duration: self.lease, batch: MAX_ENTRIES, linger: linger.min(self.lease / 8) }
    }

    async fn settle(&self, batch: &[(LeaseId, Settlement)]) -> Result<(), BatchError> {
        let ids = || batch.iter().map(|(id, _)| *id);
        let mut complete = self.ledger.find(ids());
        complete.retain(|(position, _)| batch[*position].1 == Settlement::Complete);
        let outcome = BatchError::check(receipt::delete(&self.queue, &complete).await);
        self.ledger.close(ids(), &outcome);
        outcome
    }

    async fn renew(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        let held = self.ledger.find(batch.iter().copied());
        BatchError::check(receipt::renew(&self.queue, &held, self.lease).await)
    }

    async fn release(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        let held = self.ledger.find(batch.iter().copied());
        let outcome = BatchError::check(receipt::show(&self.queue, &held).await);
        self.ledger.close(batch.iter().copied(), &outcome);
        outcome
    }
}
