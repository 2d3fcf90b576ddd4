//! One subscription's holds on jobs: its pending entries in the consumer group.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use redis::ScriptInvocation;
use tidewire_core::{
    BatchError, Error, Message, async_trait,
    consumer::Leased,
    driver::{DeadJob, Lease, LeaseId, LeaseTerms, Leases, Ledger, Settlement},
};
use tokio::sync::Notify;
use uuid::Uuid;

use super::{
    keys::{self, Entry, Keys},
    scripts::{self, Step},
};
use crate::commands::Commands;

/// The most entries in one call of a script, which keeps every other client waiting.
const ENTRIES_PER_CALL: usize = 512;

/// One delivery of an entry.
#[derive(Clone, Debug)]
struct Receipt {
    entry: Bytes,
    deliveries: u32,
}

/// A consumer of the group. It settles over the driver's shared connection, so its leases outlive
/// the connection that fetched them.
#[derive(Debug)]
pub(super) struct Holder {
    pub(super) commands: Arc<Commands>,
    pub(super) keys: Keys,
    /// Unique, and ending in the lease, so that a worker with a shorter one does not take its jobs.
    pub(super) name: String,
    pub(super) lease: Duration,
    /// Notified after retries are stored, since one may be due before the next look.
    pub(super) retried: Notify,
    ledger: Ledger<Receipt>,
}

impl Holder {
    pub(super) fn new(commands: Arc<Commands>, keys: Keys, lease: Duration) -> Self {
        let name = format!("{}:{}", Uuid::now_v7().simple(), scripts::millis(lease));
        Self { commands, keys, name, lease, retried: Notify::new(), ledger: Ledger::default() }
    }

    /// Opens the lease of an entry that has now been delivered so many times.
    pub(super) fn hold(&self, entry: Entry, deliveries: u32) -> Leased {
        let id = self.ledger.open(Receipt { entry: entry.id.clone(), deliveries });
        Leased {
            lease: Lease { abandoned: deliveries.saturating_sub(1), ..Lease::new(id) },
            message: Ok(Message::new(self.keys.queue.clone().into(), entry.into_body())),
        }
    }

    /// Runs a step that checks its holds. `describe` adds what follows each entry's receipt.
    async fn run_as_owner(
        &self,
        step: &Step,
        held: &[(usize, Receipt)],
        describe: impl Fn(&mut ScriptInvocation<'_>, usize),
    ) -> Vec<(usize, Error)> {
        self.run(step, held, |call, chunk| {
            call.arg(&self.name);
            for (position, Receipt { entry, deliveries }) in chunk {
                call.arg(&entry[..]).arg(deliveries);
                describe(call, *position);
            }
        })
        .await
    }

    /// Runs a step on `held`, a chunk at a time, and returns the positions that failed.
    async fn run(
        &self,
        step: &Step,
        mut held: &[(usize, Receipt)],
        describe: impl Fn(&mut ScriptInvocation<'_>, &[(usize, Receipt)]),
    ) -> Vec<(usize, Error)> {
        while !held.is_empty() {
            let (chunk, rest) = held.split_at(held.len().min(ENTRIES_PER_CALL));
            let mut call = step.on(&self.keys);
            describe(&mut call, chunk);
            if let Err(error) = self.commands.invoke::<()>(&call).await {
                return held.iter().map(|(position, _)| (*position, error.clone())).collect();
            }
            held = rest;
        }
        Vec::new()
    }
}

fn describe_successor(call: &mut ScriptInvocation<'_>, settlement: &Settlement) {
    match settlement {
        Settlement::Retry { body, delay } if delay.is_zero() => call.arg("retry").arg(&body[..]),
        Settlement::Retry { body, delay } => {
            call.arg("delay").arg(scripts::millis(*delay)).arg(keys::delayed_member(body))
        }
        Settlement::Bury(DeadJob { id, body, reason }) => {
            call.arg("bury").arg(id).arg(reason).arg(&body[..])
        }
        Settlement::Complete | Settlement::Leave => call.arg("release"),
    };
}

#[async_trait]
impl Leases for Holder {
    fn terms(&self) -> LeaseTerms {
        // A call costs the server far more than an entry does, and no delivery waits for it.
        LeaseTerms { batch: 256, linger: Duration::from_millis(1), ..LeaseTerms::new(self.lease) }
    }

    async fn settle(&self, batch: &[(LeaseId, Settlement)]) -> Result<(), BatchError> {
        let ids = || batch.iter().map(|(id, _)| *id);
        let mut complete = self.ledger.find(ids());
        let replace: Vec<_> = complete
            .extract_if(.., |(position, _)| batch[*position].1 != Settlement::Complete)
            .collect();

        let list = |call: &mut ScriptInvocation<'_>, chunk: &[(usize, Receipt)]| {
            for (_, receipt) in chunk {
                call.arg(&receipt.entry[..]);
            }
        };
        let mut failures = self.run(&scripts::COMPLETE, &complete, list).await;
        if !replace.is_empty() {
            let replacing = self.run_as_owner(&scripts::REPLACE, &replace, |call, position| {
                describe_successor(call, &batch[position].1);
            });
            failures.extend(replacing.await);
            self.retried.notify_one();
        }
        let outcome = BatchError::check(failures);
        self.ledger.close(ids(), &outcome);
        outcome
    }

    async fn renew(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        let held = self.ledger.find(batch.iter().copied());
        BatchError::check(self.run_as_owner(&scripts::RENEW, &held, |_, _| ()).await)
    }

    async fn release(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        // To leave a job is to release it: there is no reason to make it wait out its lease.
        let batch: Vec<_> = batch.iter().map(|id| (*id, Settlement::Leave)).collect();
        self.settle(&batch).await
    }
}
