//! What the client's and the server's errors mean to the engine.

use std::{error::Error as _, io, iter};

use async_nats::{
    ConnectError, ConnectErrorKind as Connect, PublishError, PublishErrorKind, ServerError,
};
use tidewire_core::{BoxError, Error, ErrorKind, driver::Tls};

pub(crate) fn lost() -> Error {
    Error::new(ErrorKind::Unavailable, "the connection to NATS was lost")
}

pub(crate) fn silent() -> Error {
    Error::new(ErrorKind::Unavailable, "NATS did not answer in time")
}

pub(crate) fn unconfirmed(cause: impl Into<BoxError>) -> Error {
    Error::caused(ErrorKind::OutcomeUnknown, "sent, but NATS did not confirm it", cause)
}

pub(crate) fn denied(subject: &str) -> Error {
    Error::new(ErrorKind::Unauthorized, format!("NATS denies this user publishing to {subject:?}"))
}

pub(crate) fn connecting(error: ConnectError) -> Error {
    let mut causes = iter::successors(error.source(), |&cause| cause.source());
    let kind = match (error.kind(), causes.find_map(|cause| cause.downcast_ref::<io::Error>())) {
        (Connect::Authentication | Connect::AuthorizationViolation, _) => ErrorKind::Unauthorized,
        (_, Some(cause)) => Tls::classify(cause),
        (Connect::Tls | Connect::ServerParse | Connect::Configuration, _) => {
            ErrorKind::InvalidConfig
        }
        _ => ErrorKind::Unavailable,
    };
    Error::caused(kind, "cannot connect to NATS", error)
}

pub(crate) fn sending(error: PublishError) -> Error {
    match error.kind() {
        PublishErrorKind::MaxPayloadExceeded => {
            Error::caused(ErrorKind::TooLarge, "the message is too large for this server", error)
        }
        PublishErrorKind::InvalidSubject | PublishErrorKind::Send => lost(),
    }
}

/// An `-ERR` line, which names no request.
#[derive(Debug)]
pub(crate) enum Complaint {
    PublishDenied(String),
    SubscriptionRefused(Error),
    InvalidSubject,
    Other(String),
}

impl From<ServerError> for Complaint {
    fn from(error: ServerError) -> Self {
        let text = match error {
            ServerError::Other(text) => text,
            other => other.to_string(),
        };
        let refused = |kind| {
            Self::SubscriptionRefused(Error::new(
                kind,
                format!("NATS refused a subscription: {text}"),
            ))
        };
        let lower = text.to_ascii_lowercase();
        match text.split('"').nth(1) {
            Some(subject) if lower.starts_with("permissions violation for publish to") => {
                Self::PublishDenied(subject.to_owned())
            }
            _ if lower.starts_with("permissions violation for subscription") => {
                refused(ErrorKind::Unauthorized)
            }
            _ if lower.starts_with("maximum subscriptions") => refused(ErrorKind::Rejected),
            _ if lower == "invalid subject" => Self::InvalidSubject,
            _ => Self::Other(format!("NATS reported {text:?}")),
        }
    }
}
