//! The other contenders, each with its best settings.

pub mod bare;
mod queues;
pub mod ruststream;
pub mod shove;
pub mod webhooks;

/// How many jobs every contender's worker runs at once.
pub const WORKERS: usize = 64;

/// The transport of a trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broker {
    Memory,
    Redis,
    Nats,
    RabbitMq,
    Mqtt,
}
