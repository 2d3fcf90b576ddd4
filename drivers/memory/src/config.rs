use std::{sync::Arc, time::Duration};

use tidewire_core::{
    Error, ErrorKind,
    driver::{Driver, Prefix, QueueDriver, Url},
};

use crate::{publish::Broker, queue::Queues};

/// The settings of an in-process broker. Each one that is built is a broker of its own.
///
/// As a URL: `memory://?max_message_size=BYTES&capacity=BYTES&lease=SECONDS`. A `prefix` is checked
/// and changes nothing, since nobody else shares the broker.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) max_message_size: usize,
    pub(crate) capacity: usize,
    pub(crate) lease: Duration,
}

impl Default for Builder {
    fn default() -> Self {
        Self { max_message_size: 4 << 20, capacity: 512 << 20, lease: Duration::from_secs(30) }
    }
}

impl Builder {
    /// The settings in a `memory://` URL.
    pub fn from_url(url: &str) -> Result<Self, Error> {
        let mut url = Url::parse(url)?;
        if url.scheme() != "memory"
            || url.credentials().is_some()
            || !url.authority().is_empty()
            || !url.path().is_empty()
        {
            let text = "invalid URL: write `memory://` with no host or path; to share a broker, clone its driver";
            return Err(Error::new(ErrorKind::InvalidConfig, text));
        }
        let defaults = Self::default();
        url.option::<Prefix>("prefix")?;
        let builder = Self {
            max_message_size: url.bytes("max_message_size")?.unwrap_or(defaults.max_message_size),
            capacity: url.bytes("capacity")?.unwrap_or(defaults.capacity),
            lease: url.seconds("lease")?.unwrap_or(defaults.lease),
        };
        if builder.max_message_size == 0 || builder.capacity == 0 || builder.lease.is_zero() {
            let text = "invalid URL: `max_message_size`, `capacity` and `lease` must be above zero";
            return Err(Error::new(ErrorKind::InvalidConfig, text));
        }
        let lease = builder.lease;
        url.finish().map(|()| builder.lease(lease))
    }

    /// The largest message or job, in bytes: 4 MiB by default. Set it to your production broker's
    /// limit, and tests will meet that limit too.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.max_message_size = bytes;
        self
    }

    /// How many bytes of jobs and dead letters the queues hold together: 512 MiB by default. Beyond
    /// that a dispatch fails with `Full`.
    pub fn capacity(mut self, bytes: usize) -> Self {
        self.capacity = bytes;
        self
    }

    /// How long a job stays with a worker that has stopped renewing it. 30 seconds by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease.clamp(Duration::from_millis(1), Duration::from_hours(24));
        self
    }

    /// A new broadcast broker.
    pub fn build(self) -> Arc<dyn Driver> {
        Arc::new(Broker::new(self.max_message_size))
    }

    /// A new set of job queues. They are not durable: their jobs end with the process.
    pub fn build_queue(self) -> Arc<dyn QueueDriver> {
        Arc::new(Queues::new(self))
    }
}
