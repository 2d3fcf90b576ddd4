use std::{sync::Arc, time::Duration};

use tidewire_core::{
    BatchError, Error, Message, Name, async_trait,
    consumer::{Inbox, Leased},
    driver::{LeaseId, LeaseTerms, Leases, Settlement, Subscription},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::store::Store;

/// One worker's hold on one queue.
pub(super) struct Worker {
    store: Arc<Store>,
    lease: Duration,
    stop: DropGuard,
    fetcher: TaskTracker,
}

impl Worker {
    pub(super) fn start(
        store: Arc<Store>,
        queue: Name,
        inbox: Arc<dyn Inbox>,
        lease: Duration,
        closed: CancellationToken,
    ) -> Self {
        let (stop, fetcher) = (closed.child_token(), TaskTracker::new());
        let worker = Self { store: store.clone(), lease, stop: stop.clone().drop_guard(), fetcher };
        worker.fetcher.spawn(async move {
            while let Some(jobs) = stop
                .run_until_cancelled(async { store.lease(inbox.demand().await, lease).await })
                .await
            {
                let leased = |(lease, body)| Leased {
                    lease,
                    message: Ok(Message::new(queue.clone(), body)),
                };
                inbox.lease(jobs.into_iter().map(leased).collect());
                tokio::task::consume_budget().await;
            }
            if closed.is_cancelled() {
                inbox.lost(Error::closed());
            }
        });
        worker.fetcher.close();
        worker
    }
}

#[async_trait]
impl Subscription for Worker {
    async fn stop(&self) -> Result<(), Error> {
        self.stop.token().cancel();
        self.fetcher.wait().await;
        Ok(())
    }

    fn leases(&self) -> Option<&dyn Leases> {
        Some(self)
    }
}

#[async_trait]
impl Leases for Worker {
    fn terms(&self) -> LeaseTerms {
        LeaseTerms::new(self.lease)
    }

    async fn settle(&self, batch: &[(LeaseId, Settlement)]) -> Result<(), BatchError> {
        self.store.settle(batch);
        Ok(())
    }

    async fn renew(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        self.store.renew(batch, self.lease);
        Ok(())
    }

    async fn release(&self, batch: &[LeaseId]) -> Result<(), BatchError> {
        self.store.release(batch);
        Ok(())
    }
}
