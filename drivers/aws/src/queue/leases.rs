//! The leases of jobs. Every ending but success stores a replacement, and only then deletes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::join;
use tidewire_core::{
    BatchError, Message, Name, async_trait,
    consumer::{Inbox, Leased},
    driver::{Lease, LeaseId, LeaseTerms, Leases, Ledger, Settlement},
};

use super::layout;
use crate::{
    batch::{self, Destination, Entry, MAX_ENTRIES},
    connection::Connection,
    receipt::{self, Held, Receipt},
    sqs::Queue,
    subscription::Holder,
};

/// How long a settlement waits for others to share its call. A crash meanwhile repeats the job.
const LINGER: Duration = Duration::from_millis(100);

pub(super) struct Claims {
    name: Name,
    jobs: Arc<Queue>,
    dead: Queue,
    lease: Duration,
    ledger: Ledger<Arc<Claim>>,
}

struct Claim {
    receipt: Receipt,
    body: Bytes,
    abandoned: u32,
    /// Set once its replacement is stored, so that repeating a failed delete stores no other.
    is_replaced: AtomicBool,
}

impl Held for Claim {
    fn receipt(&self) -> &Receipt {
        &self.receipt
    }
}

impl Claims {
    pub(super) fn new(name: Name, jobs: Arc<Queue>, dead: Queue, lease: Duration) -> Self {
        Self { name, jobs, dead, lease, ledger: Ledger::default() }
    }

    /// Stores the replacements, then deletes each claim that has none or whose own was stored.
    async fn replace(
        &self,
        mut claims: Vec<(usize, Arc<Claim>)>,
        jobs: Vec<(usize, Entry)>,
        dead: Vec<(usize, Entry)>,
    ) -> Result<(), BatchError> {
        let deadline = Connection::deadline();
        let (mut failures, unburied) = join(
            batch::store(&*self.jobs, jobs, deadline),
            batch::store(&self.dead, dead, deadline),
        )
        .await;
        failures.extend(unburied);
        claims.retain(|(position, _)| !failures.iter().any(|(failed, _)| failed == position));
        claims.iter().for_each(|(_, claim)| claim.is_replaced.store(true, Relaxed));
        failures.extend(receipt::delete(&self.jobs, &claims).await);
        BatchError::check(failures)
    }
}

fn unreplaced(claims: &[(usize, Arc<Claim>)]) -> impl Iterator<Item = &(usize, Arc<Claim>)> {
    claims.iter().filter(|(_, claim)| !claim.is_replaced.load(Relaxed))
}

impl Holder for Claims {
    fn hold(&self, messages: Vec<aws_sdk_sqs::types::Message>, _: &dyn Inbox) -> Vec<Leased> {
        let hold = |mut received| {
            let (body, abandoned) =
                (layout::take_body(&mut received), layout::abandoned(&received));
            let message = Ok(Message::new(self.name.clone(), body.clone()));
            let receipt = Receipt::new(received.receipt_handle, self.lease);
            let claim = Claim { receipt, body, abandoned, is_replaced: false.into() };
            let id = self.ledger.open(claim.into());
            Leased { lease: Lease { abandoned, ..Lease::new(id) }, message }
        };
        messages.into_iter().map(hold).collect()
    }
}

#[async_trait]
impl Leases for Claims {
    fn terms(&self) -> LeaseTerms {
        LeaseTerms { duration: self.lease, batch: MAX_ENTRIES, linger: LINGER }
    }

    async fn settle(&self, batch: &[(LeaseId, Settlement)]) -> Result<(), BatchError> {
        let ids = || batch.iter().map(|(id, _)| *id);
        let mut claims = self.ledger.find(ids());
        claims.retain(|(position, _)| batch[*position].1 != Settlement::Leave);
        let (mut jobs, mut dead) = (Vec::new(), Vec::new());
        for &(position, _) in unreplaced(&claims) {
            match &batch[position].1 {
                Settlement::Complete | Settlement::Leave => {}
                Settlement::Retry { body, delay } => {
                    jobs.push((position, layout::job(body, *delay)))
                }
                Settlement::Bury(letter) => {
                    dead.push((position, layout::dead_letter(letter, self.dead.max_size())));
                }
            }
        }
        let outcome = self.replace(claims, jobs, dead).await;
        self.ledger.close(ids(), &outcome);
        outcome
    }

    async fn renew(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        let held = self.ledger.find(batch.iter().copied());
        BatchError::check(receipt::renew(&self.jobs, &held, self.lease).await)
    }

    // Showing the same message again would raise its receive count, as a crash does.
    async fn release(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        let mut claims = self.ledger.find(batch.iter().copied());
        claims.retain(|(_, claim)| claim.receipt.is_held() || claim.is_replaced.load(Relaxed));
        let copies = unreplaced(&claims).map(|(position, claim)| {
            (*position, layout::released(&claim.body, claim.abandoned, self.jobs.max_size()))
        });
        let copies = copies.collect();
        let outcome = self.replace(claims, copies, Vec::new()).await;
        self.ledger.close(batch.iter().copied(), &outcome);
        outcome
    }
}
