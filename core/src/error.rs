use std::{error::Error as StdError, fmt, sync::Arc};

/// Any error that can cross threads.
pub type BoxError = Box<dyn StdError + Send + Sync + 'static>;

/// What went wrong, in terms that a caller can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name, pattern or queue name breaks the grammar.
    InvalidName,
    /// An id, key, metadata entry or delay is not acceptable.
    InvalidMessage,
    /// A URL, option or builder setting is wrong.
    InvalidConfig,
    /// The message is over the driver's size limit. It was not sent.
    TooLarge,
    /// A value could not be encoded, or a payload could not be decoded.
    Codec,
    /// What another client sent is not a message.
    Malformed,
    /// The driver, the broker or this build does not offer what was asked.
    Unsupported,
    /// The broker refused the credentials, the certificate or the operation.
    Unauthorized,
    /// A queue, topic or other resource does not exist.
    NotFound,
    /// The broker refused the request, and would refuse it again.
    Rejected,
    /// The broker cannot be reached or cannot serve now. A message was certainly not accepted.
    Unavailable,
    /// A bounded buffer or queue has no room. The message was not accepted.
    Full,
    /// The deadline passed. A message was certainly not accepted.
    Timeout,
    /// The message was sent and never confirmed: it may or may not be delivered.
    OutcomeUnknown,
    /// The driver was closed.
    Closed,
}

impl ErrorKind {
    /// The kind's name in snake case, for labels and logs.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::InvalidName => "invalid_name",
            Self::InvalidMessage => "invalid_message",
            Self::InvalidConfig => "invalid_config",
            Self::TooLarge => "too_large",
            Self::Codec => "codec",
            Self::Malformed => "malformed",
            Self::Unsupported => "unsupported",
            Self::Unauthorized => "unauthorized",
            Self::NotFound => "not_found",
            Self::Rejected => "rejected",
            Self::Unavailable => "unavailable",
            Self::Full => "full",
            Self::Timeout => "timeout",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::Closed => "closed",
        }
    }
}

/// The one error type of Tidewire. Cheap to clone, and free of credentials.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

struct Inner {
    kind: ErrorKind,
    text: String,
    source: Option<BoxError>,
}

impl Error {
    /// An error with no underlying cause. `text` must hold no secret.
    pub fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self(Arc::new(Inner { kind, text: text.into(), source: None }))
    }

    /// An error that reads `context: cause`, with the cause as its source. Neither may hold a secret.
    pub fn caused(kind: ErrorKind, context: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        let cause = cause.into();
        Self(Arc::new(Inner { kind, text: format!("{context}: {cause}"), source: Some(cause) }))
    }

    /// What every operation on a closed driver returns.
    pub fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the driver is closed")
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the same call could succeed later. Repeating it after
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) may deliver the message twice.
    pub fn is_retryable(&self) -> bool {
        use ErrorKind::{Full, OutcomeUnknown, Timeout, Unavailable};
        matches!(self.kind(), Unavailable | Full | Timeout | OutcomeUnknown)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.text)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// The entries of a batch that failed, by position. Every other entry succeeded.
#[derive(Clone, Debug)]
pub struct BatchError {
    // Sorted by position, and never empty.
    failures: Vec<(usize, Error)>,
}

impl BatchError {
    /// The result of a batch in which exactly these positions failed: `Ok` if there are none.
    pub fn check(failures: impl IntoIterator<Item = (usize, Error)>) -> Result<(), Self> {
        let mut failures: Vec<_> = failures.into_iter().collect();
        failures.sort_by_key(|(position, _)| *position);
        failures.dedup_by_key(|(position, _)| *position);
        if failures.is_empty() { Ok(()) } else { Err(Self { failures }) }
    }

    /// All `len` entries of a batch failed for one reason.
    pub fn all(len: usize, error: Error) -> Self {
        Self { failures: (0..len.max(1)).map(|position| (position, error.clone())).collect() }
    }

    /// Each failed position with its error, in order. Never empty.
    pub fn failures(&self) -> &[(usize, Error)] {
        &self.failures
    }

    /// The error of the entry at `position`, if it failed.
    pub fn get(&self, position: usize) -> Option<&Error> {
        let found = self.failures.binary_search_by_key(&position, |(position, _)| *position);
        found.ok().map(|index| &self.failures[index].1)
    }

    /// The error of the earliest entry that failed.
    pub fn first(&self) -> &Error {
        &self.failures[0].1
    }

    /// Whether any failed entry could succeed later.
    pub fn is_retryable(&self) -> bool {
        self.failures.iter().any(|(_, error)| error.is_retryable())
    }
}

impl IntoIterator for BatchError {
    type Item = (usize, Error);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.failures.into_iter()
    }
}

impl fmt::Display for BatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (position, error) = &self.failures[0];
        write!(
            f,
            "{} of the batch failed, first at position {position}: {error}",
            self.failures.len()
        )
    }
}

impl StdError for BatchError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.first())
    }
}

impl From<BatchError> for Error {
    /// Takes the kind of a retryable entry if there is one, so that a retry is not ruled out.
    fn from(batch: BatchError) -> Self {
        let mut errors = batch.failures.iter().map(|(_, error)| error);
        let kind = errors.find(|error| error.is_retryable()).unwrap_or(batch.first()).kind();
        Self(Arc::new(Inner { kind, text: batch.to_string(), source: Some(batch.into()) }))
    }
}
