//! The contracts of the webhook receiver: who authenticates a request, what it then carries, and
//! where accepted deliveries are remembered.
//!
//! | To add | Implement |
//! |---|---|
//! | a provider | [`Source`], with an [`Event`] for each payload that deserves a type |
//! | a place for receipts | [`ReceiptStore`] |

mod delivery;
mod event;
pub mod json;
mod receipts;
mod source;

pub use delivery::{Delivery, Envelope, Token};
pub use event::{Event, Skip};
pub use receipts::ReceiptStore;
pub use source::{Incoming, Opened, Reply, Source, SourceError};
