//! Spans for sending and processing and, with the `opentelemetry` feature, trace context and metrics.
//! Nothing here reads a payload, a metadata value other than the trace context, or an error's text.

#[cfg(feature = "opentelemetry")]
mod otel;

use std::{future::poll_fn, pin::Pin};

use tidewire_core::{Message, Name};
use tracing::{Span, field::Empty, info_span};

/// What is being sent or processed, which names the spans.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Traffic {
    Messages,
    Jobs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Publish,
    Dispatch,
    Process,
    Job,
}

pub(crate) struct Telemetry {
    system: &'static str,
    traffic: Traffic,
    #[cfg(feature = "opentelemetry")]
    instruments: otel::Instruments,
}

/// One send or delivery that is being observed.
pub(crate) struct Observation {
    span: Span,
    #[cfg(feature = "opentelemetry")]
    timing: otel::Timing,
}

macro_rules! messaging_span {
    ($name:literal, $kind:literal, $type:literal, $system:expr, $destination:expr, $id:expr) => {
        info_span!(
            $name,
            otel.kind = $kind,
            otel.status_code = Empty,
            messaging.system = $system,
            messaging.operation.name = $name,
            "messaging.operation.type" = $type,
            messaging.destination.name = $destination,
            messaging.message.id = $id,
            "error.type" = Empty,
        )
    };
}

impl Telemetry {
    pub(crate) fn new(system: &'static str, traffic: Traffic) -> Self {
        Self {
            system,
            traffic,
            #[cfg(feature = "opentelemetry")]
            instruments: otel::Instruments::new(),
        }
    }

    /// Begins a send. A batch has no id, and a name only if its entries share one.
    #[inline]
    pub(crate) fn sending(&self, name: Option<&Name>, id: Option<&str>) -> Observation {
        self.begin(
            if self.traffic == Traffic::Jobs { Step::Dispatch } else { Step::Publish },
            name,
            id,
        )
    }

    /// Begins a delivery, in the span of a publisher in this process if there is one.
    #[inline]
    pub(super) fn processing(&self, message: &Message, publisher: Option<&Span>) -> Observation {
        let step = if self.traffic == Traffic::Jobs { Step::Job } else { Step::Process };
        let entered = publisher.map(Span::enter);
        let mut observation = self.begin(step, Some(message.name()), message.id());
        drop(entered);
        match publisher {
            Some(publisher) if observation.span.is_disabled() => {
                observation.span = publisher.clone()
            }
            #[cfg(feature = "opentelemetry")]
            None => otel::adopt_context(&observation.span, message),
            _ => {}
        }
        observation
    }

    #[inline]
    fn begin(&self, step: Step, name: Option<&Name>, id: Option<&str>) -> Observation {
        let (system, destination) = (self.system, || name.map(Name::as_str));
        Observation {
            span: match step {
                Step::Publish => {
                    messaging_span!("publish", "producer", "send", system, destination(), id)
                }
                Step::Dispatch => {
                    messaging_span!("dispatch", "producer", "send", system, destination(), id)
                }
                Step::Process => {
                    messaging_span!("process", "consumer", "process", system, destination(), id)
                }
                Step::Job => {
                    messaging_span!("job", "consumer", "process", system, destination(), id)
                }
            },
            #[cfg(feature = "opentelemetry")]
            timing: otel::Timing::start(step, name),
        }
    }

    /// Ends an observation of `count` messages. `failed` is how many of them failed, with the
    /// `error.type` of the first.
    #[inline]
    pub(super) fn finish(
        &self,
        observation: &Observation,
        count: usize,
        failed: Option<(usize, &'static str)>,
    ) {
        if let Some((_, error)) = failed {
            observation.span.record("error.type", error).record("otel.status_code", "error");
        }
        #[cfg(feature = "opentelemetry")]
        self.instruments.record(self.system, &observation.timing, count, failed);
        #[cfg(not(feature = "opentelemetry"))]
        let _ = count;
    }
}

impl Observation {
    /// Runs `work` in the span. Unlike `instrument`, this neither moves it nor clones the span.
    #[inline]
    pub(super) fn during<F: Future>(
        &self,
        mut work: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        poll_fn(move |context| {
            let _entered = (!self.span.is_disabled()).then(|| self.span.enter());
            work.as_mut().poll(context)
        })
    }

    /// Adds this send's trace context to `message`, if it fits within `max_size` and the message
    /// has none of its own.
    #[inline]
    pub(crate) fn stamp(&self, message: Message, max_size: usize) -> Message {
        #[cfg(feature = "opentelemetry")]
        if let Some(stamped) =
            otel::with_context(&self.span, &message).filter(|stamped| stamped.size() <= max_size)
        {
            return stamped;
        }
        #[cfg(not(feature = "opentelemetry"))]
        let _ = max_size;
        message
    }
}
