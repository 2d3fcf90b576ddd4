use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_nats::{Subject, message::OutboundMessage};
use tidewire_core::{
    BatchError, Bytes, Error, async_trait,
    driver::{LeaseId, LeaseTerms, Leases, Ledger, Settlement},
    name::QueueName,
};
use tokio::time::Instant;

use super::{
    consumer::{Ack, Consumer, acknowledge},
    dead,
    stream::{Stage, Streams},
};
use crate::connection::{Connection, Endpoint, soon};

pub(super) struct Receipt {
    pub(super) ack: Subject,
    /// What a release stores again.
    pub(super) body: Bytes,
    /// Whether its replacement is stored, so that trying the acknowledgement again stores no other.
    pub(super) replaced: AtomicBool,
}

/// A worker's jobs. Any connection can settle them, so they outlive the one that fetched them.
pub(super) struct Held {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) streams: Streams,
    pub(super) queue: QueueName,
    pub(super) consumer: Consumer,
    pub(super) ledger: Ledger<Arc<Receipt>>,
}

impl Held {
    /// Stores what `replacement` gives for each position, and acknowledges where that succeeded.
    async fn end(
        &self,
        ids: &[LeaseId],
        replacement: impl Fn(&Connection, usize, &Bytes) -> Option<OutboundMessage>,
    ) -> Result<(), BatchError> {
        let connection = self.connection(ids).await?;
        let (mut done, mut replacing, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for (position, receipt) in self.ledger.find(ids.iter().copied()) {
            let entry = replacement(&connection, position, &receipt.body);
            match entry.filter(|_| !receipt.replaced.load(Relaxed)) {
                Some(entry) => {
                    replacing.push((position, receipt));
                    entries.push(entry);
                }
                None => done.push((position, receipt)),
            }
        }
        let mut failures = Vec::new();
        if !entries.is_empty() {
            let stored = self.streams.store(&connection, entries, soon()).await;
            for ((position, receipt), stored) in replacing.into_iter().zip(stored) {
                match stored {
                    Ok(()) => {
                        receipt.replaced.store(true, Relaxed);
                        done.push((position, receipt));
                    }
                    Err(error) => failures.push((position, error)),
                }
            }
        }
        failures.extend(self.acknowledge(&connection, done, Ack::Done).await);
        let outcome = BatchError::check(failures);
        self.ledger.close(ids.iter().copied(), &outcome);
        outcome
    }

    async fn connection(&self, ids: &[LeaseId]) -> Result<Arc<Connection>, BatchError> {
        self.endpoint.shared(soon()).await.map_err(|error| BatchError::all(ids.len(), error))
    }

    /// The positions that failed: all of them, or none.
    async fn acknowledge(
        &self,
        connection: &Arc<Connection>,
        receipts: Vec<(usize, Arc<Receipt>)>,
        ack: Ack,
    ) -> Vec<(usize, Error)> {
        let deadline = soon();
        let acks = receipts.iter().map(|(_, receipt)| (receipt.ack.clone(), ack)).collect();
        let Err(error) = acknowledge(connection, acks).await else { return Vec::new() };
        if Instant::now() >= deadline {
            self.endpoint.link.discard(connection);
        } else if self.consumer.is_deleted(connection).await {
            // The jobs went with it, or have passed to its successor.
            return Vec::new();
        }
        receipts.into_iter().map(|(position, _)| (position, error.clone())).collect()
    }
}

#[async_trait]
impl Leases for Held {
    fn terms(&self) -> LeaseTerms {
        LeaseTerms::new(self.consumer.lease)
    }

    async fn settle(&self, batch: &[(LeaseId, Settlement)]) -> Result<(), BatchError> {
        for (id, _) in batch.iter().filter(|(_, settlement)| *settlement == Settlement::Leave) {
            self.ledger.take(*id);
        }
        let ids: Vec<_> = batch.iter().map(|(id, _)| *id).collect();
        self.end(&ids, |connection, position, _| match &batch[position].1 {
            Settlement::Complete | Settlement::Leave => None,
            Settlement::Retry { body, delay } => {
                Some(self.streams.job(&self.queue, body.clone(), *delay))
            }
            Settlement::Bury(job) => {
                let subject = self.streams.subject(&self.queue, Stage::Dead);
                Some(dead::write(subject, job, connection.client.max_payload()))
            }
        })
        .await
    }

    async fn renew(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        let connection = self.connection(batch).await?;
        let open = self.ledger.find(batch.iter().copied());
        BatchError::check(self.acknowledge(&connection, open, Ack::InProgress).await)
    }

    async fn release(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        self.end(batch, |_, _, body| {
            Some(self.streams.job(&self.queue, body.clone(), Duration::ZERO))
        })
        .await
    }
}
