//! The handle that stops a run.

use std::{fmt, sync::Arc, sync::atomic::Ordering::SeqCst, time::Duration};

use tidewire_core::Error;
use tokio::time::timeout;

use super::{Health, HealthProbe, run::Control};

/// How long a shutdown whose grace has ended still waits for its releases to reach the broker.
const LAST_WORDS: Duration = Duration::from_secs(3);

/// A started consumer or worker. Dropping it is the same as [`cancel`](Self::cancel).
#[must_use = "dropping this stops the consumer or worker"]
pub struct Running {
    run: Arc<dyn Control>,
}

/// What became of the deliveries that were there when a [`shutdown`](Running::shutdown) began, or
/// that arrived during it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// They ran to their end, in success or failure.
    pub finished: usize,
    /// They were aborted, or never started, because the grace ended. Leased ones come again.
    pub abandoned: usize,
    /// They were leased and had not started, so they went back to the broker.
    pub released: usize,
}

impl Running {
    pub(super) fn new(run: Arc<dyn Control>) -> Self {
        Self { run }
    }

    /// Stops the intake and returns at once. Deliveries that were admitted finish in the
    /// background, uncancelled; [`stopped`](Self::stopped) waits for them.
    pub fn cancel(&self) {
        self.run.cancel();
    }

    /// Unsubscribes, waits for the admitted deliveries, and settles them. Leased ones that have not
    /// started are released at once.
    ///
    /// When `grace` ends, running handlers are aborted at their next `.await`, and the rest are
    /// counted; releasing their leases may then take up to three more seconds. The error is that of
    /// a transport which had already ended the run. Dropping this future is a `cancel`.
    pub async fn shutdown(self, grace: Duration) -> Result<Report, Error> {
        let (run, lifecycle) = (&*self.run, self.run.lifecycle());
        let progress = || {
            let tally = run.tally();
            (tally.handled + tally.failed, lifecycle.released.load(SeqCst))
        };
        let before = progress();
        lifecycle.stop.cancel();
        run.release_unstarted();
        let mut abandoned = 0;
        if timeout(grace, lifecycle.ended.cancelled()).await.is_err() {
            run.cancel();
            abandoned = run.abandon_waiting();
            lifecycle.abort.cancel();
            let wind_down = async {
                lifecycle.runners_ended.cancelled().await;
                run.monitor().open_leases.none().await;
            };
            let _ = timeout(LAST_WORDS, wind_down).await;
            // A handler that blocks its thread cannot be aborted, and is still running.
            abandoned += if lifecycle.runners_ended.is_cancelled() {
                run.abandon_running()
            } else {
                run.tally().running
            };
        }
        if abandoned > 0 {
            tracing::warn!(abandoned, "the grace ended before every delivery had finished");
        }
        let after = progress();
        self.result().map(|()| Report {
            finished: (after.0 - before.0) as usize,
            abandoned,
            released: after.1 - before.1,
        })
    }

    /// Waits until the run has ended and its deliveries have finished. The error is what ended it,
    /// such as refused credentials or a closed driver; a requested stop is `Ok`. Safe to cancel.
    pub async fn stopped(&self) -> Result<(), Error> {
        self.run.lifecycle().ended.cancelled().await;
        self.result()
    }

    /// The state now. It makes no call on the broker.
    pub fn health(&self) -> Health {
        self.probe().health()
    }

    /// A cloneable reader of [`health`](Self::health).
    pub fn probe(&self) -> HealthProbe {
        HealthProbe(self.run.clone())
    }

    /// Runs until `stop` resolves or the run ends by itself, and then shuts down.
    pub(crate) async fn until(self, stop: impl Future, grace: Duration) -> Result<Report, Error> {
        self.run.lifecycle().stop.run_until_cancelled(stop).await;
        self.shutdown(grace).await
    }

    fn result(&self) -> Result<(), Error> {
        self.run.lifecycle().error.get().cloned().map_or(Ok(()), Err)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Running").field(&self.health()).finish()
    }
}
