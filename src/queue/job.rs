use std::{fmt, marker::PhantomData, mem::forget, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};
use tidewire_core::{Error, ErrorKind, Message, Name, name::QueueName};

use crate::engine::Backoff;

/// A kind of job: its name, the type of its JSON payload, its queue, and how it is retried.
///
/// The attempts, back-off and timeout that count are those of the worker's `Job`, so changing them
/// also affects jobs that are already queued.
///
/// ```
/// use std::time::Duration;
/// use tidewire::queue::Job;
///
/// const RESIZE: Job<String> = Job::new("resize-image")
///     .queue("media")
///     .attempts(3)
///     .backoff(Duration::from_secs(5), Duration::from_mins(1))
///     .timeout(Duration::from_secs(30));
/// ```
pub struct Job<T> {
    name: &'static str,
    queue: &'static str,
    pub(super) policy: Policy,
    payload: PhantomData<fn() -> T>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub(super) attempts: u32,
    pub(super) backoff: Backoff,
    pub(super) timeout: Duration,
}

impl Policy {
    pub(super) const DEFAULT: Self = Self {
        attempts: 25,
        backoff: Backoff { first: Duration::from_secs(1), longest: Duration::from_mins(15) },
        timeout: Duration::from_mins(5),
    };
}

/// Each of these panics on an invalid argument, which in a `const` is a compile error.
impl<T> Job<T> {
    /// A job on the queue `default`. Its name follows the grammar of message names.
    pub const fn new(name: &'static str) -> Self {
        forget(Name::from_static(name));
        Self { name, queue: "default", policy: Policy::DEFAULT, payload: PhantomData }
    }

    /// Its queue: one token of at most 48 bytes.
    #[must_use]
    pub const fn queue(mut self, queue: &'static str) -> Self {
        forget(QueueName::from_static(queue));
        self.queue = queue;
        self
    }

    /// How often it may fail, the first run included. 25 by default.
    #[must_use]
    pub const fn attempts(mut self, attempts: u32) -> Self {
        assert!(attempts > 0, "a job needs at least one attempt");
        self.policy.attempts = attempts;
        self
    }

    /// The waits between attempts: they double from `first`, with jitter, up to `longest` or the
    /// driver's longest delay. From 1 second to 15 minutes by default.
    #[must_use]
    pub const fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        assert!(
            first.as_nanos() <= longest.as_nanos(),
            "the first wait is longer than the longest"
        );
        self.policy.backoff = Backoff { first, longest };
        self
    }

    /// How long one attempt may take before it is cancelled and counts as failed. 5 minutes by default.
    #[must_use]
    pub const fn timeout(mut self, timeout: Duration) -> Self {
        assert!(!timeout.is_zero(), "a job's timeout cannot be zero");
        self.policy.timeout = timeout;
        self
    }

    /// Its name.
    pub const fn name(&self) -> Name {
        Name::from_static(self.name)
    }

    /// The name of its queue.
    pub const fn queue_name(&self) -> QueueName {
        QueueName::from_static(self.queue)
    }
}

impl<T> Clone for Job<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Job<T> {}

impl<T> fmt::Debug for Job<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("name", &self.name)
            .field("queue", &self.queue)
            .field("policy", &self.policy)
            .finish()
    }
}

/// The id of one dispatched job, which it keeps through retries, the dead letters and requeueing.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct JobId(pub(super) String);

impl JobId {
    /// A UUID of version 7, so that ids sort by time.
    pub(super) fn generate() -> Self {
        Self(uuid::Uuid::now_v7().hyphenated().encode_lower(&mut [0; 36]).to_owned())
    }

    pub(super) fn is_valid(text: &str) -> bool {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
        (1..=Message::MAX_ID_LEN).contains(&text.len()) && text.bytes().all(is_allowed)
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for JobId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        if Self::is_valid(&text) {
            return Ok(Self(text));
        }
        Err(Error::new(
            ErrorKind::InvalidMessage,
            "invalid job id: it has 1 to 128 of A-Z, a-z, 0-9, `_` and `-`",
        ))
    }
}

impl FromStr for JobId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.trim().to_owned().try_into()
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
