use std::{fmt::Debug, time::Duration};

use async_trait::async_trait;

use crate::Error;

/// A set of keys that expire, in which a receiver remembers the deliveries that it accepted.
///
/// A key is any non-empty text, and is compared byte for byte. A store may forget a key early, which
/// admits a duplicate, but must never claim one that it was not given, which loses a delivery.
///
/// The receiver drops a call that outlasts its short deadline. That must leave the store usable, and
/// must not keep it from ever reconnecting. `tidewire-testkit` holds a store to this contract.
#[async_trait]
pub trait ReceiptStore: Debug + Send + Sync + 'static {
    /// Whether `key` is there and has not expired. Asking does not prolong its life.
    async fn contains(&self, key: &str) -> Result<bool, Error>;

    /// Adds `key` for `lifetime`, or for good if that is `None` or zero. If the key is there
    /// already, the new lifetime replaces the old.
    async fn insert(&self, key: &str, lifetime: Option<Duration>) -> Result<(), Error>;

    /// Takes `key` out, and says whether it was there.
    async fn remove(&self, key: &str) -> Result<bool, Error>;

    /// Lets go of the store's resources; every other call then fails with
    /// [`Closed`](crate::ErrorKind::Closed). Closing twice is no error. A receiver never calls this.
    async fn close(&self) -> Result<(), Error>;
}
