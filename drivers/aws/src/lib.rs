//! Tidewire's driver for Amazon SNS and SQS.
//!
//! | URL | Broadcast | Jobs |
//! |---|---|---|
//! | `sns://TOPIC?queue=QUEUE` | publishes to the topic, and consumes from this service's queue | no |
//! | `sqs://QUEUE` | publishes to the queue, and consumes from it | in queues named after it |
//!
//! Messages are retained until a consumer deletes them, and arrive at least once. Start at
//! [`Builder`]. The driver is tested on an emulator, moto, and not on AWS itself.

mod batch;
mod config;
mod connection;
mod error;
mod leases;
mod publish;
mod queue;
mod receipt;
mod resource;
mod sns;
mod sqs;
mod subscription;
mod wire;

pub use aws_config::SdkConfig;
pub use config::Builder;
pub use publish::{SNS_GUARANTEES, SQS_GUARANTEES};
