//! What the SDK's errors mean.

use std::{error::Error as StdError, fmt::Display, io, iter::successors};

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use tidewire_core::{Error, ErrorKind, driver::Tls};

pub(crate) fn invalid(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidConfig, text)
}

/// Why a call, or one entry of it, failed. It keeps text and not the SDK's error, whose `Debug`
/// output has the whole response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The deadline passed before it began.
    Late,
    /// It was never sent.
    Unreachable(String),
    /// It may or may not have taken effect.
    Unanswered(String),
    Throttled(String),
    /// The credentials, or the server's certificate, are not accepted.
    Unauthenticated(String),
    /// The credentials are good, and lack a permission.
    Denied(String),
    Missing(String),
    TooLarge(String),
    Rejected(String),
    Misconfigured(String),
    Closed,
}

impl Fault {
    pub(crate) fn of<E: StdError + ProvideErrorMetadata + 'static>(error: &SdkError<E>) -> Self {
        match (error, error.raw_response().map(|response| response.status().as_u16())) {
            (SdkError::ServiceError(_), Some(status)) => {
                Self::answered(status, error.code(), error.message())
            }
            (SdkError::ConstructionFailure(_), _) => Self::Misconfigured(root_cause(error)),
            _ => Self::of_transport(error),
        }
    }

    /// An entry that a batch's answer lists as failed.
    pub(crate) fn of_entry(code: &str, message: Option<&str>, sender_fault: bool) -> Self {
        match Self::answered(if sender_fault { 400 } else { 503 }, Some(code), message) {
            Self::Unanswered(text) => Self::Unreachable(text),
            fault => fault,
        }
    }

    fn answered(status: u16, code: Option<&str>, message: Option<&str>) -> Self {
        let code = code.map_or_else(|| format!("HTTP {status}"), one_line);
        let text =
            message.map_or_else(|| code.clone(), |text| format!("{code}: {}", one_line(text)));
        // SNS, SQS and their two protocols spell the same code in several ways.
        let says = |words: &[&str]| words.iter().any(|word| code.contains(word));
        if says(&["Signature", "Token", "InvalidSecurity", "UnrecognizedClient", "AccessKey"]) {
            // The message quotes the signed request, session token and all.
            Self::Unauthenticated(code)
        } else if says(&["Throttl", "OverLimit", "ServiceUnavailable"]) || status == 429 {
            Self::Throttled(text)
        } else if says(&["AccessDenied", "AuthorizationError", "NotAuthorized"]) {
            Self::Denied(text)
        } else if says(&["NonExistentQueue", "QueueDoesNotExist", "NotFound"]) {
            Self::Missing(text)
        } else if says(&["TooLong"]) || status == 413 {
            Self::TooLarge(text)
        } else if status == 401 || status == 403 {
            Self::Unauthenticated(code)
        } else if (400..500).contains(&status) && status != 408 {
            Self::Rejected(text)
        } else {
            Self::Unanswered(text)
        }
    }

    fn of_transport(error: &(dyn StdError + 'static)) -> Self {
        use hyper_util::client::legacy::Error as HttpError;

        let text = root_cause(error);
        if let Some(credentials) = find::<CredentialsError>(error) {
            // A provider's own error can quote what a credentials process printed.
            let text = format!("no AWS credentials: {credentials}");
            return match credentials {
                CredentialsError::ProviderTimedOut(_) | CredentialsError::ProviderError(_) => {
                    Self::Unreachable(text)
                }
                _ => Self::Unauthenticated(text),
            };
        }
        if !find::<HttpError>(error).is_some_and(HttpError::is_connect) {
            return Self::Unanswered(text);
        }
        let innermost = causes(error).filter_map(|cause| cause.downcast_ref()).last();
        match innermost.map(Tls::classify) {
            Some(ErrorKind::Unauthorized) => Self::Unauthenticated(text),
            Some(ErrorKind::InvalidConfig) => Self::Misconfigured(text),
            _ => Self::Unreachable(text),
        }
    }

    /// The error of a call that stores a message, where doubt must reach the caller.
    pub(crate) fn storing(self, context: impl Display) -> Error {
        self.into_error(ErrorKind::OutcomeUnknown, context)
    }

    /// The error of a call that is harmless to repeat.
    pub(crate) fn during(self, context: impl Display) -> Error {
        self.into_error(ErrorKind::Unavailable, context)
    }

    fn into_error(self, unanswered: ErrorKind, context: impl Display) -> Error {
        let (kind, cause) = match self {
            Self::Closed => return Error::closed(),
            Self::Late => (ErrorKind::Timeout, "the deadline passed".into()),
            Self::Unanswered(text) => (unanswered, text),
            Self::Unreachable(text) | Self::Throttled(text) => (ErrorKind::Unavailable, text),
            Self::Unauthenticated(text) | Self::Denied(text) => (ErrorKind::Unauthorized, text),
            Self::Missing(text) => (ErrorKind::NotFound, text),
            Self::TooLarge(text) => (ErrorKind::TooLarge, text),
            Self::Rejected(text) => (ErrorKind::Rejected, text),
            Self::Misconfigured(text) => (ErrorKind::InvalidConfig, text),
        };
        Error::caused(kind, context, cause)
    }

    /// Whether the same call could succeed later.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Late | Self::Unreachable(_) | Self::Unanswered(_) | Self::Throttled(_))
    }
}

fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    // The `source` of an I/O error skips the error that it wraps.
    successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

fn find<'a, E: StdError + 'static>(error: &'a (dyn StdError + 'static)) -> Option<&'a E> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

fn root_cause(error: &(dyn StdError + 'static)) -> String {
    one_line(&causes(error).last().unwrap_or(error).to_string())
}

fn one_line(text: &str) -> String {
    text.chars().take(512).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_has_the_kind_that_its_code_means() {
        for (status, code, kind) in [
            (400, Some("AWS.SimpleQueueService.NonExistentQueue"), ErrorKind::NotFound),
            (404, Some("NotFound"), ErrorKind::NotFound),
            (403, Some("AuthorizationError"), ErrorKind::Unauthorized),
            (403, Some("InvalidClientTokenId"), ErrorKind::Unauthorized),
            (403, Some("RequestThrottled"), ErrorKind::Unavailable),
            (403, Some("OverLimit"), ErrorKind::Unavailable),
            (400, Some("BatchRequestTooLong"), ErrorKind::TooLarge),
            (400, Some("InvalidParameterValue"), ErrorKind::Rejected),
            (500, Some("InternalError"), ErrorKind::OutcomeUnknown),
            (504, None, ErrorKind::OutcomeUnknown),
        ] {
            assert_eq!(Fault::answered(status, code, None).storing("x").kind(), kind, "{code:?}");
        }
    }

    #[test]
    fn a_refused_signature_does_not_quote_the_session_token() {
        let message = "The Canonical String should have been\nx-amz-security-token:hunter2";
        let error = Fault::answered(403, Some("SignatureDoesNotMatch"), Some(message)).during("x");
        assert_eq!(format!("{error:?}"), "Unauthorized: x: SignatureDoesNotMatch");
    }

    #[test]
    fn an_entry_is_retryable_unless_the_sender_is_at_fault() {
        let kind = |sender| Fault::of_entry("Whatever", None, sender).storing("x").kind();
        assert_eq!([kind(false), kind(true)], [ErrorKind::Unavailable, ErrorKind::Rejected]);
    }
}
