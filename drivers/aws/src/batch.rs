//! Turns any number of entries into batch calls, and those calls' answers into one result each.

use std::collections::HashMap;

use aws_sdk_sqs::error::BuildError;
use futures_util::{StreamExt, stream};
use tidewire_core::{Error, ErrorKind, driver::Sending};
use tokio::time::Instant;

use crate::error::Fault;

/// The most entries in any batch call, and the most messages from one receive.
pub(crate) const MAX_ENTRIES: usize = 10;
/// How many calls one batch has under way at once.
const CONCURRENT_CALLS: usize = 8;

/// Few batches of many calls each, so that concurrent callers fill their calls.
pub(crate) const SIDE_BY_SIDE: Sending = Sending::Gathered {
    max_entries: MAX_ENTRIES * CONCURRENT_CALLS,
    max_bytes: 4 << 20,
    in_flight: 4,
};
/// One batch at a time, within which different FIFO groups still go side by side.
pub(crate) const IN_ORDER: Sending =
    Sending::Gathered { max_entries: 200, max_bytes: 4 << 20, in_flight: 1 };

/// The entries that failed, by their position in the caller's batch.
pub(crate) type Failures<E = Error> = Vec<(usize, E)>;

/// A message as SNS or SQS takes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) body: String,
    /// No value is empty.
    pub(crate) attributes: Vec<(&'static str, String)>,
    pub(crate) delay_seconds: Option<i32>,
    pub(crate) fifo: Option<Fifo>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fifo {
    pub(crate) group: String,
    pub(crate) deduplication: String,
}

impl Entry {
    /// The bytes that AWS counts against a limit.
    pub(crate) fn size(&self) -> usize {
        let attribute = |(name, value): &(&str, String)| name.len() + "String".len() + value.len();
        self.body.len() + self.attributes.iter().map(attribute).sum::<usize>()
    }

    fn group(&self) -> Option<&str> {
        self.fifo.as_ref().map(|fifo| fifo.group.as_str())
    }
}

/// A topic or queue, as far as storing entries goes.
pub(crate) trait Destination: Sync {
    /// The most bytes in one entry, and in one call.
    fn max_size(&self) -> usize;

    /// What an error says could not be done.
    fn action(&self) -> String;

    /// Makes one call, whose entry ids are the positions.
    fn call(
        &self,
        entries: &[(usize, Entry)],
        deadline: Instant,
    ) -> impl Future<Output = Result<Answer, Fault>> + Send;
}

/// Writes entries in the request types of SNS or SQS, which are alike but for the body's setter.
macro_rules! request_entries {
    ($entries:expr, $start:expr, $value:ty) => {
        $crate::batch::built($entries.iter().map(|(position, entry)| {
            let mut built = $start(entry).id(position.to_string());
            for (name, text) in &entry.attributes {
                let value = <$value>::builder().data_type("String").string_value(text).build()?;
                built = built.message_attributes(*name, value);
            }
            if let Some(fifo) = &entry.fifo {
                built = built.message_group_id(&fifo.group);
                built = built.message_deduplication_id(&fifo.deduplication);
            }
            built.build()
        }))
    };
}
pub(crate) use request_entries;

/// The entries of a request, from the SDK's builders.
pub(crate) fn built<T>(
    entries: impl Iterator<Item = Result<T, BuildError>>,
) -> Result<Option<Vec<T>>, Fault> {
    let entries = entries.collect::<Result<_, _>>();
    entries.map(Some).map_err(|cause| Fault::Rejected(cause.to_string()))
}

/// The entry ids that a batch call mentions, with their outcomes.
pub(crate) struct Answer(pub(crate) HashMap<String, Result<(), Fault>>);

/// Reads the output of any batch call: the SDK gives each its own types.
macro_rules! answer {
    ($output:expr) => {{
        let output = $output;
        let successful = output
            .successful()
            .iter()
            .filter_map(|entry| Option::<&str>::from(entry.id()).map(|id| (id.to_owned(), Ok(()))));
        let failed = output.failed().iter().map(|entry| {
            let fault = Fault::of_entry(entry.code(), entry.message(), entry.sender_fault());
            (entry.id().to_owned(), Err(fault))
        });
        $crate::batch::Answer(successful.chain(failed).collect())
    }};
}
pub(crate) use answer;

/// The entries of one call that did not succeed. Only a mention proves success.
pub(crate) fn failed<T>(entries: &[(usize, T)], answer: &Result<Answer, Fault>) -> Failures<Fault> {
    let fault = |position: usize| match answer {
        Err(fault) => Some(fault.clone()),
        Ok(Answer(outcomes)) => match outcomes.get(&position.to_string()) {
            Some(outcome) => outcome.clone().err(),
            None => Some(Fault::Unanswered("the answer left this entry out".into())),
        },
    };
    entries.iter().filter_map(|(position, _)| Some((*position, fault(*position)?))).collect()
}

/// Runs calls side by side, and gathers what they report.
pub(crate) async fn concurrently<F: Future<Output = Failures>>(calls: Vec<F>) -> Failures {
    stream::iter(calls).buffer_unordered(CONCURRENT_CALLS).concat().await
}

/// Stores `entries` in as few calls as the limits allow, keeping the order of each FIFO group.
pub(crate) async fn store(
    destination: &impl Destination,
    entries: Vec<(usize, Entry)>,
    deadline: Instant,
) -> Failures {
    let limit = destination.max_size();
    let (mut entries, oversized): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|(_, entry)| entry.size() <= limit);
    entries.sort_by(|(_, a), (_, b)| a.group().cmp(&b.group()));
    let lanes = lanes(&entries).into_iter().map(|lane| store_in_order(destination, lane, deadline));
    let mut failures = concurrently(lanes.collect()).await;
    failures.extend(oversized.iter().map(|(position, entry)| {
        let size = entry.size();
        let text = format!("the message is too large: {size} bytes encoded, and AWS takes {limit}");
        (*position, Error::new(ErrorKind::TooLarge, text))
    }));
    failures
}

