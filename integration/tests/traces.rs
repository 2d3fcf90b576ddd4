//! One trace runs from a webhook through its job to a listener, on every driver, and neither spans
//! nor logs show what was carried. A test binary of its own, since the subscriber is the process's.

use std::{
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use opentelemetry::{
    Context,
    trace::{SpanContext, TraceContextExt, TraceFlags, TraceState, TracerProvider},
};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use tempfile::NamedTempFile;
use tidewire::{
    Consumer, Failure, Publisher, Topic,
    providers::standard_webhooks::StandardWebhooks,
    queue::{Dispatcher, Job, Worker},
    webhook::{Delivery, Event, Receiver},
};
use tidewire_integration::{Broker, Kind, Transport};
use tokio::{sync::mpsc, time::timeout};
use tracing::{Instrument, Level, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

/// In the payload, a metadata value, a handler's error, the signing key and the broker's password.
const PRIVATE: &str = "hunter2";
const FULFIL: Job<Delivery<String>> = Job::new("fulfil");
const FULFILLED: Topic<String> = Topic::new("orders.fulfilled");
const PATIENCE: Duration = Duration::from_secs(90);

/// Every span and log line of Tidewire's, and those of its clients at their usual level.
static RECORD: LazyLock<(InMemorySpanExporter, NamedTempFile)> = LazyLock::new(|| {
    let (spans, log) = (InMemorySpanExporter::default(), NamedTempFile::new().expect("a file"));
    let provider = SdkTracerProvider::builder().with_simple_exporter(spans.clone()).build();
    tracing_subscriber::registry()
        .with(Targets::new().with_default(Level::INFO).with_target("tidewire", Level::TRACE))
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("test")))
        .with(tracing_subscriber::fmt::layer().with_writer(log.reopen().expect("the file")))
        .init();
    (spans, log)
});

async fn follow_a_trace(broadcast_url: &str, queue_url: &str) -> anyhow::Result<()> {
    let (spans, log) = &*RECORD;
    let driver = tidewire::connect(broadcast_url).await?;
    let queue = tidewire::connect_queue(queue_url).await?;

    let (consumer, (heard, mut hearing)) = (Consumer::new(driver.clone()), mpsc::channel(1));
    consumer.listen(&FULFILLED, |order| async move {
        heard.send(order.clone()).await?;
        Err(Failure::permanent(order))
    });
    let (worker, publisher) = (Worker::new(queue.clone()), Publisher::new(driver));
    worker.handle(&FULFIL, |delivery| async move {
        let message = FULFILLED.message(&delivery.payload)?.with_metadata("token", PRIVATE)?;
        publisher.send(message).await?;
        Err(Failure::permanent(delivery.payload))
    })?;
    let (consumer, worker) = (consumer.start().await?, worker.start().await?);

    let source = StandardWebhooks::with_raw_keys([PRIVATE.repeat(4)])?;
    let body = format!(r#"{{"type":"order.paid","data":"{PRIVATE}"}}"#);
    let request = source.sign("msg_1", body, SystemTime::now())?;
    let signature = request.headers()["webhook-signature"].to_str()?.to_owned();
    let receiver = Receiver::builder(source)
        .dispatch(Event::json_at("order.paid", &["data"]), &Dispatcher::new(queue), &FULFIL)
        .build()?;

    let (trace, state) =
        (fastrand::u128(1..).into(), TraceState::from_key_value([("shop", "eu")])?);
    let caller = SpanContext::new(trace, 1.into(), TraceFlags::SAMPLED, true, state.clone());
    let server = info_span!("request");
    server.set_parent(Context::new().with_remote_span_context(caller))?;
    assert_eq!(receiver.record(request).instrument(server).await.status(), 200);
    assert_eq!(timeout(PATIENCE, hearing.recv()).await?.as_deref(), Some(PRIVATE));
    worker.shutdown(PATIENCE).await?;
    consumer.shutdown(PATIENCE).await?;

    let spans = spans.get_finished_spans()?;
    let mut parent = 1.into();
    for name in ["request", "webhook", "dispatch", "job", "publish", "process"] {
        let is_next = |span: &&SpanData| span.name == name && span.span_context.trace_id() == trace;
        let span = spans.iter().find(is_next).unwrap_or_else(|| panic!("the trace has no {name}"));
        assert_eq!(span.parent_span_id, parent, "{name}");
        assert_eq!(span.span_context.trace_state(), &state, "{name}");
        parent = span.span_context.span_id();
    }

    let shown = format!("{spans:#?}\n{}", std::fs::read_to_string(log)?);
    assert!(shown.contains("handler_failed") && shown.contains("WARN"));
    let leak = shown.lines().find(|line| line.contains(PRIVATE) || line.contains(&signature));
    assert_eq!(leak, None);
    Ok(())
}

async fn on(transport: Transport) -> anyhow::Result<()> {
    let broker = match transport.kind() {
        Kind::Aws => Broker::builder(Kind::Aws),
        kind => Broker::builder(kind).login("app", PRIVATE),
    };
    let url = transport.url(&broker.shared().await.url(), &transport.to_string());
    follow_a_trace(&url, if transport.has_queues() { &url } else { "memory://" }).await
}

#[tokio::test]
async fn a_trace_crosses_memory() -> anyhow::Result<()> {
    follow_a_trace("memory://", "memory://").await
}

macro_rules! crosses {
    ($($name:ident: $transport:ident,)+) => {$(
        #[tokio::test]
        #[ignore = "needs Docker"]
        async fn $name() -> anyhow::Result<()> {
            on(Transport::$transport).await
        }
    )+};
}

crosses! {
    a_trace_crosses_redis: Redis,
    a_trace_crosses_nats: Nats,
    a_trace_crosses_rabbitmq: RabbitMq,
    a_trace_crosses_mqtt: Mqtt,
    a_trace_crosses_sqs: Sqs,
    a_trace_crosses_sns: Sns,
}
