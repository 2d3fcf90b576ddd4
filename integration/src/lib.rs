//! The harness that runs every Tidewire driver against a real broker.
//!
//! Broker tests live in `integration/tests/<broker>/main.rs` and are marked `#[ignore = "needs Docker"]`. `ci/test`
//! runs them all; for one broker, run `cargo test -p tidewire-integration --test redis -- --ignored`. The harness
//! is for tests, so it panics with the cause (and the broker's log) rather than returning errors.
//!
//! # Getting a broker
//!
//! | Call | Container | Use it for |
//! |---|---|---|
//! | [`Broker::shared`] | one per test binary, or none if `TIDEWIRE_TEST_*_URL` is set | most tests, each under its own [`unique_prefix`] |
//! | [`Builder::shared`] | one per test binary and set of options | passwords, TLS, [`Broker::exec`] |
//! | [`Broker::start`], [`Builder::start`] | the test's own | restarts, pauses, broker-wide changes |
//!
//! RabbitMQ and moto take seconds to start, so share them where you can. A broker is ready when it is returned:
//! it has answered in its own protocol.
//!
//! ```no_run
//! use tidewire_integration::{Broker, Kind, unique_prefix};
//!
//! # async fn test() {
//! let broker = Broker::shared(Kind::Redis).await;
//! let url = format!("{}?prefix={}", broker.url(), unique_prefix());
//!
//! let secure = Broker::builder(Kind::Nats).login("app", "secret").mutual_tls().shared().await;
//! let (url, ca) = (secure.url(), secure.certificates().ca()); // tls://app:secret@127.0.0.1:PORT
//!
//! let limited = Broker::builder(Kind::Mqtt)
//!     .file("acl", "topic readwrite orders/#")
//!     .config("acl_file /etc/broker/acl")
//!     .start()
//!     .await;
//! # }
//! ```
//!
//! To watch a driver with no engine above it, use a [`Tap`] and [`direct`].
//!
//! # Outages
//!
//! A [`FaultProxy`] breaks only the connections that go through it, so it suits a shared broker. A broker of the
//! test's own can also be restarted, killed and paused, and keeps its address throughout.
//!
//! ```no_run
//! # use tidewire_integration::{Broker, Kind};
//! # async fn test() {
//! let broker = Broker::builder(Kind::Redis).config("appendonly yes").start().await;
//! let proxy = broker.proxy().await;
//! let url = broker.url_through(&proxy);
//!
//! proxy.black_hole();
//! broker.kill().await;
//! broker.start_again().await;
//! proxy.restore();
//! # }
//! ```
//!
//! # Plain clients and examples
//!
//! Each container has `redis-cli`, `mosquitto_pub`, `mosquitto_sub`, `rabbitmqctl`, and a `python` with `nats`,
//! `pika` and `boto3`. They find the broker at `127.0.0.1` on its usual port ([`Kind::port`]).
//!
//! [`Process::example`] runs one of the workspace's examples as last built. `ci/test` builds them; otherwise run
//! `cargo build --workspace --all-features --examples` first.
//!
//! ```no_run
//! # use tidewire_integration::{Broker, Kind, Process, Signal};
//! # async fn test() {
//! let broker = Broker::builder(Kind::Redis).shared().await;
//! let mut tail = Process::example("tail", &[&broker.url(), "orders.#"]);
//! tail.ready().await;
//!
//! broker.exec(&["redis-cli", "PUBLISH", "orders.created", "{}"]).await;
//! assert_eq!(tail.line().await, "orders.created\t{}");
//!
//! tail.signal(Signal::Terminate);
//! assert!(tail.finish().await.status.success());
//! # }
//! ```
//!
//! For SNS and SQS, [`Broker::url`] is the emulator's endpoint, and [`aws`] has the rest.
//!
//! # Scenarios and the soak
//!
//! What holds on every broker is written once, for any [`Transport`], in `tests/scenarios`. Those tests and
//! `ci/soak` put a [`Stage`] through its outages while this crate's `subject` example plays the application; see
//! [`load`]. `subject` and `soak` are example targets so that running one broker's tests does not link them.
//!
//! # Clean-up
//!
//! A container is removed when its last [`Broker`] is dropped. Shared ones, and any that a crash or a signal
//! leaves, are removed by a watcher process as soon as the test process has gone.

pub mod aws;
mod broker;
mod builder;
mod certificates;
mod container;
pub mod direct;
mod kind;
pub mod load;
mod probe;
mod process;
mod reaper;
mod stage;
mod tap;
mod transport;

pub use broker::Broker;
pub use builder::Builder;
pub use certificates::Certificates;
pub use kind::Kind;
pub use process::{Finished, Process, Signal};
pub use stage::{Fault, Stage};
pub use tap::{Seen, Tap};
pub use tidewire_testkit::FaultProxy;
pub use transport::{Transport, with_option};

/// A name that no other test uses: 16 lower-case letters and digits, valid as a prefix, queue or topic everywhere.
pub fn unique_prefix() -> String {
    // The generator is seeded from the clock, which two processes can share.
    format!("t{:015x}", fastrand::u64(..1 << 60) ^ u64::from(std::process::id()))
}
