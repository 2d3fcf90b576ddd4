//! Storing jobs and dead letters: persistent, mandatory and confirmed.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use lapin::{BasicProperties, message::Delivery};
use tidewire_core::{
    BatchError, Bytes, Error, ErrorKind,
    driver::{DeadJob, Prefix},
    name::QueueName,
};
use tokio::time::Instant;

use super::layout::{Layout, Place};
use crate::{
    confirm::{Lane, Outgoing, Sender},
    wire::header,
};

/// How long storing may take where the caller sets no deadline.
pub(super) const STORE_TIMEOUT: Duration = Duration::from_secs(8);

const ABANDONED: &str = "tidewire-abandoned";
const ID: &str = "tidewire-id";
const REASON: &str = "tidewire-reason";
const DIED: &str = "tidewire-died";
const PERSISTENT: u8 = 2;

/// Something to store.
pub(super) struct Entry<'a> {
    queue: &'a QueueName,
    place: Place,
    body: &'a [u8],
    abandoned: u32,
    dead: Option<&'a DeadJob>,
}

impl<'a> Entry<'a> {
    pub(super) fn new(queue: &'a QueueName, place: Place, body: &'a [u8]) -> Self {
        Self { queue, place, body, abandoned: 0, dead: None }
    }

    /// A job that is handed back, with the count that it had.
    pub(super) fn released(queue: &'a QueueName, body: &'a [u8], abandoned: u32) -> Self {
        Self { abandoned, ..Self::new(queue, Place::NOW, body) }
    }

    pub(super) fn dead(queue: &'a QueueName, job: &'a DeadJob) -> Self {
        Self { dead: Some(job), ..Self::new(queue, Place::Dead, &job.body) }
    }
}

/// How many deliveries of this job ended with their connection.
pub(super) fn abandoned(delivery: &Delivery) -> u32 {
    let count = |name| header(delivery, name).and_then(|text| text.parse().ok()).unwrap_or(0u32);
    count(ABANDONED).saturating_add(count("x-delivery-count").max(delivery.redelivered.into()))
}

/// A dead letter, and when it died in nanoseconds since 1970. One that the broker put there, under
/// an operator's policy, has neither that nor an id.
pub(super) fn dead_letter(mut delivery: Delivery) -> (u64, DeadJob) {
    let body = Bytes::from(std::mem::take(&mut delivery.data));
    let field = |name| header(&delivery, name).map(String::from);
    let by_broker = || {
        let why = field("x-first-death-reason").unwrap_or_default();
        format!("dead-lettered by RabbitMQ: {}", why.escape_default())
    };
    let id = field(ID).unwrap_or_else(|| "unknown".into());
    let died = field(DIED).and_then(|text| text.parse().ok()).unwrap_or(0);
    (died, DeadJob { id, body, reason: field(REASON).unwrap_or_else(by_broker) })
}

struct Addressed<'a> {
    exchange: &'a str,
    entry: &'a Entry<'a>,
}

impl Outgoing for Addressed<'_> {
    const LANE: Lane = Lane::Alone;
    const MANDATORY: bool = true;

    fn route(&self) -> (&str, String) {
        (self.exchange, self.entry.place.key())
    }

    fn body(&self) -> &[u8] {
        self.entry.body
    }

    fn properties(&self) -> BasicProperties {
        let Entry { place, abandoned, dead, .. } = *self.entry;
        let mut headers = place.headers();
        if abandoned > 0 {
            headers = headers.number(ABANDONED, abandoned);
        }
        if let Some(DeadJob { id, reason, .. }) = dead {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            headers = headers.text(ID, id).text(REASON, reason).number(DIED, now.as_nanos());
        }
        let (table, plain) = (headers.table(), BasicProperties::default());
        if table.inner().is_empty() { plain } else { plain.with_headers(table) }
            .with_delivery_mode(PERSISTENT)
    }

    fn refused() -> Error {
        let text = "RabbitMQ refused the job: its queue is at a length limit, or has no leader";
        Error::new(ErrorKind::Unavailable, text)
    }
}

#[derive(Debug)]
pub(super) struct Store {
    pub(super) sender: Sender,
    pub(super) prefix: Prefix,
}

impl Store {
    /// Declares what the entries need and stores them. Each one fails or succeeds by itself.
    pub(super) async fn put(
        &self,
        entries: &[Entry<'_>],
        deadline: Instant,
    ) -> Result<(), BatchError> {
        let mut exchanges: HashMap<_, Result<String, Error>> = HashMap::new();
        let mut unreachable: Option<Error> = None;
        let mut previous = None;
        for target in entries.iter().map(|entry| (entry.queue, entry.place)) {
            if previous.replace(target) == Some(target) || exchanges.contains_key(&target) {
                continue;
            }
            let layout = Layout::new(&self.prefix, target.0);
            let declared = match &unreachable {
                // Asking again for each would connect again for each.
                Some(error) => Err(error.clone()),
                None => self.sender.declare(&layout.declarations(target.1), deadline).await,
            };
            unreachable = declared.clone().err().filter(Error::is_retryable);
            exchanges.insert(target, declared.map(|()| layout.jobs));
        }
        let (mut positions, mut batch, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for (position, entry) in entries.iter().enumerate() {
            match &exchanges[&(entry.queue, entry.place)] {
                Ok(exchange) => {
                    positions.push(position);
                    batch.push(Addressed { exchange, entry });
                }
                Err(error) => failures.push((position, error.clone())),
            }
        }
        if !batch.is_empty()
            && let Err(failed) = self.sender.send(&batch, deadline).await
        {
            failures.extend(failed.into_iter().map(|(index, error)| (positions[index], error)));
        }
        BatchError::check(failures)
    }
}
