//! Durable jobs: dispatched once, run at least once, and ended in success or in the dead letters.
//!
//! ```
//! use tidewire::queue::{Dispatcher, Job, Worker};
//!
//! const SEND_RECEIPT: Job<String> = Job::new("send-receipt").attempts(5);
//!
//! # #[tokio::main] async fn main() -> Result<(), tidewire::Error> {
//! let queue = tidewire::connect_queue("memory://").await?;
//! Dispatcher::new(queue.clone()).dispatch(&SEND_RECEIPT, &"o-1".to_owned()).await?;
//!
//! let worker = Worker::builder(queue).concurrency(16).build();
//! worker.handle(&SEND_RECEIPT, |order| async move {
//!     println!("mailing the receipt of {order}");
//!     Ok(())
//! })?;
//! # let shutdown_signal = async {};
//! worker.run(shutdown_signal).await?;
//! # Ok(()) }
//! ```

mod attempt;
mod dead_letters;
mod dispatcher;
mod events;
mod job;
mod reason;
mod worker;

pub use tidewire_core::{driver::QueueDriver, name::QueueName};

pub use self::{
    attempt::{JobContext, TimedOut},
    dead_letters::{DeadLetter, DeadLetters},
    dispatcher::{DispatchError, Dispatcher, DispatcherBuilder},
    events::{JobDied, JobRetried},
    job::{Job, JobId},
    reason::Fate,
    worker::{Worker, WorkerBuilder},
};
