//! An inbox that a test can fill and empty at will, and that keeps what the driver told it.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use tidewire_core::{
    Error, Filter, Message, async_trait,
    consumer::{Inbox, Leased, Notice, Room},
    driver::{Driver, Lease, Leases, QueueDriver, Settlement, Subscription},
};
use tidewire_integration::direct::{QUEUE, eventually};
use tokio::sync::watch;

#[derive(Debug, Default)]
pub(crate) struct State {
    /// While this is set there is no room, and no demand.
    pub(crate) full: bool,
    pub(crate) messages: VecDeque<Message>,
    pub(crate) jobs: VecDeque<(Lease, Bytes)>,
    pub(crate) dropped: usize,
    pub(crate) malformed: usize,
    pub(crate) lost: Option<Error>,
}

#[derive(Debug, Default)]
struct Gate(watch::Sender<State>);

#[async_trait]
impl Inbox for Gate {
    fn offer(&self, _: &[Message]) {
        panic!("this driver pushes back");
    }

    fn room(&self) -> Room {
        if self.0.borrow().full { Room::Full } else { Room::Free }
    }

    async fn reserve(&self) {
        self.0.subscribe().wait_for(|state| !state.full).await.unwrap();
    }

    fn admit(&self, messages: &[Message]) {
        self.0.send_modify(|state| state.messages.extend(messages.iter().cloned()));
    }

    async fn demand(&self) -> usize {
        let wanted = |state: &State| !state.full && state.jobs.is_empty();
        self.0.subscribe().wait_for(wanted).await.unwrap();
        1
    }

    fn lease(&self, deliveries: Vec<Leased>) {
        let jobs =
            deliveries.into_iter().map(|job| (job.lease, job.message.unwrap().payload().clone()));
        self.0.send_modify(|state| state.jobs.extend(jobs));
    }

    fn concurrency(&self) -> usize {
        2
    }

    fn report(&self, notice: Notice) {
        self.0.send_modify(|state| match notice {
            Notice::Dropped(count) => state.dropped += usize::try_from(count).unwrap(),
            Notice::Malformed(_) => state.malformed += 1,
            other => panic!("unexpected notice: {other:?}"),
        });
    }

    fn lost(&self, error: Error) {
        self.0.send_modify(|state| state.lost = state.lost.take().or(Some(error)));
    }
}

pub(crate) struct Probe {
    pub(crate) subscription: Box<dyn Subscription>,
    gate: Arc<Gate>,
}

impl Probe {
    pub(crate) async fn listen(driver: &Arc<dyn Driver>) -> Self {
        let gate = Arc::new(Gate::default());
        let subscription = driver.subscribe(&[Filter::from_static("#")], gate.clone()).await;
        Self { subscription: subscription.unwrap(), gate }
    }

    /// A worker with a concurrency of two.
    pub(crate) async fn work(driver: &Arc<dyn QueueDriver>) -> Self {
        let gate = Arc::new(Gate::default());
        Self { subscription: driver.subscribe(&QUEUE, gate.clone()).await.unwrap(), gate }
    }

    pub(crate) fn state(&self) -> watch::Ref<'_, State> {
        self.gate.0.borrow()
    }

    pub(crate) fn set_full(&self, full: bool) {
        self.gate.0.send_modify(|state| state.full = full);
    }

    pub(crate) async fn until(&self, holds: impl FnMut(&State) -> bool) {
        eventually(self.gate.0.subscribe().wait_for(holds)).await.unwrap();
    }

    async fn take<T>(&self, list: fn(&mut State) -> &mut VecDeque<T>) -> T {
        let mut changes = self.gate.0.subscribe();
        loop {
            let mut taken = None;
            self.gate.0.send_if_modified(|state| {
                taken = list(state).pop_front();
                taken.is_some()
            });
            if let Some(taken) = taken {
                return taken;
            }
            assert!(self.state().lost.is_none(), "lost: {:?}", self.state().lost);
            eventually(changes.changed()).await.unwrap();
        }
    }

    pub(crate) async fn message(&self) -> Message {
        self.take(|state| &mut state.messages).await
    }

    pub(crate) async fn job(&self) -> (Lease, Bytes) {
        self.take(|state| &mut state.jobs).await
    }

    pub(crate) async fn lost(&self) -> Error {
        self.until(|state| state.lost.is_some()).await;
        self.state().lost.clone().unwrap()
    }

    pub(crate) fn leases(&self) -> &dyn Leases {
        self.subscription.leases().unwrap()
    }

    pub(crate) async fn settle(&self, lease: Lease, settlement: Settlement) {
        self.leases().settle(&[(lease.id, settlement)]).await.unwrap();
    }
}
