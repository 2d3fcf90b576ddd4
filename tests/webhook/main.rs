//! The webhook receiver and its providers, through the public API.
#![allow(clippy::unwrap_used)]

mod bodies;
mod building;
mod dispatch;
mod fixture;
mod lifecycle;
mod outcomes;
mod properties;
mod providers;
mod receipts;
mod resend;
mod secrets;
mod servers;
mod vectors;
