use std::sync::Arc;

use tidewire_core::{Error, ErrorKind, receiver::ReceiptStore};

use super::{feature_is_off, feature_of};

/// Connects to a store for webhook receipts, as [`connect`](crate::connect) does: `memory://`,
/// `redis://` or `rediss://`. Any other broker is [`Unsupported`](ErrorKind::Unsupported).
///
/// One URL serves all three kinds of connection. Its `prefix` never alters a receipt's key.
pub async fn connect_receipts(url: &str) -> Result<Arc<dyn ReceiptStore>, Error> {
    match feature_of(url)? {
        #[cfg(feature = "memory")]
        "memory" => tidewire_memory::Builder::from_url(url)
            .map(|_| Arc::new(tidewire_memory::Receipts::default()) as _),
        #[cfg(feature = "redis")]
        "redis" => tidewire_redis::Builder::from_url(url)?.connect_receipts().await,
        feature if ["memory", "redis"].contains(&feature) => Err(feature_is_off(feature)),
        _ => {
            let text = "this broker cannot hold webhook receipts; use `redis://` or `memory://`";
            Err(Error::new(ErrorKind::Unsupported, text))
        }
    }
}
