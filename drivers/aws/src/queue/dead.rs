//! Listing and taking dead letters. SQS cannot peek, so a scan receives them and then hands back
//! those that stay.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use aws_sdk_sqs::types::{
    MessageSystemAttributeName::SentTimestamp, QueueAttributeName::RedrivePolicy,
};
use tidewire_core::{
    BatchError, Error,
    driver::{DeadJob, Selection},
};
use tokio::sync::{OwnedMutexGuard, oneshot};

use super::layout;
use crate::{
    batch::{self, MAX_ENTRIES},
    connection::Connection,
    error::invalid,
    receipt::{self, Receipt},
    sqs::{self, Queue},
};

/// How long the letters stay hidden if the process dies during a scan.
const HOLD: Duration = Duration::from_mins(5);
/// Only a long poll asks every server, and so proves by returning nothing that nothing is left.
const WAIT: Duration = Duration::from_secs(1);
/// A scan ends after this many polls in a row that bring only letters newer than itself.
const PATIENCE: usize = 10;

pub(super) struct Scan {
    queue: Queue,
    /// What has been received and not deleted, by SQS's message id.
    held: HashMap<String, Arc<Receipt>>,
    _turn: OwnedMutexGuard<()>,
}

struct Letter {
    message_id: String,
    /// When it died, in milliseconds since the Unix epoch.
    sent: u128,
    job: DeadJob,
}

/// Where a scan's result goes. It is closed once the caller has given up.
type Reply<T> = oneshot::Sender<Result<T, Error>>;

impl Scan {
    pub(super) fn new(queue: Queue, turn: OwnedMutexGuard<()>) -> Result<Self, Error> {
        if queue.attribute(&RedrivePolicy).is_some() {
            return Err(invalid(format!(
                "reading the SQS queue {} would count towards its own redrive policy, and move \
                 dead letters out of it; remove that policy",
                queue.resource
            )));
        }
        Ok(Self { queue, held: HashMap::new(), _turn: turn })
    }

    // This and `take` run as tasks, so that a caller who gives up leaves no letter hidden.
    pub(super) async fn list(mut self, limit: usize) -> Result<Vec<DeadJob>, Error> {
        let (reply, answer) = oneshot::channel();
        tokio::spawn(async move {
            let listed = self.collect(limit, &reply).await;
            self.finish(listed, reply).await;
        });
        answer.await.map_err(|_| Error::closed())?
    }

    /// Deletes the selected letters, each after it is stored in `requeue_to` if that is given.
    pub(super) async fn take(
        mut self,
        which: Selection,
        requeue_to: Option<Queue>,
    ) -> Result<usize, Error> {
        let (reply, answer) = oneshot::channel();
        tokio::spawn(async move {
            let taken = self.drain(&which, requeue_to.as_ref(), &reply).await;
            self.finish(taken, reply).await;
        });
        answer.await.map_err(|_| Error::closed())?
    }

    async fn collect(
        &mut self,
        limit: usize,
        reply: &Reply<Vec<DeadJob>>,
    ) -> Result<Vec<DeadJob>, Error> {
        let mut letters = Vec::new();
        while letters.len() < limit && !reply.is_closed() {
            let more = self.next(limit - letters.len(), u128::MAX).await?;
            if more.is_empty() {
                break;
            }
            letters.extend(more);
        }
        letters.sort_by_key(|letter| letter.sent);
        Ok(letters.into_iter().map(|letter| letter.job).collect())
    }

    async fn drain(
        &mut self,
        which: &Selection,
        requeue_to: Option<&Queue>,
        reply: &Reply<usize>,
    ) -> Result<usize, Error> {
        let began = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let mut taken = 0;
        while !reply.is_closed() {
            let mut letters = self.next(MAX_ENTRIES, began).await?;
            if letters.is_empty() {
                break;
            }
            letters.retain(|letter| which.contains(&letter.job.id));
            let mut failures = Vec::new();
            if let Some(jobs) = requeue_to {
                let entries = letters.iter().map(|l| layout::job(&l.job.body, Duration::ZERO));
                let entries = entries.enumerate().collect();
                failures = batch::store(jobs, entries, Connection::deadline()).await;
            }
            let leaving: Vec<_> = (letters.iter().enumerate())
                .filter(|(position, _)| !failures.iter().any(|(failed, _)| failed == position))
                .filter_map(|(at, letter)| Some((at, self.held.remove(&letter.message_id)?)))
                .collect();
            failures.extend(receipt::delete(&self.queue, &leaving).await);
            BatchError::check(failures)?;
            taken += leaving.len();
        }
        Ok(taken)
    }

    /// Up to `count` more letters that died no later than `cutoff`; none when the scan is through.
    async fn next(&mut self, count: usize, cutoff: u128) -> Result<Vec<Letter>, Error> {
        let mut letters = Vec::new();
        for _ in 0..PATIENCE {
            let messages = self.queue.receive(count, WAIT, HOLD).await?;
            let is_exhausted = messages.is_empty();
            for mut message in messages {
                let sent = sqs::system(&message, &SentTimestamp).and_then(|at| at.parse().ok());
                let (sent, job) = (sent.unwrap_or(0), layout::take_dead_letter(&mut message));
                let message_id = message.message_id.unwrap_or_default();
                let receipt = Receipt::new(message.receipt_handle, HOLD);
                let is_new = self.held.insert(message_id.clone(), receipt.into()).is_none();
                if is_new && sent <= cutoff {
                    letters.push(Letter { message_id, sent, job });
                }
            }
            if is_exhausted || !letters.is_empty() {
                break;
            }
        }
        Ok(letters)
    }

    async fn finish<T>(self, result: Result<T, Error>, reply: Reply<T>) {
        let held: Vec<_> = self.held.into_values().enumerate().collect();
        let shown = BatchError::check(receipt::show(&self.queue, &held).await);
        let _ = reply.send(result.and_then(|value| Ok(shown.map(|()| value)?)));
    }
}
