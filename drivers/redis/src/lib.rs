//! Tidewire's Redis driver: Pub/Sub, Streams and webhook receipts.
