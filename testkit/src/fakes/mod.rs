//! Drivers for an application's own tests: the memory drivers, with a record and a way to fail.

mod broadcast;
mod queue;

use std::{
    future::poll_fn,
    pin::pin,
    task::{Poll, ready},
};

use parking_lot::Mutex;
use tidewire_core::{BatchError, Error};

pub use self::{
    broadcast::FakeDriver,
    queue::{Dispatched, FakeQueue},
};

/// What a fake has accepted, and the error that it is to fail with.
#[derive(Debug)]
struct Recorder<T> {
    accepted: Mutex<Vec<T>>,
    failure: Mutex<Option<Error>>,
}

impl<T: Clone> Recorder<T> {
    fn new() -> Self {
        Self { accepted: Mutex::default(), failure: Mutex::default() }
    }

    fn check(&self) -> Result<(), Error> {
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Runs `send` unless a failure is set, and records the entries of `batch` that it accepts.
    async fn send(
        &self,
        batch: &[T],
        send: impl Future<Output = Result<(), BatchError>>,
    ) -> Result<(), BatchError> {
        self.check().map_err(|error| BatchError::all(batch.len(), error))?;
        let mut send = pin!(send);
        // Each step runs under the lock, so a handler on another thread that has been given an
        // entry also finds it in the record.
        poll_fn(|context| {
            let mut accepted = self.accepted.lock();
            let outcome = ready!(send.as_mut().poll(context));
            let failed = |at| outcome.as_ref().is_err_and(|failed| failed.get(at).is_some());
            let entries = batch.iter().enumerate().filter(|(at, _)| !failed(*at));
            accepted.extend(entries.map(|(_, entry)| entry.clone()));
            Poll::Ready(outcome)
        })
        .await
    }
}
