//! One run of a consumer or worker: its state, and the runner tasks that execute deliveries.

use std::{
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tidewire_core::{Error, driver::Settlement};
use tokio::task::JoinSet;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Delivery, Handler, Monitor, Outcome, Running, Source, Telemetry,
    backlog::{Backlog, Done, Next, Tally},
    schedule::Lane,
    supervisor::Supervisor,
    waiting::Turn,
};
use crate::events::Events;

/// Stands for any longer duration, which a clock could not add.
pub(super) const FOREVER: Duration = Duration::from_hours(10 * 365 * 24);

tokio::task_local! {
    /// The address of the run whose runner this task is.
    static CURRENT: usize;
}

#[derive(Clone, Debug)]
pub(crate) struct RunSettings {
    pub(crate) concurrency: usize,
    pub(crate) buffer: usize,
    pub(crate) grace: Duration,
    pub(crate) events: Events,
}

impl Default for RunSettings {
    fn default() -> Self {
        Self {
            concurrency: 1,
            buffer: 64 << 20,
            grace: Duration::from_secs(30),
            events: Events::new(),
        }
    }
}

pub(crate) struct Run<H: Handler> {
    pub(super) handler: H,
    pub(super) backlog: Backlog<H::Context>,
    pub(super) monitor: Monitor,
    pub(super) lifecycle: Lifecycle,
    telemetry: Telemetry,
}

/// The stages of stopping, in order.
#[derive(Default)]
pub(super) struct Lifecycle {
    /// Tells the supervisors to unsubscribe.
    pub(super) stop: CancellationToken,
    pub(super) supervisors: TaskTracker,
    /// Tells the runners that the grace is over.
    pub(super) abort: CancellationToken,
    pub(super) runners_ended: CancellationToken,
    pub(super) keepers: TaskTracker,
    pub(super) ended: CancellationToken,
    /// What ended the run, if it was not asked to stop.
    pub(super) error: OnceLock<Error>,
    /// Leased deliveries that were handed back unstarted.
    pub(super) released: AtomicUsize,
}

/// A run, whatever its handler.
pub(super) trait Control: Send + Sync {
    fn lifecycle(&self) -> &Lifecycle;
    fn monitor(&self) -> &Monitor;
    fn tally(&self) -> Tally;
    /// Stops the intake at once.
    fn cancel(&self);
    /// Releases the leased deliveries that have not started, and any that still arrive.
    fn release_unstarted(&self);
    /// Drops the waiting deliveries, and says how many there were.
    fn abandon_waiting(&self) -> usize;
    /// Says how many deliveries the aborted runners had.
    fn abandon_running(&self) -> usize;
}

impl<H: Handler> Run<H> {
    /// Starts the runners. The run ends when `stop` is cancelled, and cancels it if it ends by itself.
    pub(crate) fn start(
        handler: H,
        settings: &RunSettings,
        telemetry: Telemetry,
        stop: CancellationToken,
    ) -> (Arc<Self>, Running) {
        let run = Arc::new(Self {
            handler,
            backlog: Backlog::new(settings.buffer.max(1), settings.concurrency.max(1)),
            monitor: Monitor::new(settings.events.clone()),
            lifecycle: Lifecycle { stop, ..Lifecycle::default() },
            telemetry,
        });
        tokio::spawn(run.clone().conduct());
        (run.clone(), Running::new(run))
    }

    /// Subscribes to `source`, and keeps it subscribed from then on.
    pub(crate) async fn attach(self: &Arc<Self>, source: impl Source) -> Result<(), Error> {
        let mut supervisor = Supervisor { run: self.clone(), source };
        let session = supervisor.open().await?;
        self.lifecycle.supervisors.spawn(supervisor.supervise(Ok(session)));
        Ok(())
    }

    /// As [`attach`](Self::attach), but a first failure is treated like any later one.
    pub(crate) fn attach_in_background(self: &Arc<Self>, source: impl Source) {
        let mut supervisor = Supervisor { run: self.clone(), source };
        self.lifecycle.supervisors.spawn(async move {
            let opened = supervisor.open().await;
            supervisor.supervise(opened).await;
        });
    }

    /// Ends the run with `error`, unless it was stopping anyway.
    pub(super) fn fail(&self, error: Error) {
        if !self.lifecycle.stop.is_cancelled() {
            tracing::error!(%error, "the run has ended");
            self.lifecycle.error.get_or_init(|| error);
        }
        self.cancel();
    }

