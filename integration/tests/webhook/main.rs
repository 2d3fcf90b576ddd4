//! Webhook receipts in a real Redis, and the webhook examples over real HTTP.
#![allow(clippy::unwrap_used)]

mod examples;
mod receipts;
