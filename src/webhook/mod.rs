//! Receiving webhooks: a [`Receiver`] is a tower service that authenticates a provider's requests,
//! hands each event to its binding, and answers so that the provider retries exactly what failed.
//!
//! It reads the bounded body, authenticates, finds the binding, checks the receipt, decodes, accepts,
//! writes the receipt, and answers. Ready-made sources are in `tidewire::providers`.
//!
//! | Outcome | Status |
//! |---|---|
//! | accepted, a duplicate, unbound, skipped, or a handshake | 200 |
//! | rejected by the source | 400, or an [override](ReceiverBuilder::reject) |
//! | the body is over the limit, or is malformed as HTTP | 413, 400 |
//! | anything else that goes wrong, panics included | 503 |
//!
//! ```
//! # #[cfg(all(feature = "resend", feature = "memory"))]
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tidewire::Error> {
//! use std::time::{Duration, SystemTime};
//! use tidewire::providers::resend::{self, Resend};
//! use tidewire::webhook::{Namespace, Receiver};
//!
//! let source = Resend::new("whsec_c2VjcmV0IGZvciB0aGUgZG9jcw==")?;
//! let receipts = tidewire::connect_receipts("memory://").await?;
//! let receiver = Receiver::builder(source.clone())
//!     .handle(resend::email_delivered(), |delivery| async move {
//!         println!("delivered {}", delivery.payload.email_id);
//!         Ok(())
//!     })
//!     .deduplicate(receipts, Namespace::new("webhook.resend").ttl(Duration::from_hours(96)))
//!     .build()?;
//! let app: axum::Router = axum::Router::new().route_service("/webhooks/resend", receiver.clone());
//!
//! let body = r#"{"type":"email.delivered","data":{"email_id":"e-1"}}"#;
//! let response = receiver.record(source.sign("msg_1", body, SystemTime::now())?).await;
//! assert_eq!(response.status(), 200);
//! # Ok(())
//! # }
//! # #[cfg(not(all(feature = "resend", feature = "memory")))]
//! # fn main() {}
//! ```

mod bindings;
mod body;
mod builder;
mod claims;
mod diagnostics;
mod namespace;
mod outcome;
mod pipeline;
mod receipts;
mod receiver;
mod response;

pub use builder::ReceiverBuilder;
pub use diagnostics::{
    Failed, FailureStage, IgnoreReason, Ignored, ReceiptFailed, ReceiptOperation, Rejected,
    RejectionReason,
};
pub use http::StatusCode;
pub use namespace::Namespace;
pub use outcome::{Class, ReceiveError};
pub use receiver::Receiver;
pub use response::ResponseFuture;
pub use tidewire_core::receiver::{
    Delivery, Envelope, Event, Incoming, Opened, ReceiptStore, Reply, Skip, Source, SourceError,
    Token, json,
};
