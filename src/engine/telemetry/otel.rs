//! W3C trace context in metadata, and the metrics of OpenTelemetry's messaging conventions.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Instant,
};

use opentelemetry::{
    KeyValue, StringValue, global,
    metrics::{Counter, Histogram},
    propagation::TextMapPropagator,
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use parking_lot::RwLock;
use tidewire_core::{Message, Name};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::Step;

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";

/// How many names get a label value of their own in one process. A name can hold an id.
const MOST_NAMES: usize = 128;
const OTHER_NAME: &str = "_OTHER";

/// The bounds that the conventions advise, in seconds.
const BUCKETS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0];

/// `message` with the context of `span`, or `None` if there is nothing to add or no room for it.
pub(super) fn with_context(span: &Span, message: &Message) -> Option<Message> {
    if span.is_disabled() || message.metadata().get(PARENT).is_some() {
        return None;
    }
    let mut entries = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut entries);
    entries.retain(|_, value| !value.is_empty());
    entries
        .iter()
        .try_fold(message.clone(), |message, (key, value)| message.with_metadata(key, value))
        .ok()
}

/// Makes the context that `message` carries the parent of `span`.
pub(super) fn adopt_context(span: &Span, message: &Message) {
    if span.is_disabled() || message.metadata().get(PARENT).is_none() {
        return;
    }
    let entry = |key: &str| Some((key.to_owned(), message.metadata().get(key)?.to_owned()));
    let entries: HashMap<_, _> = [PARENT, STATE].into_iter().filter_map(entry).collect();
    // It fails only when the subscriber has no OpenTelemetry layer.
    let _ = span.set_parent(TraceContextPropagator::new().extract(&entries));
}

pub(super) struct Timing {
    step: Step,
    name: Option<Name>,
    started: Instant,
}

impl Timing {
    pub(super) fn start(step: Step, name: Option<&Name>) -> Self {
        Self { step, name: name.cloned(), started: Instant::now() }
    }
}

pub(super) struct Instruments {
    sent: (Counter<u64>, Histogram<f64>),
    processed: (Counter<u64>, Histogram<f64>),
}

impl Instruments {
    pub(super) fn new() -> Self {
        let meter = global::meter("tidewire");
        let pair = |count, duration| {
            let duration =
                meter.f64_histogram(duration).with_unit("s").with_boundaries(BUCKETS.into());
            (meter.u64_counter(count).with_unit("{message}").build(), duration.build())
        };
        Self {
            sent: pair("messaging.client.sent.messages", "messaging.client.operation.duration"),
            processed: pair("messaging.client.consumed.messages", "messaging.process.duration"),
        }
    }

    pub(super) fn record(
        &self,
        system: &'static str,
        timing: &Timing,
        count: usize,
        failed: Option<(usize, &'static str)>,
    ) {
        let ((counter, duration), name, kind) = match timing.step {
            Step::Publish => (&self.sent, "publish", "send"),
            Step::Dispatch => (&self.sent, "dispatch", "send"),
            Step::Process => (&self.processed, "process", "process"),
            Step::Job => (&self.processed, "job", "process"),
        };
        let (failures, error) = failed.unwrap_or_default();
        let all = [
            KeyValue::new("messaging.system", system),
            KeyValue::new("messaging.operation.name", name),
            KeyValue::new("messaging.operation.type", kind),
            KeyValue::new("messaging.destination.name", label(timing.name.as_ref())),
            KeyValue::new("error.type", error),
        ];
        let without_error = &all[..all.len() - 1];
        duration.record(
            timing.started.elapsed().as_secs_f64(),
            if failures == 0 { without_error } else { &all },
        );
        for (count, labels) in [(count - failures, without_error), (failures, &all)] {
            if count > 0 {
                counter.add(count as u64, labels);
            }
        }
    }
}

fn label(name: Option<&Name>) -> StringValue {
    static KNOWN: LazyLock<RwLock<foldhash::HashSet<Arc<str>>>> = LazyLock::new(RwLock::default);

    let Some(name) = name.map(Name::as_str) else { return OTHER_NAME.into() };
    let known = KNOWN.read();
    match known.get(name) {
        Some(label) => return label.clone().into(),
        None if known.len() >= MOST_NAMES => return OTHER_NAME.into(),
        None => drop(known),
    }
    let (label, mut known) = (Arc::<str>::from(name), KNOWN.write());
    if known.len() >= MOST_NAMES && !known.contains(name) {
        return OTHER_NAME.into();
    }
    known.insert(label.clone());
    label.into()
}
