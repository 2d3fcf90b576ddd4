//! Spans and metrics, as the OpenTelemetry SDK's in-memory exporters see them.
#![cfg(all(feature = "memory", feature = "opentelemetry"))]

use std::{collections::BTreeSet, time::Duration};

use opentelemetry::{global, trace::TracerProvider};
use opentelemetry_sdk::{
    metrics::{
        InMemoryMetricExporter, SdkMeterProvider,
        data::{AggregatedMetrics, MetricData},
    },
    trace::{InMemorySpanExporter, SdkTracerProvider, SpanData},
};
use tidewire::{
    Consumer, Failure, Message, Name, Publisher, Topic,
    queue::{Dispatcher, Job, Worker},
};
use tokio::time::sleep;
use tracing::{Instrument, info_span, subscriber::DefaultGuard};
use tracing_subscriber::{layer::SubscriberExt, util::SubscriberInitExt};

const ORDER: Topic<String> = Topic::new("orders.created");
const GRACE: Duration = Duration::from_secs(1);

fn record_spans() -> (InMemorySpanExporter, DefaultGuard) {
    let exporter = InMemorySpanExporter::default();
    let tracer =
        SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build().tracer("test");
    (
        exporter,
        tracing_subscriber::registry()
            .with(tracing_opentelemetry::layer().with_tracer(tracer))
            .set_default(),
    )
}

/// Checks that each named span is the child of the one before it.
fn assert_descent(spans: &[SpanData], names: &[&str]) {
    let find = |name: &str| {
        spans.iter().find(|span| span.name == name).unwrap_or_else(|| panic!("no span {name}"))
    };
    for pair in names.windows(2) {
        let (parent, child) = (&find(pair[0]).span_context, find(pair[1]));
        assert_eq!(
            (child.parent_span_id, child.span_context.trace_id()),
            (parent.span_id(), parent.trace_id()),
            "{pair:?}"
        );
    }
}

/// One test, because the meter provider and the set of labelled names belong to the process.
#[tokio::test(start_paused = true)]
async fn traces_cross_messages_and_jobs_and_metrics_have_bounded_labels() -> anyhow::Result<()> {
    let ((spans, _guard), metrics) = (record_spans(), InMemoryMetricExporter::default());
    let meters = SdkMeterProvider::builder().with_periodic_exporter(metrics.clone()).build();
    global::set_meter_provider(meters.clone());

    const JOB: Job<String> = Job::new("send-receipt");
    let (driver, queue) =
        (tidewire::connect("memory://").await?, tidewire::connect_queue("memory://").await?);
    let (publisher, consumer) = (Publisher::new(driver.clone()), Consumer::new(driver));
    let (dispatcher, worker) = (Dispatcher::new(queue.clone()), Worker::new(queue));
    consumer.listen(&ORDER, |order| async move {
        Ok(dispatcher.dispatch(&JOB, &order).await.map(drop)?)
    });
    worker.handle(&JOB, |order| async move { Err(Failure::permanent(order)) })?;
    let running = (consumer.start().await?, worker.start().await?);
    let secret = ORDER.message(&"hunter2".into())?.with_metadata("token", "hunter2")?;
    async { publisher.send(secret).await }.instrument(info_span!("request")).await?;
    sleep(GRACE).await;
    running.0.shutdown(GRACE).await?;
    running.1.shutdown(GRACE).await?;

    let spans = spans.get_finished_spans()?;
    assert_descent(&spans, &["request", "publish", "process", "dispatch", "job"]);
    assert!(
        format!("{spans:?}").contains("handler_failed")
            && !format!("{spans:?}").contains("hunter2")
    );

    for id in 0..500 {
        publisher.send(Message::new(Name::parse(&format!("orders.{id}"))?, "")).await?;
    }
    meters.force_flush()?;
    let exported = metrics.get_finished_metrics()?;
    let (mut totals, mut names) = (BTreeSet::new(), BTreeSet::new());
    for metric in exported
        .last()
        .into_iter()
        .flat_map(|all| all.scope_metrics())
        .flat_map(|scope| scope.metrics())
    {
        let total: u64 = match metric.data() {
            AggregatedMetrics::U64(MetricData::Sum(sum)) => {
                let labels = sum.data_points().flat_map(|point| point.attributes());
                names.extend(
                    labels
                        .filter(|label| label.key.as_str() == "messaging.destination.name")
                        .map(|label| label.value.to_string()),
                );
                sum.data_points().map(|point| point.value()).sum()
            }
            AggregatedMetrics::F64(MetricData::Histogram(times)) => {
                times.data_points().map(|point| point.count()).sum()
            }
            other => panic!("unexpected {other:?}"),
        };
        totals.insert((metric.name(), total));
    }
    let expected = [
        ("messaging.client.consumed.messages", 2),
        ("messaging.client.operation.duration", 502),
        ("messaging.client.sent.messages", 502),
        ("messaging.process.duration", 2),
    ];
    assert_eq!(totals, expected.into());
    assert!(names.len() == 129 && names.contains("orders.created") && names.contains("_OTHER"));
    assert!(!format!("{exported:?}").contains("hunter2"));
    Ok(())
}
