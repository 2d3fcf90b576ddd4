//! Publishing to whoever listens.

mod consumer;
mod publisher;
mod registration;
mod router;
mod routes;
mod topic;

pub use self::{
    consumer::{Consumer, ConsumerBuilder},
    publisher::{Publisher, PublisherBuilder},
    registration::Registration,
    topic::{Pattern, Topic},
};
