//! The suites on in-process drivers: sound ones pass, and each faulty one is caught.

mod fakes;
mod faulty;
mod groups;
mod mailbox;

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tidewire::{Driver, Error, memory, queue::QueueDriver};
use tidewire_testkit::{Client, Harness, broadcast_suite, queue_suite};

use self::mailbox::Mailbox;

type Open<D> = dyn Fn(&Client) -> Arc<D> + Send + Sync;

/// Each connection to these drivers would be a broker of its own, so a namespace shares one.
struct InProcess<D: ?Sized> {
    open: Box<Open<D>>,
    brokers: Mutex<HashMap<String, Arc<D>>>,
}

impl<D: ?Sized> InProcess<D> {
    fn new(open: impl Fn(&Client) -> Arc<D> + Send + Sync + 'static) -> Self {
        Self { open: Box::new(open), brokers: Mutex::default() }
    }
}

impl<D: ?Sized + Send + Sync + 'static> Harness<D> for InProcess<D> {
    async fn connect(&self, client: Client) -> Result<Arc<D>, Error> {
        let mut brokers = self.brokers.lock();
        Ok(brokers.entry(client.namespace.clone()).or_insert_with(|| (self.open)(&client)).clone())
    }
}

fn memory(_: &Client) -> Arc<dyn Driver> {
    memory::Builder::default().build()
}

fn memory_queue(client: &Client) -> Arc<dyn QueueDriver> {
    memory::Builder::default().lease(client.lease).build_queue()
}

fn mailbox(client: &Client) -> Arc<dyn Driver> {
    Arc::new(Mailbox::new(client.lease))
}

broadcast_suite!(mod memory_broadcast = InProcess::new(memory));
broadcast_suite!(mod mailbox_broadcast = InProcess::new(mailbox), leases);
queue_suite!(mod memory_jobs = InProcess::new(memory_queue));
