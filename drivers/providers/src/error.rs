use std::time::Duration;

/// Why a source rejected a request. It quotes nothing of the request, so it is safe to log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VerifyError {
    /// The named part of the proof is not there, as when the sender has no secret configured.
    #[error("the request has no {0}")]
    Missing(&'static str),
    /// The named part of the proof is not in the provider's format.
    #[error("the request's {0} is malformed")]
    Malformed(&'static str),
    /// No signature matches any secret: a forgery, a wrong secret, or a body changed on the way.
    #[error("no signature matches; check the secret, and that nothing alters the body")]
    InvalidSignature,
    /// The signature is right, but its time is too far off: a replay, or a wrong clock.
    #[error("the signature is valid, but its timestamp is {}s from this server's clock", .skew.as_secs())]
    StaleTimestamp {
        /// The distance between the two, in either direction.
        skew: Duration,
    },
}
