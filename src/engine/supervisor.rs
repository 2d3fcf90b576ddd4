//! Keeps one subscription alive for as long as its run: heartbeat, changes, and reconnection.

use std::{sync::Arc, time::Duration};

use tidewire_core::{Error, ErrorKind, consumer::Inbox, driver::Subscription};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Backoff, Handler, Run, inlet::Inlet};

/// Together these bound how long a half-open link goes unnoticed.
const HEARTBEAT: Duration = Duration::from_secs(4);
const REPLY_TIMEOUT: Duration = Duration::from_secs(8);
/// For subscribing, and for stopping, which may wait out a long poll.
const SLOW_TIMEOUT: Duration = Duration::from_secs(15);
/// A subscription that ends sooner than this does not reset the back-off, or it could spin.
const STABLE: Duration = Duration::from_secs(5);

/// Something to subscribe to.
pub(crate) trait Source: Send + 'static {
    fn subscribe(
        &mut self,
        inbox: Arc<dyn Inbox>,
    ) -> impl Future<Output = Result<Box<dyn Subscription>, Error>> + Send;

    /// Resolves when the subscription needs an [`update`](Self::update). Safe to cancel.
    fn changed(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    fn update(
        &mut self,
        _subscription: &dyn Subscription,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }

    /// The subscription is gone.
    fn lost(&mut self) {}
}

pub(super) struct Supervisor<H: Handler, S> {
    pub(super) run: Arc<Run<H>>,
    pub(super) source: S,
}

/// A subscription with its inlet. Dropping it lets its leases wind down.
pub(super) struct Session<H: Handler> {
    subscription: Arc<dyn Subscription>,
    inlet: Arc<Inlet<H>>,
}

impl<H: Handler> Drop for Session<H> {
    fn drop(&mut self) {
        self.inlet.lost(Error::closed());
        self.inlet.keeper.retire();
    }
}

async fn answered_within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let silent = |_| {
        Error::new(ErrorKind::Unavailable, format!("the broker did not answer within {limit:?}"))
    };
    timeout(limit, call).await.map_err(silent)?
}

impl<H: Handler, S: Source> Supervisor<H, S> {
    pub(super) async fn open(&mut self) -> Result<Session<H>, Error> {
        let inlet = Inlet::new(self.run.clone());
        let subscription =
            answered_within(SLOW_TIMEOUT, self.source.subscribe(inlet.clone())).await;
        let subscription: Arc<dyn Subscription> =
            subscription.inspect_err(|error| inlet.lost(error.clone()))?.into();
        if subscription.leases().is_some() {
            let (subscription, keeper, run) =
                (subscription.clone(), inlet.keeper.clone(), self.run.clone());
            self.run.lifecycle.keepers.spawn(async move {
                if let Some(leases) = subscription.leases() {
                    keeper.keep(leases, &run.monitor).await;
                }
            });
        }
        Ok(Session { subscription, inlet })
    }

    /// Serves `opened`, and each subscription that replaces it, until the run stops.
    pub(super) async fn supervise(mut self, mut opened: Result<Session<H>, Error>) {
        let run = self.run.clone();
        let (mut failures, mut is_down) = (0, false);
        loop {
            let error = match opened {
                Ok(session) => {
                    if std::mem::take(&mut is_down) {
                        run.monitor.subscription_restored();
                    }
                    let since = Instant::now();
                    let Err(error) = self.serve(&session).await else { return };
                    session.inlet.lost(error.clone());
                    session.inlet.release_waiting();
                    self.source.lost();
                    if since.elapsed() >= STABLE {
                        failures = 0;
                    }
                    error
                }
                Err(error) => error,
            };
            if !error.is_retryable() {
                return run.fail(error);
            }
            if !std::mem::replace(&mut is_down, true) {
                run.monitor.subscription_lost(&error);
            }
            let reopen = async {
                sleep(Backoff::RECONNECT.delay(failures)).await;
                self.open().await
            };
            let Some(reopened) = run.lifecycle.stop.run_until_cancelled(reopen).await else {
                return;
            };
            (opened, failures) = (reopened, failures.saturating_add(1));
        }
    }

    /// Returns `Ok` after a requested stop, and otherwise why the subscription ended.
    async fn serve(&mut self, Session { subscription, inlet }: &Session<H>) -> Result<(), Error> {
        let source = &mut self.source;
        let maintain = async {
            let mut beat = Instant::now() + HEARTBEAT;
            loop {
                tokio::select! {
                    biased;
                    () = self.run.lifecycle.stop.cancelled() => break,
                    () = sleep_until(beat) => {
                        answered_within(REPLY_TIMEOUT, subscription.ping()).await?;
                        beat = Instant::now() + HEARTBEAT;
                    }
                    () = source.changed() => answered_within(REPLY_TIMEOUT, source.update(&**subscription)).await?,
                }
            }
            inlet.keeper.hurry();
            if let Err(error) = answered_within(SLOW_TIMEOUT, subscription.stop()).await {
                tracing::warn!(%error, "could not unsubscribe cleanly");
            }
            Ok(())
        };
        tokio::select! {
            biased;
            error = inlet.loss() => Err(error),
            ended = maintain => ended,
        }
    }
}
