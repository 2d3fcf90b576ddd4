use std::{fmt, time::SystemTime};

use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode};

use super::Envelope;
use crate::BoxError;

/// One provider's way of proving and describing its requests.
///
/// The two steps are apart so that a forgery cannot be acknowledged by mistake:
/// [`authenticate`](Self::authenticate) can only succeed or fail, and [`open`](Self::open), which
/// may skip, needs the proof of that success.
///
/// ```
/// use tidewire_core::receiver::{Envelope, Incoming, Opened, Source, SourceError, json};
/// # async fn look_up_account(_: &[u8]) -> std::io::Result<Option<String>> { Ok(None) }
///
/// struct Partner;
///
/// impl Source for Partner {
///     type Proof = String;
///
///     async fn authenticate(&self, request: &Incoming) -> Result<String, SourceError> {
///         let key = request.headers().get("x-api-key");
///         let key = key.ok_or_else(|| SourceError::rejected("no key"))?;
///         let account = look_up_account(key.as_bytes()).await?; // an outage answers 503
///         account.ok_or_else(|| SourceError::rejected("unknown key"))
///     }
///
///     fn open(&self, request: &Incoming, account: String) -> Result<Opened, SourceError> {
///         let [id, event_type] = json::peek(request.body(), [&["id"], &["type"]])?;
///         let (id, event_type) = (id.ok_or("no id")?, event_type.ok_or("no type")?);
///         let mut envelope = Envelope::new(id, event_type, request.body().clone());
///         envelope.metadata.insert("account".into(), account);
///         Ok(Opened::Delivery(envelope))
///     }
/// }
/// ```
pub trait Source: Send + Sync + 'static {
    /// What authentication learned and opening needs.
    type Proof;

    /// Answers a handshake that the provider does not sign. Anyone can cause this reply, so it must
    /// reveal nothing. The request goes no further.
    fn handshake(&self, _request: &Incoming) -> Option<Reply> {
        None
    }

    /// Decides whether the provider sent this request. It may do I/O.
    fn authenticate(
        &self,
        request: &Incoming,
    ) -> impl Future<Output = Result<Self::Proof, SourceError>> + Send;

    /// Says what an authentic request is, reading no more of it than that takes.
    fn open(&self, request: &Incoming, proof: Self::Proof) -> Result<Opened, SourceError>;

    /// The body limit of a receiver that sets none, in bytes.
    fn max_body_size(&self) -> usize {
        1 << 20
    }

    /// The status of a rejection that no override matches. The rules for overrides hold for it too.
    fn rejection_status(&self) -> StatusCode {
        StatusCode::BAD_REQUEST
    }

    /// Whether a receiver without receipts would be unsafe, as it is when the source relies on a
    /// [`Token`](super::Token). Such a receiver fails to build.
    fn needs_receipts(&self) -> bool {
        false
    }
}

/// A request whose body has been read, and the time by the receiver's clock.
pub struct Incoming {
    request: Request<Bytes>,
    now: SystemTime,
}

impl Incoming {
    /// `request`, as received at `now`.
    pub fn new(request: Request<Bytes>, now: SystemTime) -> Self {
        Self { request, now }
    }

    /// The whole request, for its method, URI and extensions.
    pub fn request(&self) -> &Request<Bytes> {
        &self.request
    }

    /// The request's headers.
    pub fn headers(&self) -> &HeaderMap {
        self.request.headers()
    }

    /// The body, exactly as it was sent.
    pub fn body(&self) -> &Bytes {
        self.request.body()
    }

    /// The time to hold a signed timestamp against.
    pub fn now(&self) -> SystemTime {
        self.now
    }
}

/// Shows neither headers nor body, since both can hold credentials.
impl fmt::Debug for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").field("size", &self.body().len()).finish_non_exhaustive()
    }
}

/// What an authentic request turned out to be.
#[derive(Debug)]
pub enum Opened {
    /// An event, for the binding of its type.
    Delivery(Envelope),
    /// Nothing of interest: it gets 200, and leaves no receipt and no diagnostic.
    Skip,
    /// A signed handshake. It reaches no binding.
    Reply(Reply),
}

/// The answer to a handshake. Its status is 200.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// The response's headers.
    pub headers: HeaderMap,
    /// The response's body.
    pub body: Bytes,
}

/// Why a source did not yield a delivery. Any error converts with `?` to
/// [`Unavailable`](Self::Unavailable), so that only a deliberate rejection stops a provider's retries.
#[derive(Debug)]
pub enum SourceError {
    /// The request is known to be invalid: 400, unless the source or an override says otherwise.
    /// The cause is logged, so it must quote nothing of the request.
    Rejected(BoxError),
    /// The request could not be judged or understood: 503.
    Unavailable(BoxError),
}

impl SourceError {
    /// A [`Rejected`](Self::Rejected) with this cause.
    pub fn rejected(cause: impl Into<BoxError>) -> Self {
        Self::Rejected(cause.into())
    }
}

impl<E: Into<BoxError>> From<E> for SourceError {
    fn from(cause: E) -> Self {
        Self::Unavailable(cause.into())
    }
}
