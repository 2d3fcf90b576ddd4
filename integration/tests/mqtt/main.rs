//! The MQTT driver against Mosquitto, and against scripted brokers for what Mosquitto never does.
#![allow(clippy::unwrap_used)]

mod access;
mod conformance;
mod limits;
mod peer;
mod scripted;
mod tail;
mod wire;
