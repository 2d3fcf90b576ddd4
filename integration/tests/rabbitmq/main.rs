//! The RabbitMQ driver against a real broker: the conformance suites, and what is particular to it.
#![allow(clippy::unwrap_used)]

mod access;
mod backlog;
mod broadcast;
mod conformance;
mod jobs;
mod outages;
mod probe;
mod site;
