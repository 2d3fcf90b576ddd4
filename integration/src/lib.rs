//! Every Tidewire driver against a real broker.
