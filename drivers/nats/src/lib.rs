//! Tidewire's NATS driver: Core NATS and JetStream.
