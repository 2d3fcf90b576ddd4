//! The NATS driver against a real server: the conformance suites, and what is particular to NATS.
#![allow(clippy::unwrap_used)]

mod access;
mod conformance;
mod jobs;
mod outages;
mod server;
mod wire;
