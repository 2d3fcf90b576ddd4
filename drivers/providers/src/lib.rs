//! Webhook sources for Tidewire's receiver, one feature and one module each.
//!
//! Every source takes several secrets for rotation, compares in constant time, refuses an empty or
//! malformed secret when it is made, and can `sign` a fixture for your tests. The cause of its
//! rejections is a [`VerifyError`]. Each module says what that provider's signature does not cover.
#![cfg_attr(docsrs, feature(doc_cfg))]
// Each provider uses only some of the shared pieces.
#![cfg_attr(not(feature = "full"), allow(dead_code))]

mod error;
mod keys;
mod request;
#[cfg(any(feature = "standard-webhooks", feature = "svix", feature = "resend"))]
mod standard;
mod timestamp;

#[cfg(feature = "github")]
pub mod github;
#[cfg(feature = "mailgun")]
pub mod mailgun;
#[cfg(feature = "resend")]
pub mod resend;
#[cfg(feature = "shopify")]
pub mod shopify;
#[cfg(feature = "slack")]
pub mod slack;
#[cfg(feature = "standard-webhooks")]
pub mod standard_webhooks;
#[cfg(feature = "stripe")]
pub mod stripe;
#[cfg(feature = "svix")]
pub mod svix;

pub use error::VerifyError;
