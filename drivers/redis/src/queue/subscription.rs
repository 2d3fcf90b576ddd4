//! A worker's intake: new jobs, those whose lease has run out, and delayed ones that fall due.

use std::{convert::Infallible, sync::Arc, time::Duration};

use redis::Value;
use tidewire_core::{
    Error, async_trait,
    consumer::{Inbox, Leased, Notice},
    driver::{Leases, Subscription},
};
use tokio::time::{Instant, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    keys::{Entry, GROUP, elements},
    leases::Holder,
    scripts,
};
use crate::{commands::Commands, error};

/// How long a read waits for jobs, and so how long a stop may take. Also the longest pause between
/// looks at the delayed jobs, which another process may have added to.
const POLL: Duration = Duration::from_millis(250);

/// The most jobs in one reply.
const LARGEST_FETCH: usize = 1024;

pub(super) struct Intake {
    fetcher: Arc<Fetcher>,
    /// Cancelled once the task has ended.
    ended: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

struct Fetcher {
    /// A connection of its own, since a blocking read holds up whatever is sent behind it.
    reads: Commands,
    holder: Holder,
    inbox: Arc<dyn Inbox>,
    stopping: CancellationToken,
}

impl Intake {
    pub(super) async fn start(
        reads: Commands,
        holder: Holder,
        inbox: Arc<dyn Inbox>,
        closing: CancellationToken,
    ) -> Result<Self, Error> {
        let create = scripts::CREATE.on(&holder.keys);
        closing
            .run_until_cancelled(reads.invoke::<()>(&create))
            .await
            .ok_or_else(Error::closed)??;

        let fetcher =
            Arc::new(Fetcher { reads, holder, inbox, stopping: CancellationToken::new() });
        let ended = CancellationToken::new();
        let (running, ending) = (fetcher.clone(), ended.clone().drop_guard());
        let task = tokio::spawn(async move {
            let _ending = ending;
            let outcome = tokio::select! {
                biased;
                () = closing.cancelled() => Err(Error::closed()),
                outcome = running.fetch() => outcome,
                Err(error) = running.promote() => Err(error),
            };
            if let Err(error) = outcome {
                running.inbox.lost(error);
            }
            running.reads.close();
        });
        Ok(Self { fetcher, ended, _task: AbortOnDropHandle::new(task) })
    }
}

#[async_trait]
impl Subscription for Intake {
    async fn ping(&self) -> Result<(), Error> {
        // A ping that fails or is given up on ends this subscription, which must then take no more.
        let failing = self.fetcher.stopping.clone().drop_guard();
        let outcome = self.fetcher.reads.ping().await;
        if self.ended.is_cancelled() {
            // The task has closed the connection, and has told the inbox why.
            return Ok(());
        }
        outcome.map(|()| drop(failing.disarm()))
    }

    async fn stop(&self) -> Result<(), Error> {
        self.fetcher.stopping.cancel();
        self.ended.cancelled().await;
        Ok(())
    }

    fn leases(&self) -> Option<&dyn Leases> {
        Some(&self.fetcher.holder)
    }
}

impl Fetcher {
    /// Meets the inbox's demand until stopped. A request is never abandoned, since its jobs would
    /// then wait out their lease.
    async fn fetch(&self) -> Result<(), Error> {
        let sweep_interval = (self.holder.lease / 4).min(Duration::from_secs(5));
        let (mut next_sweep, mut cursor) = (Instant::now(), None);
        while let Some(demand) = self.stopping.run_until_cancelled(self.inbox.demand()).await {
            let count = demand.clamp(1, LARGEST_FETCH);
            let jobs = if cursor.is_some() || next_sweep <= Instant::now() {
                next_sweep = Instant::now() + sweep_interval;
                self.reclaim(&mut cursor, count).await?
            } else {
                self.read(count).await?
            };
            if !jobs.is_empty() {
                self.inbox.lease(jobs);
            }
        }
        Ok(())
    }

    async fn read(&self, count: usize) -> Result<Vec<Leased>, Error> {
        let mut read = redis::cmd("XREADGROUP");
        read.arg("GROUP").arg(GROUP).arg(&self.holder.name).arg("COUNT").arg(count);
        read.arg("BLOCK").arg(scripts::millis(POLL));
        read.arg("STREAMS").arg(&self.holder.keys.ready).arg(">");
        let Some(stream) = elements(self.reads.query(&read).await?)?.pop() else {
            return Ok(Vec::new());
        };
        let entries = elements(stream)?.pop().ok_or_else(error::unexpected_reply)?;
        let hold = |entry| Ok(self.holder.hold(Entry::parse(entry)?, 1));
        elements(entries)?.into_iter().map(hold).collect()
    }

    /// Claims the page of expired leases at `cursor`, and moves that on: to `None` at the end.
    async fn reclaim(
        &self,
        cursor: &mut Option<String>,
        count: usize,
    ) -> Result<Vec<Leased>, Error> {
        let Holder { keys, name, lease, .. } = &self.holder;
        let mut call = scripts::RECLAIM.on(keys);
        call.arg(name)
            .arg(scripts::millis(*lease))
            .arg(cursor.as_deref().unwrap_or("-"))
            .arg(count);
        let (next, deleted, claimed): (_, u64, Value) = self.reads.invoke(&call).await?;
        *cursor = next;
        if deleted > 0 {
            self.inbox.report(Notice::Dropped(deleted));
        }
        let hold = |claim| {
            let (deliveries, entry) =
                redis::from_redis_value(claim).map_err(|_| error::unexpected_reply())?;
            Ok(self.holder.hold(Entry::parse(entry)?, deliveries))
        };
        elements(claimed)?.into_iter().map(hold).collect()
    }

    /// Moves delayed jobs to the stream as they fall due, whether or not this worker has room.
    async fn promote(&self) -> Result<Infallible, Error> {
        let Holder { commands, keys, retried, .. } = &self.holder;
        let call = scripts::PROMOTE.on(keys);
        loop {
            let pause = match commands.invoke::<Option<u64>>(&call).await {
                Ok(next_due) => next_due.map_or(POLL, Duration::from_millis).min(POLL),
                // The shared connection mends itself, and an outage also shows on the other one.
                Err(error) if error.is_retryable() => POLL,
                Err(error) => return Err(error),
            };
            let _ = timeout(pause, retried.notified()).await;
        }
    }
}
