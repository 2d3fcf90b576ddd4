//! What a receiver tells its observers and the log. None of it comes from the provider.

use std::fmt;

use serde::{Deserialize, Serialize};
use tidewire_core::{Error, ErrorKind};
use tracing::{Span, field};

use super::{
    Class,
    outcome::{Acknowledged, Outcome},
};
use crate::{Events, events::Event};

/// A request was answered with a 4xx.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejected {
    /// The receiver's label.
    pub label: String,
    /// What was wrong with the request.
    pub reason: RejectionReason,
    /// The status that was answered.
    pub status: u16,
}

/// A request was answered with 503.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failed {
    /// The receiver's label.
    pub label: String,
    /// Where it went wrong.
    pub stage: FailureStage,
}

/// An authentic event was answered with 200 and not handled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ignored {
    /// The receiver's label.
    pub label: String,
    /// Why it was not handled.
    pub reason: IgnoreReason,
}

/// The receipt store failed or was too slow. The request went on, so a duplicate may get through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReceiptFailed {
    /// The receiver's label.
    pub label: String,
    /// What the store was asked to do.
    pub operation: ReceiptOperation,
    /// The class of its error: [`Timeout`](ErrorKind::Timeout) if it was too slow.
    pub kind: ErrorKind,
}

impl Event for Rejected {
    const TOPIC: &'static str = "http.webhook.rejected";
}

impl Event for Failed {
    const TOPIC: &'static str = "http.webhook.failed";
}

impl Event for Ignored {
    const TOPIC: &'static str = "http.webhook.ignored";
}

impl Event for ReceiptFailed {
    const TOPIC: &'static str = "http.webhook.receipt_failed";
}

macro_rules! categories {
    ($($(#[$doc:meta])* $name:ident { $($(#[$item_doc:meta])* $item:ident = $text:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$item_doc])* #[serde(rename = $text)] $item,)*
        }

        impl $name {
            /// The stable name, which is also how it is displayed and serialised.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$item => $text,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    )*};
}

categories! {
    /// Why a request got a 4xx.
    RejectionReason {
        /// Its body is over the receiver's limit, or an outer one.
        BodyTooLarge = "body_too_large",
        /// Its body is not valid HTTP.
        UnreadableBody = "unreadable_body",
        /// The source rejected it, or an override matched the source's error.
        Verify = "verify",
    }
    /// Where a request that got 503 went wrong.
    FailureStage {
        /// The body stalled, was interrupted, or found no room.
        Read = "read",
        /// The source could not judge the request, or could not understand an authentic one.
        Verify = "verify",
        /// A decoder or a conversion failed.
        Decode = "decode",
        /// The handler or the queue failed or timed out, or the receiver was shut down.
        Accept = "accept",
    }
    /// Why an authentic event was not handled.
    IgnoreReason {
        /// Its type has no binding.
        Unbound = "unbound",
    }
    /// What a receiver asks of its receipt store.
    ReceiptOperation {
        /// Looking for a receipt, before decoding.
        Check = "check",
        /// Writing one, after acceptance.
        Write = "write",
    }
}

#[derive(Clone, Default)]
pub(super) struct Diagnostics {
    pub(super) label: String,
    pub(super) events: Option<Events>,
}

impl Diagnostics {
    pub(super) fn span(&self) -> Span {
        tracing::info_span!("webhook", label = self.label, outcome = field::Empty)
    }

    pub(super) fn report(&self, span: &Span, outcome: &Outcome) {
        let name = match outcome {
            Ok(Acknowledged::Accepted) => "accepted",
            Ok(Acknowledged::Duplicate) => "duplicate",
            Ok(Acknowledged::Skipped) => "skipped",
            Ok(Acknowledged::Handshake(_)) => "handshake",
            Ok(Acknowledged::Unbound) => {
                self.emit(|label| Ignored { label, reason: IgnoreReason::Unbound });
                "ignored"
            }
            Err(error) => match error.class() {
                Class::Rejected(reason) => {
                    let (status, cause) = (error.status().as_u16(), error.cause());
                    tracing::info!(label = self.label, %reason, status, %cause, "webhook rejected");
                    self.emit(|label| Rejected { label, reason, status });
                    "rejected"
                }
                // The cause stays out of the log, since a decoder or a handler can quote the payload.
                Class::Unavailable(stage) => {
                    tracing::warn!(label = self.label, %stage, "webhook failed");
                    self.emit(|label| Failed { label, stage });
                    "failed"
                }
            },
        };
        span.record("outcome", name);
    }

    pub(super) fn receipt_failed(&self, operation: ReceiptOperation, error: &Error) {
        tracing::warn!(label = self.label, %operation, %error, "webhook receipt failed");
        self.emit(|label| ReceiptFailed { label, operation, kind: error.kind() });
    }

    fn emit<E: Event>(&self, event: impl FnOnce(String) -> E) {
        if let Some(events) = &self.events {
            events.emit(&event(self.label.clone()));
        }
    }
}
