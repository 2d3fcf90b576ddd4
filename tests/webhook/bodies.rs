//! Limits on reading a body.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use tidewire::webhook::Receiver;
use tokio::time::Instant;
use tower::{Layer, ServiceExt};
use tower_http::limit::RequestBodyLimitLayer;

use crate::fixture::{Rig, order, send, settle, with};

type Chunk = io::Result<Frame<Bytes>>;

fn chunks(count: usize, size: usize) -> impl Stream<Item = Chunk> {
    stream::repeat(Bytes::from(vec![b'x'; size])).take(count).map(|data| Ok(Frame::data(data)))
}

async fn status(receiver: Receiver, body: impl Stream<Item = Chunk> + Send + 'static) -> u16 {
    receiver.oneshot(order("1", StreamBody::new(body))).await.unwrap().status().as_u16()
}

#[tokio::test]
async fn the_limit_is_exact_and_is_one_mebibyte_by_default_and_for_zero() {
    for (setting, limit) in [(0, 1 << 20), (10, 10), (2 << 20, 2 << 20)] {
        let receiver = Rig::new().scripted().max_body_size(setting).build().unwrap();
        assert_eq!(receiver.record(order("", vec![0; limit])).await.status(), 200);
        assert_eq!(status(receiver.clone(), chunks(2, limit / 2)).await, 200);
        assert_eq!(status(receiver.clone(), chunks(2, limit / 2).chain(chunks(1, 1))).await, 413);
        // Had the source run, it would have panicked.
        let oversized = with(order("", vec![0; limit + 1]), "verdict", "panic");
        assert_eq!(receiver.record(oversized).await.status(), 413);
    }
}

#[tokio::test]
async fn a_gigabyte_is_refused_once_the_limit_has_been_read() {
    let (rig, read) = (Rig::new(), Arc::new(AtomicUsize::new(0)));
    let counter = read.clone();
    let body = chunks(16 << 10, 64 << 10).inspect(move |_| _ = counter.fetch_add(1, Relaxed));
    assert_eq!(status(rig.scripted().build().unwrap(), body).await, 413);
    assert_eq!((read.load(Relaxed), rig.receipts().len()), (17, 0));
}

#[tokio::test]
async fn frames_are_joined_in_order_and_a_lone_frame_is_not_copied() {
    let rig = Rig::new();
    let receiver = rig.scripted().build().unwrap();
    let frames = ["", "ab", "", "c", "de"].map(|text| Ok(Frame::data(Bytes::from(text))));
    let trailers = stream::iter([Ok(Frame::trailers(Default::default()))]);
    status(receiver.clone(), stream::iter(frames).chain(trailers)).await;
    let lone = Bytes::from(vec![7; 100]);
    receiver.record(order("2", lone.clone())).await;
    assert_eq!(rig.handled()[0].payload, "abcde");
    assert_eq!(rig.handled()[1].payload.as_ptr(), lone.as_ptr());
}

#[tokio::test]
async fn the_smaller_of_the_inner_and_outer_limits_gives_413() {
    for (inner, outer) in [(1000, 100), (100, 1000)] {
        let rig = Rig::new();
        let receiver = rig.scripted().max_body_size(inner).build().unwrap();
        let service = RequestBodyLimitLayer::new(outer).layer(receiver);
        let response = service.oneshot(order("1", StreamBody::new(chunks(2, 60)))).await.unwrap();
        assert_eq!(response.status(), 413);
        assert_eq!(rig.diagnostics(), ["rejected body_too_large 413"]);
    }
}

#[tokio::test]
async fn a_malformed_body_is_400_and_an_interrupted_one_is_503() {
    for (error, expected, diagnostic) in [
        (io::ErrorKind::InvalidData.into(), 400, "rejected unreadable_body 400"),
        (io::ErrorKind::TimedOut.into(), 503, "failed read"),
        (io::ErrorKind::ConnectionReset.into(), 503, "failed read"),
        (io::Error::other("operation was canceled"), 503, "failed read"),
    ] {
        let rig = Rig::new();
        let body = chunks(1, 5).chain(stream::iter([Err(error)]));
        assert_eq!(status(rig.scripted().build().unwrap(), body).await, expected);
        assert_eq!(rig.diagnostics(), [diagnostic]);
        assert!(rig.receipts().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_or_dripping_body_gets_503_after_ten_seconds() {
    let drip = chunks(1000, 1).then(async |chunk| {
        tokio::time::sleep(Duration::from_secs(3)).await;
        chunk
    });
    for body in [chunks(1, 5).chain(stream::pending()).boxed(), drip.boxed()] {
        let (rig, start) = (Rig::new(), Instant::now());
        assert_eq!(status(rig.scripted().build().unwrap(), body).await, 503);
        assert_eq!(
            (start.elapsed().as_secs(), rig.diagnostics()),
            (10, vec!["failed read".into()])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn bodies_count_against_the_total_until_their_requests_end() {
    let rig = Rig::new();
    let receiver = rig.scripted().max_body_size(10).max_bytes_in_flight(10).build().unwrap();
    let handling = send(&receiver, order("2", "wait"));
    let reading = tokio::spawn(status(receiver.clone(), chunks(1, 4).chain(stream::pending())));
    settle().await;
    assert_eq!(receiver.record(order("", "abc")).await.status(), 503);
    assert_eq!(rig.diagnostics(), ["failed read"]);
    assert_eq!(receiver.record(order("", "ab")).await.status(), 200);

    rig.gate.add_permits(1);
    assert_eq!((handling.await.unwrap(), reading.await.unwrap()), (200, 503));
    assert_eq!(receiver.record(order("", "0123456789")).await.status(), 200);
}
