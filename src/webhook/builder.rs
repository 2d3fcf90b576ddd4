use std::{
    error::Error as StdError,
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::StatusCode;
use serde::Serialize;
use tidewire_core::{
    Error, ErrorKind,
    receiver::{Delivery, Event, ReceiptStore, Source},
};

use super::{
    Namespace, Receiver,
    bindings::Bindings,
    body::BodyReader,
    diagnostics::Diagnostics,
    pipeline::{Override, Pipeline, Verifier},
    receipts::Receipts,
};
use crate::{
    Events, Handler, HandlerFuture,
    queue::{Dispatcher, Job},
};

/// The bindings and policies of a [`Receiver`]. [`build`](Self::build) reports any mistake in them.
#[must_use]
pub struct ReceiverBuilder {
    source: Box<dyn Verifier>,
    source_body_size: usize,
    rejection_status: StatusCode,
    needs_receipts: bool,
    bindings: Bindings,
    overrides: Vec<Override>,
    receipts: Option<(Arc<dyn ReceiptStore>, Namespace)>,
    max_body_size: usize,
    max_bytes_in_flight: Option<usize>,
    read_timeout: Duration,
    accept_timeout: Duration,
    receipt_timeout: Duration,
    clock: Box<dyn Fn() -> SystemTime + Send + Sync>,
    diagnostics: Diagnostics,
    mistakes: Vec<String>,
}

impl ReceiverBuilder {
    pub(super) fn new(source: impl Source) -> Self {
        Self {
            source_body_size: source.max_body_size(),
            rejection_status: source.rejection_status(),
            needs_receipts: source.needs_receipts(),
            source: Box::new(source),
            bindings: Bindings::default(),
            overrides: Vec::new(),
            receipts: None,
            max_body_size: 0,
            max_bytes_in_flight: None,
            read_timeout: Duration::from_secs(10),
            accept_timeout: Duration::from_secs(30),
            receipt_timeout: Duration::from_millis(300),
            clock: Box::new(SystemTime::now),
            diagnostics: Diagnostics::default(),
            mistakes: Vec::new(),
        }
    }

    /// Accepts `event` by running `handler`. Success answers 200. Any failure, even a permanent one,
    /// answers 503 and records nothing, so return `Ok` for an event that you mean to drop.
    ///
    /// The handler is cloned for each delivery, so let it capture `Arc`s. A key has one binding.
    pub fn handle<T: Send + 'static, Fut: HandlerFuture>(
        mut self,
        event: Event<T>,
        handler: impl Handler<Delivery<T>, Fut>,
    ) -> Self {
        self.mistakes.extend(self.bindings.bind(event, handler).err());
        self
    }

    /// Accepts `event` by storing its delivery as a `job`. The answer is 200 once the queue has
    /// taken the job, and 503 otherwise, also for a job over the queue's size limit.
    pub fn dispatch<T: Serialize + Send + Sync + 'static>(
        self,
        event: Event<T>,
        dispatcher: &Dispatcher,
        job: &Job<Delivery<T>>,
    ) -> Self {
        let (dispatcher, job) = (dispatcher.clone(), *job);
        self.handle(event, move |delivery| async move {
            dispatcher.dispatch(&job, &delivery).await?;
            Ok(())
        })
    }

    /// Remembers accepted ids in `store`, and answers their duplicates with 200 without decoding them.
    /// Within this receiver, a concurrent copy waits for the first one's outcome.
    ///
    /// It is best effort: a store that fails admits the delivery. The store stays yours to close.
    pub fn deduplicate(mut self, store: Arc<dyn ReceiptStore>, namespace: Namespace) -> Self {
        self.receipts = Some((store, namespace));
        self
    }

    /// Answers `status` to a source error that has a matching `E` anywhere among its causes. The
    /// first override that matches wins. Use it only for requests known to be invalid.
    ///
    /// `status` must be a 4xx, and not one that providers take as an instruction: 406, 408, 410, 429.
    pub fn reject<E: StdError + 'static>(
        mut self,
        status: impl TryInto<StatusCode>,
        matches: impl Fn(&E) -> bool + Send + Sync + 'static,
    ) -> Self {
        match status.try_into() {
            Ok(status) => self.overrides.push(Override {
                status,
                matches: Box::new(move |cause| cause.downcast_ref().is_some_and(&matches)),
            }),
            Err(_) => self.mistakes.push("a rejection's status must be a 4xx".into()),
        }
        self
    }

    /// The largest body, in bytes; a larger one gets 413 before the source sees it. Zero selects the
    /// default, which is 1 MiB unless the source says otherwise. A smaller outer limit still holds.
    pub fn max_body_size(mut self, bytes: usize) -> Self {
        self.max_body_size = bytes;
        self
    }

    /// The most bytes of all bodies being read or processed; a request beyond that gets 503. The
    /// default is 64 MiB, or four bodies of the largest size if that is more.
    pub fn max_bytes_in_flight(mut self, bytes: usize) -> Self {
        self.max_bytes_in_flight = Some(bytes);
        self
    }

    /// How long the whole body may take to arrive before the request gets 503. 10 s by default.
    pub fn read_timeout(mut self, timeout: Duration) -> Self {
        self.read_timeout = timeout;
        self
    }

    /// How long acceptance may take before it is cancelled and the request gets 503. 30 s by default.
    /// The source, and the wait for an earlier copy, each get as long.
    pub fn accept_timeout(mut self, timeout: Duration) -> Self {
        self.accept_timeout = timeout;
        self
    }

    /// How long the receipt store gets for a check, and again for a write, before the request goes on
    /// without it. 300 ms by default.
    pub fn receipt_timeout(mut self, timeout: Duration) -> Self {
        self.receipt_timeout = timeout;
        self
    }

    /// The time that signed timestamps are held against, in place of the system's.
    pub fn clock(mut self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.clock = Box::new(now);
        self
    }

    /// Emits [`Rejected`](super::Rejected), [`Failed`](super::Failed), [`Ignored`](super::Ignored)
    /// and [`ReceiptFailed`](super::ReceiptFailed) on `events`.
    pub fn events(mut self, events: &Events) -> Self {
        self.diagnostics.events = Some(events.clone());
        self
    }

    /// Names this receiver in events, logs and spans. Empty by default, and no part of a receipt.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.diagnostics.label = label.into();
        self
    }

    /// The receiver, or an [`InvalidConfig`](ErrorKind::InvalidConfig) error naming the first mistake.
    pub fn build(self) -> Result<Receiver, Error> {
        let body_size = match self.max_body_size {
            0 => self.source_body_size,
            bytes => bytes,
        };
        let in_flight =
            self.max_bytes_in_flight.unwrap_or(body_size.saturating_mul(4).max(64 << 20));
        if let Some(mistake) = self.first_mistake(body_size, in_flight) {
            let text = format!("invalid webhook receiver: {mistake}");
            return Err(Error::new(ErrorKind::InvalidConfig, text));
        }
        Ok(Receiver(Arc::new(Pipeline {
            reader: BodyReader::new(body_size, in_flight, self.read_timeout),
            clock: self.clock,
            source: self.source,
            rejection_status: self.rejection_status,
            overrides: self.overrides,
            bindings: self.bindings,
            receipts: self.receipts.map(|(store, namespace)| Receipts {
                store,
                namespace,
                timeout: self.receipt_timeout,
                diagnostics: self.diagnostics.clone(),
                claims: Default::default(),
            }),
            accept_timeout: self.accept_timeout,
            diagnostics: self.diagnostics,
            deliveries: Default::default(),
            abandon: Default::default(),
        })))
    }

    fn first_mistake(&self, body_size: usize, in_flight: usize) -> Option<String> {
        let timeouts = [self.read_timeout, self.accept_timeout, self.receipt_timeout];
        let rules = [
            (self.bindings.is_empty(), "it has no binding; call `handle` or `dispatch`"),
            (
                self.needs_receipts && self.receipts.is_none(),
                "this source is open to forgery without receipts; call `deduplicate`",
            ),
            (
                self.receipts.as_ref().is_some_and(|(_, namespace)| namespace.name.is_empty()),
                "the namespace of its receipts has an empty name",
            ),
            (in_flight < body_size, "`max_bytes_in_flight` is less than `max_body_size`"),
            (timeouts.contains(&Duration::ZERO), "a timeout is zero"),
        ];
        let statuses = self.overrides.iter().map(|rule| rule.status).chain([self.rejection_status]);
        let broken = rules.into_iter().filter(|(broken, _)| *broken).map(|(_, text)| text.into());
        self.mistakes.iter().cloned().chain(statuses.filter_map(objection)).chain(broken).next()
    }
}

fn objection(status: StatusCode) -> Option<String> {
    let reason = match status.as_u16() {
        406 => "Mailgun stops retrying on it",
        408 | 429 => "it asks for a retry",
        410 => "Standard Webhooks senders disable the endpoint on it",
        400..500 => return None,
        _ => "it is not a 4xx",
    };
    Some(format!("a rejection cannot answer {}, since {reason}", status.as_u16()))
}

impl fmt::Debug for ReceiverBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReceiverBuilder").finish_non_exhaustive()
    }
}
