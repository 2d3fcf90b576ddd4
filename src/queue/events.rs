//! The events of workers. A [`Failure`] keeps the application's cause, which can quote the payload.

use std::time::Duration;

use tidewire_core::{Name, consumer::Failure, name::QueueName};

use super::{Fate, JobId};
use crate::events::event;

event! {
    /// An attempt failed, and the job will run again.
    JobRetried = "queue.job.retried" {
        /// The job's id.
        id: JobId,
        /// The job's name.
        name: Name,
        /// Its queue.
        queue: QueueName,
        /// The attempt that failed, from 1.
        attempt: u32,
        /// The wait before the next.
        delay: Duration,
        /// The cause. Treat it as sensitive.
        error: Failure,
    }
}

event! {
    /// A job is going to the dead letters.
    JobDied = "queue.job.died" {
        /// The id of its dead letter.
        id: JobId,
        /// The job's name, unless what was stored is no job.
        name: Option<Name>,
        /// Its queue.
        queue: QueueName,
        /// How many attempts it had.
        attempts: u32,
        /// Why it gets no more.
        fate: Fate,
        /// The last cause. Treat it as sensitive.
        error: Failure,
    }
}