/// Cuts entries that are sorted by group into runs that share none, and so can go side by side.
fn lanes(entries: &[(usize, Entry)]) -> Vec<&[(usize, Entry)]> {
    let (mut lanes, mut start, mut end) = (Vec::new(), 0, 0);
    for group in entries.chunk_by(|(_, a), (_, b)| a.group().is_some() && a.group() == b.group()) {
        end += group.len();
        // A lane's last call is wasteful unless it is full, or one among several.
        let len = end - start;
        if len % MAX_ENTRIES == 0 || len >= 3 * MAX_ENTRIES || end == entries.len() {
            lanes.push(&entries[start..end]);
            start = end;
        }
    }
    lanes
}

async fn store_in_order(
    destination: &impl Destination,
    mut lane: &[(usize, Entry)],
    deadline: Instant,
) -> Failures {
    let mut faults = Failures::new();
    while !lane.is_empty() {
        let (entries, rest) = lane.split_at(fitting(lane, destination.max_size()));
        let mut failures = failed(entries, &destination.call(entries, deadline).await);
        let is_in_doubt = failures.iter().any(|(_, fault)| matches!(fault, Fault::Unanswered(_)));
        if is_in_doubt && entries.iter().all(|(_, entry)| entry.fifo.is_some()) {
            // With the same deduplication ids, asking again settles the doubt without a duplicate.
            let again = failed(entries, &destination.call(entries, deadline).await);
            failures.retain(|(position, _)| again.iter().any(|(still, _)| still == position));
        }
        lane = rest;
        if failures.iter().any(|(_, fault)| fault.is_transient()) {
            // These would otherwise overtake the entries that are about to be sent again.
            let held = Fault::Unreachable("held back behind an entry that failed".into());
            failures.extend(rest.iter().map(|(position, _)| (*position, held.clone())));
            lane = &[];
        }
        faults.append(&mut failures);
    }
    faults.into_iter().map(|(at, fault)| (at, fault.storing(destination.action()))).collect()
}

/// How many of the first entries go into one call: at least one.
fn fitting(entries: &[(usize, Entry)], max_size: usize) -> usize {
    let totals = entries.iter().take(MAX_ENTRIES).scan(0, |total, (_, entry)| {
        *total += entry.size();
        Some(*total)
    });
    totals.take_while(|total| *total <= max_size).count().max(1)
}

#[cfg(test)]
mod tests;
