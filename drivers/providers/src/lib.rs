//! Webhook sources for Tidewire's receiver.
