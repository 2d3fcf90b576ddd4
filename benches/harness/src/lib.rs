//! What every contender shares: the message, the load, and the clock around it.

mod arrivals;
mod feed;
pub mod http;
mod order;
mod trial;

pub use arrivals::arrived;
pub use feed::Feed;
pub use order::{Invoice, Order, invoice_event};
pub use trial::{Load, Measured, Trial, drive};
