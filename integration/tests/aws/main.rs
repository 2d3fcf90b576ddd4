//! The SNS and SQS driver against moto: the conformance suites, and what is particular to AWS.
#![allow(clippy::unwrap_used)]

mod access;
mod account;
mod calls;
mod conformance;
mod deletion;
mod fifo;
mod jobs;
mod provisioning;
mod service;
mod tap;
mod wire;
