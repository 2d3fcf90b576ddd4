//! How a request ended, and the response that says so.

use std::{error::Error as StdError, fmt, io, iter, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use tidewire_core::{BoxError, Error, ErrorKind, consumer::Failure, receiver::Reply};

use super::{FailureStage, RejectionReason};

/// Each way to a 200.
pub(super) enum Acknowledged {
    Accepted,
    Duplicate,
    Unbound,
    Skipped,
    Handshake(Reply),
}

pub(super) type Outcome = Result<Acknowledged, ReceiveError>;

/// Why a request did not get 200. It is in the extensions of that response, for request logging,
/// and none of it is sent.
///
/// The cause can quote a payload, so treat it as sensitive.
#[derive(Clone, Debug)]
pub struct ReceiveError {
    class: Class,
    status: StatusCode,
    cause: Failure,
}

/// Whose fault a [`ReceiveError`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// The request's: a 4xx.
    Rejected(RejectionReason),
    /// Not known to be the request's: 503, which invites a retry.
    Unavailable(FailureStage),
}

impl ReceiveError {
    pub(super) fn rejected(reason: RejectionReason, status: StatusCode, cause: BoxError) -> Self {
        Self { class: Class::Rejected(reason), status, cause: cause.into() }
    }

    pub(super) fn too_large(cause: BoxError) -> Self {
        Self::rejected(RejectionReason::BodyTooLarge, StatusCode::PAYLOAD_TOO_LARGE, cause)
    }

    pub(super) fn unavailable(stage: FailureStage, cause: impl Into<Failure>) -> Self {
        let status = StatusCode::SERVICE_UNAVAILABLE;
        Self { class: Class::Unavailable(stage), status, cause: cause.into() }
    }

    /// Rejected or unavailable, with the reason or the stage.
    pub fn class(&self) -> Class {
        self.class
    }

    /// The status that was answered.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// What went wrong. Look for a type in it with [`Failure::downcast_ref`].
    pub fn cause(&self) -> &Failure {
        &self.cause
    }

    /// RFC 9457 Problem Details, which depend on nothing but the class and the status.
    fn into_response(self) -> Response<Bytes> {
        let detail = match self.class {
            Class::Rejected(RejectionReason::BodyTooLarge) => "The request body is too large.",
            Class::Rejected(RejectionReason::UnreadableBody) => "The request body is unreadable.",
            Class::Rejected(RejectionReason::Verify) => "The webhook was rejected.",
            Class::Unavailable(_) => "The webhook could not be processed. Send it again later.",
        };
        let (status, title) = (self.status.as_u16(), self.status.canonical_reason());
        let title = title.unwrap_or("Client Error");
        let mut response = Response::new(Bytes::from(format!(
            r#"{{"type":"about:blank","title":"{title}","status":{status},"detail":"{detail}"}}"#
        )));
        *response.status_mut() = self.status;
        let content_type = HeaderValue::from_static("application/problem+json");
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        response.extensions_mut().insert(self);
        response
    }
}

impl fmt::Display for ReceiveError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.class {
            Class::Rejected(reason) => write!(f, "webhook rejected ({reason}): {}", self.cause),
            Class::Unavailable(stage) => write!(f, "webhook failed ({stage}): {}", self.cause),
        }
    }
}

impl StdError for ReceiveError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.cause.cause())
    }
}

pub(super) fn respond(outcome: Outcome) -> Response<Bytes> {
    match outcome {
        Ok(Acknowledged::Handshake(reply)) => {
            let mut response = Response::new(reply.body);
            *response.headers_mut() = reply.headers;
            response
        }
        Ok(_) => Response::default(),
        Err(error) => error.into_response(),
    }
}

pub(super) fn timed_out(what: &str, limit: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("{what} took longer than {limit:?}"))
}

/// An error and its sources, with what an `io::Error` wraps, which its own `source` skips.
pub(super) fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| {
        let wrapped = error.downcast_ref().and_then(io::Error::get_ref);
        wrapped.map(|inner| inner as _).or_else(|| error.source())
    })
}