    /// Whether the caller is one of this run's handlers.
    pub(super) fn is_current(&self) -> bool {
        CURRENT.try_with(|current| *current == self.address()).unwrap_or(false)
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub(super) fn release(&self, deliveries: Vec<Delivery<H::Context>>) {
        self.lifecycle.released.fetch_add(deliveries.len(), SeqCst);
    }

    /// Takes the run through its stages.
    async fn conduct(self: Arc<Self>) {
        let lifecycle = &self.lifecycle;
        let _ended = lifecycle.ended.drop_guard_ref();
        let mut runners: JoinSet<()> = (0..self.backlog.concurrency)
            .map(|_| CURRENT.scope(self.address(), self.clone().runner()))
            .collect();
        let unsubscribe = async {
            lifecycle.stop.cancelled().await;
            lifecycle.supervisors.close();
            lifecycle.supervisors.wait().await;
            self.backlog.close();
        };
        let execute = async {
            let _ended = lifecycle.runners_ended.drop_guard_ref();
            while let Some(Some(ended)) =
                lifecycle.abort.run_until_cancelled(runners.join_next()).await
            {
                if let Err(cause) = ended {
                    self.fail(Error::caused(
                        tidewire_core::ErrorKind::Closed,
                        "a runner task ended",
                        cause,
                    ));
                }
            }
            runners.shutdown().await;
        };
        tokio::join!(unsubscribe, execute);
        self.abandon_waiting();
        lifecycle.keepers.close();
        lifecycle.keepers.wait().await;
    }

    async fn runner(self: Arc<Self>) {
        let (mut local, mut lane, mut done) = (H::Local::default(), Lane::default(), Done::Nothing);
        let mut turn = Turn::begin();
        loop {
            let delivery = match self.backlog.next(done, &mut lane) {
                Next::Run(delivery) => delivery,
                Next::Sleep => {
                    // Otherwise its cache would keep a removed listener's captures alive.
                    (local, done) = (H::Local::default(), Done::Nothing);
                    self.backlog.sleep().await;
                    turn = Turn::begin();
                    continue;
                }
                Next::Finish => return,
            };
            if turn.is_over() {
                tokio::task::yield_now().await;
                turn = Turn::begin();
            }
            if let Some(hold) = delivery.hold.as_ref().filter(|hold| hold.first) {
                hold.keeper.flush().await;
            }
            let observation =
                self.telemetry.processing(&delivery.message, delivery.span.as_deref());
            let outcome = observation
                .during(pin!(self.handler.handle(&mut local, &delivery, &self.monitor)))
                .await;
            let failed = matches!(outcome, Outcome::Failed(_)).then_some((1, "handler_failed"));
            self.telemetry.finish(&observation, 1, failed);
            done = match outcome {
                Outcome::Handled => Done::Handled,
                Outcome::Failed(_) => Done::Failed,
                Outcome::Declined => Done::Declined,
            };
            if delivery.is_leased() {
                self.end_lease(delivery, outcome);
            }
        }
    }

    fn end_lease(&self, mut delivery: Delivery<H::Context>, outcome: Outcome) {
        let settlement = match outcome {
            Outcome::Handled => Some(Settlement::Complete),
            Outcome::Failed(settlement) => Some(*settlement),
            Outcome::Declined => None,
        };
        if delivery.is_grouped() && settlement != Some(Settlement::Complete) {
            self.release(
                self.backlog.extract(|other| other.is_grouped() && other.lane() == delivery.lane()),
            );
        }
        if let (Some(hold), Some(settlement)) = (delivery.hold.take(), settlement) {
            hold.settle(settlement);
        }
    }
}

impl<H: Handler> Control for Run<H> {
    fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    fn tally(&self) -> Tally {
        self.backlog.tally()
    }

    fn cancel(&self) {
        self.lifecycle.stop.cancel();
        self.backlog.close();
    }

    fn release_unstarted(&self) {
        self.backlog.refuse_leases();
        self.release(self.backlog.extract(Delivery::is_leased));
    }

    fn abandon_waiting(&self) -> usize {
        self.backlog.extract(|_| true).len()
    }

    fn abandon_running(&self) -> usize {
        self.backlog.write_off_running()
    }
}
