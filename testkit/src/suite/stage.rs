//! The broker as one case sees it.

use std::{iter, net::SocketAddr, process, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tidewire_core::{
    Error,
    driver::{Acceptance, Guarantees, Retention},
};

use super::{DEADLINE, Outcome, PATIENCE};
use crate::{Client, FaultProxy, Harness, Scale};

type Connect<D> = dyn Fn(Client) -> BoxFuture<'static, Result<Arc<D>, Error>> + Send + Sync;

/// A harness, with a namespace and a lease length. Leases outlast the case unless it asks
/// otherwise, so that nothing comes back merely because one ran out.
pub(crate) struct Stage<D: ?Sized> {
    connect: Arc<Connect<D>>,
    address: Option<SocketAddr>,
    scale: Scale,
    namespace: String,
    lease: Duration,
}

/// How one client of a case connects, and how its publisher and consumer or worker are built.
#[derive(Clone)]
pub(crate) struct Setup {
    pub(crate) service: usize,
    pub(crate) proxy: Option<Arc<FaultProxy>>,
    pub(crate) concurrency: usize,
    pub(crate) buffer: Option<usize>,
    /// Whether to fetch more leased deliveries than can run.
    pub(crate) hoards: bool,
    pub(crate) timeout: Duration,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            service: 0,
            proxy: None,
            concurrency: 1,
            buffer: None,
            hoards: false,
            timeout: PATIENCE,
        }
    }
}

impl Setup {
    pub(crate) fn concurrency(concurrency: usize) -> Self {
        Self { concurrency, ..Self::default() }
    }

    pub(crate) fn hoarding() -> Self {
        Self { hoards: true, ..Self::default() }
    }

    pub(crate) fn through(proxy: &Arc<FaultProxy>) -> Self {
        Self { proxy: Some(proxy.clone()), ..Self::default() }
    }

    /// Like [`through`](Self::through), for sends that are meant to run into their deadline.
    pub(crate) fn impatient(proxy: &Arc<FaultProxy>) -> Self {
        Self { timeout: Duration::from_secs(2), ..Self::through(proxy) }
    }
}

impl<D: ?Sized + Send + Sync + 'static> Stage<D> {
    pub(crate) fn new(harness: impl Harness<D>) -> Self {
        let (address, scale) = (harness.address(), harness.scale());
        assert!(scale.messages >= 60, "the harness must allow at least 60 messages");
        let harness = Arc::new(harness);
        let connect: Arc<Connect<D>> = Arc::new(move |client| {
            let harness = harness.clone();
            Box::pin(async move { harness.connect(client).await })
        });
        Self { connect, address, scale, namespace: namespace(), lease: DEADLINE * 2 }
    }

    pub(crate) fn with_short_leases(self) -> Self {
        Self { lease: self.scale.lease, ..self }
    }

    /// For a case that waits for many leases to run out, and depends on none being kept.
    pub(crate) fn with_shortest_leases(self) -> Self {
        Self { lease: Duration::from_secs(1), ..self }
    }

    /// The same broker, under another namespace.
    pub(crate) fn elsewhere(&self) -> Self {
        Self { namespace: namespace(), ..self.clone() }
    }

    pub(crate) fn messages(&self) -> usize {
        self.scale.messages
    }

    pub(crate) fn short_lease(&self) -> Duration {
        self.scale.lease
    }

    /// Lets a short lease run out, and gives the broker time to act on that. A lease that is
    /// rightly kept gives no signal to wait for.
    pub(crate) fn outlast_lease(&self) -> tokio::time::Sleep {
        tokio::time::sleep(self.scale.lease * 2)
    }

    pub(crate) async fn connect(&self, setup: &Setup) -> Result<Arc<D>, Error> {
        let (namespace, proxy) = (self.namespace.clone(), setup.proxy.clone());
        (self.connect)(Client { namespace, service: setup.service, lease: self.lease, proxy }).await
    }

    pub(crate) async fn proxy(&self) -> Outcome<Arc<FaultProxy>> {
        let address = self.address.ok_or("the `networked` cases need `Harness::address`")?;
        Ok(Arc::new(FaultProxy::start(address).await?))
    }

    /// Runs `client` as a process would: on a runtime that is dropped the moment it returns.
    pub(crate) async fn in_own_runtime<F: Future<Output = Outcome>>(
        &self,
        client: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Outcome {
        let stage = self.clone();
        tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(client(stage))
        })
        .await?
    }

    /// Asserts that the `networked` cases were chosen if, and only if, there is a network.
    pub(crate) fn assert_networked(&self, chosen: bool, guarantees: Guarantees) {
        let in_process = guarantees.acceptance == Acceptance::Admitted
            || guarantees.retention == Retention::Process;
        assert_eq!(chosen, !in_process, "choose `networked` unless the driver works in process");
        assert_eq!(chosen, self.address.is_some(), "`Harness::address` goes with `networked`");
    }
}

impl<D: ?Sized> Clone for Stage<D> {
    fn clone(&self) -> Self {
        Self { connect: self.connect.clone(), namespace: self.namespace.clone(), ..*self }
    }
}

fn namespace() -> String {
    // The generator is seeded from the clock, which two processes can share.
    let mut random = fastrand::Rng::with_seed(fastrand::u64(..) ^ u64::from(process::id()));
    iter::repeat_with(|| random.lowercase()).take(16).collect()
}
