//! Hang-ups, timeouts, shutdown, and the span around them.

use std::{io, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tidewire::webhook::{Event, Receiver};
use tokio::time::Instant;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::fixture::{Rig, Scripted, order, send, settle, with};

const GRACE: Duration = Duration::from_secs(5);

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_an_acceptance_whose_provider_hung_up() {
    let rig = Rig::new();
    let receiver = rig.scripted().build().unwrap();
    let request = send(&receiver, order("1", "wait"));
    rig.until_handling(1).await;
    request.abort();
    assert!(request.await.unwrap_err().is_cancelled());

    let (report, ()) = tokio::join!(receiver.shutdown(GRACE), async {
        assert_eq!(receiver.record(order("2", "")).await.status(), 503);
        rig.gate.add_permits(1);
    });
    assert_eq!((report.finished, report.abandoned), (1, 0));
    assert_eq!(rig.receipts(), ["test:MQ"]);
}

#[tokio::test(start_paused = true)]
async fn what_outlasts_the_grace_is_cancelled_with_503_and_no_receipt() {
    let rig = Rig::new();
    let (receiver, start) = (rig.scripted().build().unwrap(), Instant::now());
    let request = send(&receiver, order("1", "wait"));
    rig.until_handling(1).await;
    let report = receiver.shutdown(GRACE).await;
    assert_eq!((report.finished, report.abandoned), (0, 1));
    assert_eq!((request.await.unwrap(), start.elapsed()), (503, GRACE));
    assert!(rig.receipts().is_empty());
}

#[tokio::test(start_paused = true)]
async fn acceptance_gets_thirty_seconds_and_leaves_no_claim_behind() {
    let (receiver, start) = (Rig::new().scripted().build().unwrap(), Instant::now());
    assert_eq!(receiver.record(order("1", "wait")).await.status(), 503);
    assert_eq!(receiver.record(order("1", "")).await.status(), 200);
    assert_eq!(start.elapsed(), Duration::from_secs(30));
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn acceptance_stays_in_the_span_after_a_hang_up_and_the_log_quotes_nothing() {
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_span_events(FmtSpan::CLOSE);
    // Global, since tests on other threads would otherwise get these call sites cached as disabled.
    tracing::subscriber::set_global_default(
        subscriber.with_writer(move || writer.clone()).finish(),
    )
    .unwrap();
    let receiver = Receiver::builder(Scripted)
        .handle(Event::<u64>::json("order"), async |delivery| {
            tokio::time::sleep(Duration::from_secs(delivery.payload)).await;
            tracing::info!("handled late");
            Ok(())
        })
        .label("traced")
        .build()
        .unwrap();

    receiver.record(with(order("hidden", "\"hidden\""), "authorization", "hidden")).await;
    let request = send(&receiver, order("hidden", "1"));
    settle().await;
    request.abort();
    receiver.shutdown(GRACE).await;
    settle().await;

    let log = String::from_utf8(log.0.lock().clone()).unwrap();
    let ours: Vec<_> =
        log.lines().filter(|line| line.contains("webhook{label=\"traced\"")).collect();
    for expected in ["stage=decode", "outcome=\"failed\"", "handled late", "outcome=\"accepted\""] {
        assert!(ours.iter().any(|line| line.contains(expected)), "{expected} in {ours:#?}");
    }
    assert!(!log.contains("hidden"));
}
