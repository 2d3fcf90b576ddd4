//! Tidewire's RabbitMQ driver: a topic exchange and quorum queues.
